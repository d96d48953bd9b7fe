"""Tools: functions that the model may call."""

import functools
import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from toolrail.checks import BoundCheck, Check
from toolrail.contracts import USER_FIELD, contract_of
from toolrail.errors import DefinitionError, checked_code
from toolrail.hooks import BoundHook
from toolrail.options import check_count, check_flags, check_name, check_positive
from toolrail.outputs import declared_output, hinted_output
from toolrail.payloads import storable, to_json
from toolrail.resources import Resource, checked_resources
from toolrail.signatures import context_parameter, read_signature
from toolrail.v1 import catalog_pb2

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Breaker:
    """After `failures` failed calls in a row, calls are refused for `seconds`."""

    failures: int = 10
    seconds: float = 10


class Options(TypedDict, total=False):
    """The keywords that `tool` and `Tool` share. `Tool` says what each means."""

    output: Any
    examples: Sequence[dict[str, Any]]
    errors: Mapping[str, str]
    effect: Literal["read", "write"]
    idempotent: bool
    key: str | Sequence[str]
    approval: bool
    check: Check | None
    approval_expires: float | None
    by_reference: str | Sequence[str]
    polled: bool
    ends_run: bool
    timeout: float
    on_cancel: Callable[..., Any] | None
    on_cancel_timeout: float
    retries: int
    queue: str
    isolated: bool
    resources: Sequence[Resource[Any]] | None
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
        output: The JSON Schema or the type that every result must fit, or None for any result.
        examples: Sample arguments, which the model sees.
        errors: What each code of its `ToolError`s means and what to do, which the model sees.
        effect: "read" if it changes nothing, otherwise "write", which is also assumed.
        idempotent: Whether a write may be attempted again after an interruption.
        key: Templates such as "cart:{ctx.user}:{item}". Writes on one key never overlap.
        approval: Whether every call waits for a person.
        check: Runs before each call, as a read, with whichever of the function's parameters it
            names. It returns None, raises `ToolError`, or returns an `Approval`.
        approval_expires: Seconds until a request for approval lapses, or None for never.
        by_reference: The parameters that also take a reference to a result or a memory key.
        polled: Whether it is meant to be called again and again with the same arguments.
        ends_run: Whether its success ends the run, with its result as the output.
        timeout: Seconds from an attempt's start until it is killed.
        on_cancel: Gets the call's last checkpoint if the call is given up, and stops the work that
            it started elsewhere. It may run more than once.
        on_cancel_timeout: Seconds from that hook's start until it is killed.
        retries: Further attempts after transient failures, for reads and idempotent writes.
        queue: Only workers that serve this queue run it.
        isolated: Give each call a process to itself, even where it could share one.
        resources: All that it, its check and its hook get with `ctx.resource`. The default is
            every resource that their code can reach.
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
        output: Any = None,
        examples: Sequence[dict[str, Any]] = (),
        errors: Mapping[str, str] | None = None,
        effect: Literal["read", "write"] | None = None,
        idempotent: bool = False,
        key: str | Sequence[str] = (),
        approval: bool = False,
        check: Check | None = None,
        approval_expires: float | None = None,
        by_reference: str | Sequence[str] = (),
        polled: bool = False,
        ends_run: bool = False,
        timeout: float = 30,
        on_cancel: Callable[..., Any] | None = None,
        on_cancel_timeout: float = 30,
        retries: int = 2,
        queue: str = "default",
        isolated: bool = False,
        resources: Sequence[Resource[Any]] | None = None,
        concurrency: int | None = None,
        rate: float | None = None,
        breaker: Breaker | None = Breaker(),
    ) -> None:
        check_name("tool", name)
        check_name("queue", queue)
        owner = f"tool {name!r}"
        if effect not in ("read", "write", None):
            raise DefinitionError(f'The effect of {owner} is {effect!r}. Use "read" or "write".')
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DefinitionError(f"Tool {name!r} is a generator. Make it return its result.")
        check_flags(owner, idempotent=idempotent, approval=approval, isolated=isolated)
        check_flags(owner, polled=polled, ends_run=ends_run)
        check_positive(owner, timeout=0 if timeout is None else timeout, rate=rate)
        check_positive(owner, approval_expires=approval_expires)
        check_positive(owner, on_cancel_timeout=on_cancel_timeout or 0)
        check_count(owner, 0, retries=retries)
        check_count(owner, 1, concurrency=concurrency)
        _check_breaker(owner, breaker)
        schema = _read_parameters(owner, parameters)

        functools.update_wrapper(self, function, updated=())
        self.name = name
        self.description = description
        self.parameters = parameters
        self.function = function
        self.context_parameter = context_parameter(function)
        self.parse: Callable[[str], dict[str, Any]] = json.loads
        self.output_is_hinted = False
        self.resources = None if resources is None else checked_resources(owner, resources)
        self.check = None if check is None else BoundCheck(owner, check, function, parameters)
        self.hook = None if on_cancel is None else BoundHook(owner, on_cancel)
        is_async = all(map(inspect.iscoroutinefunction, filter(None, [function, check, on_cancel])))
        can_share = is_async and (effect == "read" or idempotent)
        self.spec = catalog_pb2.Tool(
            name=name,
            description=description,
            parameters=schema,
            output=None if output is None else declared_output(owner, output),
            examples=_read_examples(owner, examples),
            errors=_read_errors(owner, errors or {}),
            effect=catalog_pb2.EFFECT_READ if effect == "read" else catalog_pb2.EFFECT_WRITE,
            effect_is_assumed=effect is None,
            idempotent=idempotent,
            keys=_read_keys(owner, key, parameters),
            approval=approval,
            timeout_seconds=timeout,
            hook_seconds=on_cancel_timeout if on_cancel else 0,
            retries=retries,
            queue=queue,
            isolated=isolated or not can_share,
            concurrency=concurrency,
            rate=rate,
            breaker_failures=breaker.failures if breaker else 0,
            breaker_seconds=breaker.seconds if breaker else 0,
            has_check=bool(check),
            approval_seconds=approval_expires,
            by_reference=_read_references(owner, by_reference, parameters),
            polled=polled,
            ends_run=ends_run,
        )
        self.spec.contract = contract_of(self.spec, parameters)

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

    It takes the same options as `Tool`. Without `output`, the return hint declares the output.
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
        if "output" not in options:
            made.spec.output, made.output_is_hinted = hinted_output(function), True
        return made

    return decorate(function) if function else decorate


def _check_breaker(owner: str, breaker: Breaker | None) -> None:
    if not breaker:
        return
    if not isinstance(breaker, Breaker):
        raise DefinitionError(f"`breaker` of {owner} is {breaker!r}. Use Breaker() or None.")
    check_count(f"the breaker of {owner}", 1, failures=breaker.failures)
    check_positive(f"the breaker of {owner}", seconds=breaker.seconds)


def _read_parameters(owner: str, parameters: dict[str, Any]) -> str:
    if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
        raise DefinitionError(f'The parameters of {owner} must be a schema of type "object".')
    try:
        return json.dumps(parameters, separators=(",", ":"), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise DefinitionError(
            f"The parameters of {owner} are not JSON ({error}). Use only JSON values in them."
        ) from error


def _read_examples(owner: str, examples: Sequence[dict[str, Any]]) -> list[str]:
    if not (isinstance(examples, Sequence) and all(isinstance(each, dict) for each in examples)):
        raise DefinitionError(
            f"`examples` of {owner} is not a list of dicts. Give each call's arguments, as in "
            '[{"order_id": "A17"}].'
        )
    try:
        return [to_json(each) for each in examples]
    except ValueError as error:
        raise DefinitionError(
            f"An example of {owner} is not JSON ({error}). Write it as the model would."
        ) from error


def _read_errors(owner: str, errors: Mapping[str, str]) -> list[catalog_pb2.DocumentedError]:
    if not (
        isinstance(errors, Mapping)
        and all(isinstance(meaning, str) and meaning.strip() for meaning in errors.values())
    ):
        raise DefinitionError(
            f"`errors` of {owner} is not a dict of codes and their meanings. Use one like "
            '{"order_not_found": "Ask the customer to check the number."}.'
        )
    return [
        catalog_pb2.DocumentedError(code=checked_code(code), meaning=storable(meaning))
        for code, meaning in errors.items()
    ]


def _read_references(owner: str, names: Any, parameters: dict[str, Any]) -> list[str]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    for name in listed:
        if not isinstance(name, str) or name not in parameters.get("properties", {}):
            raise DefinitionError(
                f"`by_reference` of {owner} names {name!r}, which is not one of its parameters."
            )
    return list(dict.fromkeys(listed))


def _read_keys(owner: str, key: str | Sequence[str], parameters: dict[str, Any]) -> list[str]:
    keys = [key] if isinstance(key, str) or not isinstance(key, Iterable) else list(key)
    for template in keys:
        _check_key(owner, template, parameters)
    return keys


def _check_key(owner: str, template: str, parameters: dict[str, Any]) -> None:
    if not isinstance(template, str) or not re.fullmatch(r"([^{}]|\{[^{}]*\})+", template):
        raise DefinitionError(
            f'The key {template!r} of {owner} is not a template. Use one like "order:{{order_id}}".'
        )
    for field in re.findall(r"\{([^{}]*)\}", template):
        is_parameter = field in parameters.get("properties", {})
        if is_parameter and field == USER_FIELD:
            raise DefinitionError(
                f"In the key {template!r} of {owner}, {field!r} is the session's user. Rename the "
                "parameter of that name."
            )
        if not is_parameter and field != USER_FIELD:
            raise DefinitionError(
                f"The key {template!r} of {owner} names {field!r}, which is not one of its "
                f"parameters. Put only a parameter's name, or {USER_FIELD}, between braces."
            )
