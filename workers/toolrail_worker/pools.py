"""Runners by what they have open, so that no tool waits for a resource that it does not use."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from toolrail.v1 import catalog_pb2 as pb
from toolrail.v1.runner_pb2 import Needs
from toolrail_worker.connectors.catalog import names_taken, replaced
from toolrail_worker.frames import Lane
from toolrail_worker.processes import Nursery, OpeningError, Runner

DEFAULT_PROCESSES = 16
_COPIES_BYTES = 2 * 2**30
"""Unless the number of processes is set, a pool's copies of its resources stay within this."""
_QUICK_SECONDS = 1
_FIRST_DELAY, _LAST_DELAY = 0.5, 30
_TOO_LARGE_DELAY = 600

logger = logging.getLogger(__name__)


class Pool:
    """The runners of one lane that have the same resources open. Its lane says when to add one."""

    def __init__(self, pools: "Pools", lane: Lane, needs: Needs, tools: list[pb.Tool]) -> None:
        self.lane = lane
        self.tools = tools
        """Those that it takes messages for. With none, it runs only what the other lane evicts."""
        self.can_change = lane == Lane.SHARED and needs.HasField("changing")
        """Whether they are an MCP server's. It may then have none for now."""
        self.runners: set[Runner] = set()
        self.idle: list[Runner] = []
        self.opening = 0
        self.most = 1
        self.is_cheap = False
        """Whether a runner has proved quick and small enough to be opened ahead of need."""
        self._pools, self._needs = pools, needs
        self._failure: OpeningError | None = None
        self._delay, self._retry_at = _FIRST_DELAY, 0.0

    @property
    def size(self) -> int:
        return len(self.runners) + self.opening

    @property
    def may_grow(self) -> bool:
        return self.size < self.most and (self.is_cheap or not self.opening)

    @property
    def holdup(self) -> pb.Holdup | None:
        """What keeps it from taking calls. Its cause is for the model, so it quotes no error."""
        is_wanted = self.tools or self.opening
        if self.runners or not (is_wanted and (self._needs.resources or self._failure)):
            return None
        kind, cause = pb.HOLDUP_KIND_OPENING, "its resources were still opening"
        if failure := self._failure:
            kind = pb.HOLDUP_KIND_TOO_LARGE if failure.is_too_large else pb.HOLDUP_KIND_FAILING
            cause = failure.cause
        tools = [tool.name for tool in self.tools] or self._needs.tools
        return pb.Holdup(tools=tools, kind=kind, cause=cause)

    def grow(self) -> Awaitable[Runner | None]:
        """Try to open a runner, though not too soon after a failure. It counts from this call."""
        self.opening += 1
        self._pools.announce()
        return self._open()

    def remove(self, runner: Runner) -> None:
        self.runners.discard(runner)
        if runner in self.idle:
            self.idle.remove(runner)
        self._pools.announce()

    def relist(self, tools: Sequence[pb.Tool]) -> None:
        self._pools.relist(self, self._needs, tools)

    async def _open(self) -> Runner | None:
        try:
            await asyncio.sleep(self._retry_at - time.monotonic())
            return await self._spawn()
        except OpeningError as error:
            self._fail(error)
            return None
        finally:
            self.opening -= 1

    async def _spawn(self) -> Runner:
        began, was_failing = time.monotonic(), bool(self._failure)
        runner = await self._pools.nursery.spawn(self.lane, self._needs, self._fail)
        seconds = time.monotonic() - began
        self.most = self._pools.most_runners(self.lane, runner.resource_bytes)
        is_quick = seconds < _QUICK_SECONDS or not self._needs.resources
        self.is_cheap = is_quick and runner.resource_bytes * self._pools.processes < _COPIES_BYTES
        self._failure, self._delay = None, _FIRST_DELAY
        self.runners.add(runner)
        self._pools.announce()
        if self._needs.resources and (was_failing or not self.is_cheap):
            logger.log(
                logging.WARNING if was_failing else logging.INFO,
                "Opened %s in %.1f s and %d MB, in process %d of at most %d.",
                *(", ".join(self._needs.resources), seconds, runner.resource_bytes // 2**20),
                *(len(self.runners), self.most),
            )
        return runner

    def _fail(self, error: OpeningError) -> None:
        self._failure, self.is_cheap = error, False
        self._pools.announce()
        if time.monotonic() >= self._retry_at:  # runners that were opening together fail as one
            delay = _TOO_LARGE_DELAY if error.is_too_large else self._delay
            self._retry_at, self._delay = time.monotonic() + delay, min(2 * delay, _LAST_DELAY)
            logger.error("%s. Meanwhile, trying again in %g s.", error, delay)


class Pools:
    def __init__(self, nursery: Nursery, queues: Sequence[str], processes: int | None) -> None:
        self.nursery = nursery
        self.app = nursery.app
        """As it stands, with the tools that its MCP servers listed last."""
        self.processes = processes or DEFAULT_PROCESSES
        """Isolated calls at once, in all pools together."""
        self.listeners: list[Callable[[], object]] = []
        """Called when a pool may have started or stopped taking calls."""
        self.on_relisting: list[Callable[[Pool], object]] = []
        self.all: list[Pool] = []
        self._is_chosen = processes is not None
        self._pools: dict[tuple[Lane, str], Pool] = {}
        self._by_needs: dict[int, list[Pool]] = {}
        served = {tool.name: tool for tool in self.app.tools if not queues or tool.queue in queues}
        for needs in nursery.needs:
            names = [name for name in needs.tools if name in served]
            if not (names or _may_come_to_serve(needs, queues)):
                continue
            for lane in Lane:
                own = [served[name] for name in names if lane_of(served[name]) == lane]
                pool = Pool(self, lane, needs, own)
                if own or lane == Lane.ISOLATED or pool.can_change:
                    self.all.append(pool)
                    self._by_needs.setdefault(needs.number, []).append(pool)
                    self._pools |= {(lane, name): pool for name in names}

    def relist(self, pool: Pool, needs: Needs, tools: Sequence[pb.Tool]) -> None:
        """A name stays its first owner's, so that no server can take over another's calls."""
        old, agents = {tool.name for tool in pool.tools}, needs.changing.agents
        taken = names_taken(self.app, agents) - old
        taken |= {name for (_, name), p in self._pools.items() if p.lane == pool.lane and p != pool}
        if clashes := [tool.name for tool in tools if tool.name in taken]:
            logger.warning(
                "The %s has tools left out, since their names are taken: %s. Give it a `prefix`.",
                *(needs.resources[0], ", ".join(clashes)),
            )
        if (new := [tool for tool in tools if tool.name not in taken]) == pool.tools:
            return
        self.app, pool.tools = replaced(self.app, agents, old, new), new
        self.app.servers_without_tools += bool(old) - bool(new)
        for each in self._by_needs[needs.number]:
            self._pools |= {(each.lane, tool.name): each for tool in new}
        logger.info("The %s now has %d tool(s).", needs.resources[0], len(new))
        for listener in self.on_relisting:
            listener(pool)
        self.announce()

    def of(self, lane: Lane, tool: pb.Tool) -> Pool:
        return self._pools[lane, tool.name]

    def in_lane(self, lane: Lane) -> list[Pool]:
        return [pool for pool in self.all if pool.lane == lane]

    def holdups(self) -> list[pb.Holdup]:
        return [holdup for pool in self.all if (holdup := pool.holdup)]

    def most_runners(self, lane: Lane, resource_bytes: int) -> int:
        if lane == Lane.SHARED:
            return 1
        if self._is_chosen:
            return self.processes
        return max(min(_COPIES_BYTES // max(resource_bytes, 1), self.processes), 1)

    def announce(self) -> None:
        for listener in self.listeners:
            listener()


def _may_come_to_serve(needs: Needs, queues: Sequence[str]) -> bool:
    return needs.HasField("changing") and (not queues or needs.changing.queue in queues)


def lane_of(tool: pb.Tool) -> Lane:
    return Lane.ISOLATED if tool.isolated else Lane.SHARED
