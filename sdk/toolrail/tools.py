"""Tools: functions that the model may call."""

import functools
import hashlib
import inspect
import json
import math
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from toolrail.checks import BoundCheck
from toolrail.errors import DefinitionError
from toolrail.signatures import context_parameter, read_signature
from toolrail.v1 import catalog_pb2

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Breaker:
    """After `failures` failed calls in a row, calls are refused for `seconds`."""

    failures: int = 10
    seconds: float = 10


@dataclass(frozen=True)
class Approval:
    """What a tool's `check` returns to make the call wait for a person.

    Args:
        summary: What the person is shown, beside the arguments.
        expires: Seconds until the request lapses. The default is the tool's `approval_expires`.
    """

    summary: str
    expires: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.summary, str) and self.summary.strip()):
            raise DefinitionError("An Approval needs a summary. Say what the call would do.")
        check_positive("an Approval", expires=self.expires)


Check = Callable[..., Approval | Awaitable[Approval | None] | None]


class Options(TypedDict, total=False):
    """The keywords that `tool` and `Tool` share. `Tool` says what each means."""

    effect: Literal["read", "write"]
    idempotent: bool
    key: str | Sequence[str]
    approval: bool
    check: Check | None
    approval_expires: float | None
    polled: bool
    ends_run: bool
    timeout: float
    retries: int
    queue: str
    isolated: bool
    concurrency: int | None
    rate: float | None
    breaker: Breaker | None


class Tool(Generic[P, R]):
    """A tool made from a ready JSON Schema. `@tool` makes one from type hints.

    Args:
        name: Up to 64 letters, digits, `_`, `-` and `.`.
        description: What the model is told about the tool.
        parameters: The JSON Schema of the arguments, which is an object.
        function: Gets the validated arguments as keywords, and the call's `Context` in any
            parameter that is hinted so.
        effect: "read" if it changes nothing, otherwise "write".
        idempotent: Whether a write may be attempted again after an interruption.
        key: Templates such as "order:{order_id}". Writes on one key never overlap.
        approval: Whether every call waits for a person.
        check: Runs before each call, as a read, with whichever of the function's parameters it
            names. It returns None, raises `ToolError`, or returns an `Approval`.
        approval_expires: Seconds until a request for approval lapses, or None for never.
        polled: Whether it is meant to be called again and again with the same arguments.
        ends_run: Whether its success ends the run, with its result as the output.
        timeout: Seconds from an attempt's start until it is killed.
        retries: Further attempts after transient failures, for reads and idempotent writes.
        queue: Only workers that serve this queue run it.
        isolated: Give each call a process to itself, even where it could share one.
        concurrency: The most attempts at once, across all workers.
        rate: The most attempts started each second, across all workers.
        breaker: When to stop calling a failing tool for a while, or None for never.
    """

    def __init__(
        self,
        *,
        name: str,
        description: str,
        parameters: dict[str, Any],
        function: Callable[P, R],
        effect: Literal["read", "write"] = "write",
        idempotent: bool = False,
        key: str | Sequence[str] = (),
        approval: bool = False,
        check: Check | None = None,
        approval_expires: float | None = None,
        polled: bool = False,
        ends_run: bool = False,
        timeout: float = 30,
        retries: int = 2,
        queue: str = "default",
        isolated: bool = False,
        concurrency: int | None = None,
        rate: float | None = None,
        breaker: Breaker | None = Breaker(),
    ) -> None:
        check_name("tool", name)
        check_name("queue", queue)
        owner = f"tool {name!r}"
        if effect not in ("read", "write"):
            raise DefinitionError(f'The effect of {owner} is {effect!r}. Use "read" or "write".')
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DefinitionError(f"Tool {name!r} is a generator. Make it return its result.")
        if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
            raise DefinitionError(f'The parameters of {owner} must be a schema of type "object".')
        check_flags(owner, idempotent=idempotent, approval=approval, isolated=isolated)
        check_flags(owner, polled=polled, ends_run=ends_run)
        check_positive(owner, timeout=0 if timeout is None else timeout, rate=rate)
        check_positive(owner, approval_expires=approval_expires)
        check_count(owner, 0, retries=retries)
        check_count(owner, 1, concurrency=concurrency)
        if breaker:
            if not isinstance(breaker, Breaker):
                raise DefinitionError(
                    f"`breaker` of {owner} is {breaker!r}. Use Breaker() or None."
                )
            check_count(f"the breaker of {owner}", 1, failures=breaker.failures)
            check_positive(f"the breaker of {owner}", seconds=breaker.seconds)
        keys = [key] if isinstance(key, str) or not isinstance(key, Iterable) else list(key)
        for template in keys:
            _check_key(owner, template, parameters)
        try:
            schema = json.dumps(parameters, separators=(",", ":"), allow_nan=False)
        except (TypeError, ValueError) as error:
            raise DefinitionError(
                f"The parameters of {owner} are not JSON ({error}). Use only JSON values in them."
            ) from error

        functools.update_wrapper(self, function, updated=())
        self.name = name
        self.description = description
        self.parameters = parameters
        self.function = function
        self.context_parameter = context_parameter(function)
        self.parse: Callable[[str], dict[str, Any]] = json.loads
        self.check = None if check is None else BoundCheck(owner, check, function, parameters)
        is_async = all(map(inspect.iscoroutinefunction, [function, check or function]))
        can_share = is_async and (effect == "read" or idempotent)
        contract = [name, _without_prose(parameters), effect, idempotent, keys, approval]
        contract += ["check"] if check else []
        self.spec = catalog_pb2.Tool(
            name=name,
            description=description,
            parameters=schema,
            effect=catalog_pb2.EFFECT_READ if effect == "read" else catalog_pb2.EFFECT_WRITE,
            idempotent=idempotent,
            keys=keys,
            approval=approval,
            contract=hashlib.sha256(json.dumps(contract, sort_keys=True).encode()).hexdigest()[:16],
            timeout_seconds=timeout,
            retries=retries,
            queue=queue,
            isolated=isolated or not can_share,
            concurrency=concurrency,
            rate=rate,
            breaker_failures=breaker.failures if breaker else 0,
            breaker_seconds=breaker.seconds if breaker else 0,
            has_check=bool(check),
            approval_seconds=approval_expires,
            polled=polled,
            ends_run=ends_run,
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function here and now, as if it had not been decorated."""
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[Options],
) -> Tool[P, R] | Callable[[Callable[P, R]], Tool[P, R]]:
    """Make a tool of a function, with its schema from the type hints and the docstring.

    It takes the same options as `Tool`.
    """

    def decorate(function: Callable[P, R]) -> Tool[P, R]:
        if isinstance(function, Tool) or not inspect.isroutine(inspect.unwrap(function)):
            raise DefinitionError(
                f"@tool got {function!r}, which is not a function or a method. Put it once on a "
                'function, and give options by keyword, as in @tool(name="search").'
            )
        tool_name = name or function.__name__
        signature = read_signature(function, tool_name)
        made = Tool(
            name=tool_name,
            description=description or signature.description,
            parameters=signature.schema,
            function=function,
            **options,
        )
        made.parse = signature.parse
        return made

    return decorate(function) if function else decorate


def check_name(kind: str, name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
        raise DefinitionError(
            f"{name!r} is not a valid {kind} name. Use up to 64 letters, digits, '_', '-' and '.'."
        )


def check_positive(owner: str, **options: float | None) -> None:
    for option, value in options.items():
        if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
            raise DefinitionError(f"`{option}` of {owner} is {value!r}. Use a number above 0.")


def check_count(owner: str, least: int, **options: int | None) -> None:
    for option, value in options.items():
        if value is not None and not (_is_whole(value) and least <= value < 2**31):
            raise DefinitionError(
                f"`{option}` of {owner} is {value!r}. Use a whole number, {least} or more."
            )


def _is_whole(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def check_flags(owner: str, **options: bool) -> None:
    for option, value in options.items():
        if not isinstance(value, bool):
            raise DefinitionError(f"`{option}` of {owner} is {value!r}. Use True or False.")


def _check_key(owner: str, template: str, parameters: dict[str, Any]) -> None:
    if not isinstance(template, str) or not re.fullmatch(r"([^{}]|\{[^{}]*\})+", template):
        raise DefinitionError(
            f'The key {template!r} of {owner} is not a template. Use one like "order:{{order_id}}".'
        )
    for field in re.findall(r"\{([^{}]*)\}", template):
        if field not in parameters.get("properties", {}):
            raise DefinitionError(
                f"The key {template!r} of {owner} names {field!r}, which is not one of its "
                "parameters. Put only a parameter's name between braces."
            )


def _without_prose(schema: Any) -> Any:
    """The schema less its descriptions, so that rewording one does not change the contract."""
    if isinstance(schema, list):
        return [_without_prose(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for keyword, value in schema.items():
        if keyword in ("const", "default", "enum"):  # data, in which a "title" is not prose
            kept[keyword] = value
        elif keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
            kept[keyword] = {name: _without_prose(each) for name, each in value.items()}
        elif not (keyword in ("description", "title") and isinstance(value, str)):
            kept[keyword] = _without_prose(value)
    return kept
