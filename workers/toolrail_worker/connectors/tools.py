"""The tool that a connector makes of each thing that its server or file offers."""

import asyncio
import contextvars
import json
import traceback
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar, Unpack

from toolrail.context import Context
from toolrail.errors import ToolError
from toolrail.resources import Resource
from toolrail.schemas import Schema
from toolrail.tools import Options, Tool
from toolrail.v1.catalog_pb2 import EFFECT_READ
from toolrail_worker.connectors.credentials import Secrets
from toolrail_worker.connectors.vetting import prose, vetted
from toolrail_worker.outcomes import InterruptedCallError
from toolrail_worker.runner.scopes import current_scope

T = TypeVar("T")
Arguments = dict[str, Any]

_LONGEST_MESSAGE = 4000


@dataclass(frozen=True)
class Call:
    context: Context
    arguments: Arguments
    is_repeatable: bool


@dataclass(frozen=True)
class Definition:
    description: str
    parameters: Schema
    run: Callable[[Call], Coroutine[Any, Any, Any]]
    is_read: bool = False
    is_idempotent: bool = False
    find_files: Callable[[Arguments], Arguments] = dict
    """Gives the arguments with files in place of their references."""


class ConnectedTool(Tool[..., Any]):
    """It runs none of the app's code, so even as a write it shares its connector's process."""

    def __init__(
        self,
        name: str,
        definition: Definition,
        resource: Resource[Any],
        secrets: Secrets,
        **options: Unpack[Options],
    ) -> None:
        self._definition, self._secrets = definition, secrets
        super().__init__(
            name=name,
            description=prose(secrets.scrub(definition.description)),
            parameters=secrets.scrub_result(vetted(definition.parameters)),
            function=self._call,
            **options,
        )
        self.spec.isolated = False
        self.resources = (resource,)
        # As one value, since an argument may have any name, even "ctx".
        self.parse = lambda text: {"arguments": definition.find_files(json.loads(text))}

    async def _call(self, ctx: Context, arguments: Arguments) -> Any:
        """A cause is never chained: a library's error may quote a URL or a header."""
        scrub = self._secrets.scrub
        call = Call(ctx, arguments, self.spec.effect == EFFECT_READ or self.spec.idempotent)
        try:
            return self._secrets.scrub_result(await _apart(self._definition.run(call)))
        except ToolError as error:
            error.message = prose(scrub(error.message), _LONGEST_MESSAGE)
            raise error from None
        except InterruptedCallError as error:
            raise InterruptedCallError(scrub(str(error))) from None
        except Exception:
            raise RuntimeError(scrub(traceback.format_exc())) from None


async def _apart(work: Coroutine[Any, Any, T]) -> T:
    """Run it outside the attempt's scope, and cancel it without waiting.

    A library may go on briefly after a cancel, to look up a name or to tell a hung server. Within
    the scope that would cost the process its life, and the other calls in it their outcomes.
    """
    context = contextvars.copy_context()
    context.run(current_scope.set, None)
    task = context.run(asyncio.create_task, work)
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()
