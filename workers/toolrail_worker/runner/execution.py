"""Calling a tool, and making an outcome of whatever it does. Both lanes go through here."""

import inspect
import time
import traceback
from collections.abc import Awaitable, Iterator
from typing import Any

from pydantic import ValidationError

from toolrail.checks import Approval
from toolrail.context import Context
from toolrail.errors import ToolError
from toolrail.files import File, excess, with_files
from toolrail.hosts import Host, LocalHost
from toolrail.marks import WITHHELD
from toolrail.memory import OVERFILLED, Memory, overfills
from toolrail.payloads import is_storable, storable, to_json
from toolrail.scrubbing import memory_scrubber, scrubber_for
from toolrail.signatures import describe_faults
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.runner_pb2 import Finished, Job
from toolrail_worker.outcomes import InterruptedCallError, set_times
from toolrail_worker.runner.app import App
from toolrail_worker.runner.needs import is_repeatable
from toolrail_worker.runner.resources import OpenResources, Resources
from toolrail_worker.runner.withholding import WithheldError, scrubbed_result, withheld_values

MAX_RESULT_BYTES = 16 * 2**20
_MAX_MESSAGE_CHARACTERS = 2**16


class ExitError(Exception):
    """Stands in for SystemExit, which asyncio would let out of the event loop."""


class Execution:
    def __init__(self, job: Job, app: App, resources: Resources, host: Host | None = None) -> None:
        self._job = job
        self._host = host or LocalHost()
        self._tool = tool = app.tools[job.tool]
        self._output = app.outputs.get(job.tool)
        self._started = time.time_ns()
        self._scrubber = scrubber_for(job.attempt)
        self._resources = resources
        self._context = None
        if tool.context_parameter or job.attempt.is_check or job.attempt.is_hook:
            deadline = time.time() + job.deadline - time.monotonic()
            self._context = Context(tool.name, job.attempt, deadline, resources, self._host)

    def call(self) -> Any:
        """What the tool's function, check or hook returns, which may have to be awaited."""
        value, context, resources = self._call(), self._context, self._resources
        if context and isinstance(resources, OpenResources) and inspect.isawaitable(value):
            return self._again_after_a_miss(value, context, resources)
        return value

    async def _again_after_a_miss(
        self, running: Awaitable[Any], context: Context, resources: OpenResources
    ) -> Any:
        """`ctx.resource` cannot wait for an async resource, so what is repeatable starts again."""
        attempt = self._job.attempt
        if not (attempt.is_check or attempt.is_hook or is_repeatable(self._tool)):
            return await running
        while True:
            try:
                value = await running
                if not context.missed_resource:  # the tool may have caught the error
                    return value
            except Exception:
                if not context.missed_resource:
                    raise
            await resources.open_missed(context.missed_resource)
            context.missed_resource = None
            context.memory = Memory(attempt.memory, memory_scrubber(attempt))
            running = self._call()

    def _call(self) -> Any:
        attempt = self._job.attempt
        if attempt.is_hook:
            assert self._tool.hook and self._context
            return self._tool.hook(self._context)
        files = {e.id: File(self._host.read_file(e), e.media_type, e.name) for e in attempt.files}
        try:
            arguments = with_files(files, self._tool.parse, attempt.arguments)
        except ValidationError as error:
            message = f"{describe_faults(error)} Correct the arguments and call again."
            raise ToolError("invalid_arguments", message) from error
        if self._job.attempt.is_check:
            assert self._tool.check and self._context
            return self._tool.check(self._context, arguments)
        if self._tool.context_parameter:
            arguments[self._tool.context_parameter] = self._context
        return self._tool.function(**arguments)

    def returned(self, value: object) -> Finished:
        if self._job.attempt.is_check:
            return self._checked(value)
        if self._job.attempt.is_hook:
            return self.ended(pb.Outcome(ending=pb.ENDING_RETURNED))
        files: dict[str, File] = {}
        try:
            result = value if isinstance(value, str) else with_files(files, to_json, value)
            memory = self._context.memory.writes() if self._context else {}
        except Exception as error:
            return self._invalid("it has no JSON form", "".join(traceback.format_exception(error)))
        has_secret_fields = bool(self._output and self._output.secret_fields) or WITHHELD in result
        if fault := self._fault(value, result, memory):
            shown = result if is_storable(result) else ascii(result)
            return self._invalid(fault, "" if has_secret_fields else shown)
        try:
            if has_secret_fields:
                result = self._without_secret_fields(value, result)
            if scrubber := self._scrubber:
                result = scrubbed_result(scrubber, result, files, is_text=isinstance(value, str))
                memory = self._context.memory.writes(scrubber) if self._context else {}
        except WithheldError as error:
            return self._invalid(str(error), "")
        outcome = pb.Outcome(ending=pb.ENDING_RETURNED, result=result, memory=memory)
        outcome.is_json = not isinstance(value, str)
        if files:
            outcome.files.extend(each.info for each in files.values())
            if too_much := excess(outcome.files):
                return self._invalid(f"it holds {too_much}", result)
            self._host.keep_files(files.values())
        return self.ended(outcome)

    def raised(self, error: BaseException) -> Finished:
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if isinstance(error, ToolError):
            outcome = pb.Outcome(
                ending=pb.ENDING_REFUSED,
                error="tool_failed" if self._scrubber.finds(error.code) else error.code,
                cause=self._fit(str(error.message)),
                transient=bool(error.retryable),
                retry_after_seconds=error.retry_after,
                detail=self._traceback(error) if error.__cause__ else None,
            )
        elif isinstance(error, InterruptedCallError):
            outcome = pb.Outcome(ending=pb.ENDING_CRASHED, cause=self._fit(str(error)))
        elif isinstance(error, SystemExit | KeyboardInterrupt | ExitError | MemoryError):
            cause = "it ran out of memory" if isinstance(error, MemoryError) else "it tried to exit"
            outcome = pb.Outcome(
                ending=pb.ENDING_CRASHED, cause=cause, detail=self._traceback(error)
            )
        else:
            transient = any(isinstance(e, ConnectionError | TimeoutError) for e in _causes(error))
            outcome = pb.Outcome(
                ending=pb.ENDING_RAISED, transient=transient, detail=self._traceback(error)
            )
        return self.ended(outcome)

    def ended(self, outcome: pb.Outcome) -> Finished:
        set_times(outcome, self._started)
        if self._context and self._context.last_progress:
            outcome.progress.CopyFrom(self._context.last_progress)
        finished = Finished(token=self._job.attempt.token)
        finished.outcome.CopyFrom(outcome)  # a constructor would serialize and parse it
        return finished

    def _checked(self, verdict: object) -> Finished:
        """Only None passes: a check that returns False must not let its call through."""
        outcome = pb.Outcome(ending=pb.ENDING_RETURNED)
        if isinstance(verdict, Approval):
            outcome.approval.summary = self._fit(verdict.summary)
            outcome.approval.seconds = verdict.expires or 0
        elif verdict is not None:
            return self.raised(
                TypeError(
                    f"The check returned a {type(verdict).__name__}. Make it return None or an "
                    "Approval, or raise ToolError."
                )
            )
        return self.ended(outcome)

    def _fault(self, value: object, result: str, memory: dict[str, str]) -> str | None:
        if not is_storable(result):
            return "it holds a lone surrogate, which is not text"
        if len(result) > MAX_RESULT_BYTES // 4 and len(result.encode()) > MAX_RESULT_BYTES:
            return f"it is larger than {MAX_RESULT_BYTES // 2**20} MiB"
        if faults := self._faults(value, result):
            return f"it breaks the declared output: {faults}"
        return OVERFILLED if memory and overfills(self._job.attempt.memory, memory) else None

    def _without_secret_fields(self, value: object, result: str) -> str:
        """Their values are secrets for the rest of the outcome too."""
        taken: list[Any] = []
        if self._output and (fields := self._output.secret_fields):
            try:
                result, taken = fields.withhold(result, is_text=isinstance(value, str))
            except (RecursionError, ValueError):
                raise WithheldError("its secret fields cannot be told from the rest") from None
        self._scrubber = scrubber_for(self._job.attempt, withheld_values(value, result, taken))
        return result

    def _faults(self, value: object, result: str) -> str | None:
        if self._output is None:
            return None
        if isinstance(value, str):
            return self._output.faults_of_text(result)
        return self._output.faults_of_json(result)

    def _invalid(self, cause: str, detail: str) -> Finished:
        cause, detail = self._fit(cause), self._fit(detail)
        return self.ended(pb.Outcome(ending=pb.ENDING_INVALID_OUTPUT, cause=cause, detail=detail))

    def _traceback(self, error: BaseException) -> str:
        return self._fit("".join(traceback.format_exception(error)))

    def _fit(self, text: str) -> str:
        """For the log. It is scrubbed first, since a secret cut in two would not be found."""
        text = self._scrubber.scrub(text)
        if len(text) > _MAX_MESSAGE_CHARACTERS:
            half = _MAX_MESSAGE_CHARACTERS // 2
            text = f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
        return storable(text)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
