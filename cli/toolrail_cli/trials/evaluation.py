"""Trying many sessions and cases, several at once."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from rich.progress import MofNCompleteColumn, Progress

from toolrail.client import AsyncClient
from toolrail.errors import RequestError, SetupError
from toolrail.forms import BATCH_AGENT
from toolrail.trials import Ask, Changes
from toolrail_cli.listing import take
from toolrail_cli.terminal import err
from toolrail_cli.trials.cases import Case, read_cases
from toolrail_cli.trials.verdicts import Verdict, of_case, of_what_if

# These would meet every other session and case too.
_HOPELESS = ("UNAVAILABLE", "UNAUTHENTICATED", "PERMISSION_DENIED")


def read_targets(targets: Sequence[str], agent: str | None) -> tuple[list[str], list[Case]]:
    sessions, cases = [], []
    for target in dict.fromkeys(targets):
        if Path(target).exists():
            cases += read_cases(target, agent)
            continue
        try:
            sessions.append(str(uuid.UUID(target)))
        except ValueError:
            raise SetupError(f"{target[:200]} is neither a file nor a session's id.") from None
    return sessions, cases


class Evaluation:
    def __init__(
        self, client: AsyncClient, changes: Changes, ask: Ask | None, ignore_wording: bool
    ) -> None:
        self._client, self._changes = client, changes
        self._ask, self._ignore_wording = ask, ignore_wording
        self._jobs: list[tuple[str, Callable[[], Awaitable[Verdict]]]] = []
        self._skips_unknown_agents = False

    def add(self, sessions: Sequence[str], cases: Sequence[Case]) -> None:
        self._jobs += [(each, partial(self._try_session, each)) for each in sessions]
        self._jobs += [(each.name, partial(self._try_case, each)) for each in cases]

    async def add_newest(self, agent: str | None, limit: int) -> None:
        """Unless an agent is named, sessions of those that nobody publishes are skipped.

        Those of batches are left out: they have no input to run again.
        """
        listed = self._client.list_sessions(agent=agent)
        newest = await take((each async for each in listed if each.agent != BATCH_AGENT), limit)
        self._skips_unknown_agents = not (agent or "as_agent" in self._changes)
        self.add([each.id for each in newest], [])

    async def run(self, parallel: int) -> list[Verdict]:
        verdicts: dict[int, Verdict] = {}
        jobs = enumerate(self._jobs)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
            task = bar.add_task("Trying", total=len(self._jobs))

            async def work() -> None:
                for place, (name, job) in jobs:
                    verdicts[place] = await self._judge(name, job)
                    bar.advance(task)

            await asyncio.gather(*(work() for _ in range(parallel)))
        return [verdicts[place] for place in sorted(verdicts)]

    async def _judge(self, name: str, job: Callable[[], Awaitable[Verdict]]) -> Verdict:
        try:
            return await job()
        except RequestError as error:
            if error.status in _HOPELESS:
                raise
            is_skipped = self._skips_unknown_agents and error.status == "NOT_FOUND"
            return Verdict(name, "skipped" if is_skipped else "error", [str(error)])

    async def _try_session(self, session_id: str) -> Verdict:
        found = await self._client.what_if(
            session_id,
            ask=self._ask,
            ignore_wording=self._ignore_wording,
            stop_early=True,
            **self._changes,
        )
        return of_what_if(session_id, found)

    async def _try_case(self, case: Case) -> Verdict:
        found = await self._client.try_case(
            case.agent, case.input, case.expect, answer=case.answer, user=case.user, **self._changes
        )
        return of_case(case.name, found)
