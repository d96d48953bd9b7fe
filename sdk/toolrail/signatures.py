"""A function's type hints and docstring, read as a tool's description and schema."""

import functools
import inspect
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import filterfalse
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from toolrail.context import Context
from toolrail.decimals import validate_exactly
from toolrail.errors import DefinitionError

_ANONYMOUS = (
    inspect.Parameter.VAR_POSITIONAL,
    inspect.Parameter.VAR_KEYWORD,
    inspect.Parameter.POSITIONAL_ONLY,
)
_UNRESOLVED = (NameError, AttributeError, SyntaxError, TypeError)

_HEADING = r"(?:(?:Keyword |Other )?(?:Args|Arguments|Params|Parameters))"
_INDENTED = r"(?:\n+[ \t].*)"
_PARAMETER_SECTIONS: dict[Literal["google", "numpy", "sphinx"], str] = {
    "google": rf"^{_HEADING}: *{_INDENTED}+",
    "numpy": rf"^{_HEADING} *\n-+ *(?:\n(?!.*\n-+ *$).+{_INDENTED}*|\n(?=\n\w+ :))+",
    "sphinx": rf"(?:^:(?:param|parameter|arg|argument|type) .*{_INDENTED}*\n?)+",
}
_MARKUP = rf"^{_HEADING}|^:\w+|\boptional\b"
_MORE_THAN_A_TYPE = re.compile(r"""['"]|\w \w""")


@dataclass(frozen=True)
class Signature:
    description: str
    schema: dict[str, Any]
    parse: Callable[[str], dict[str, Any]]
    """Turns the arguments' JSON into keywords of the hinted types."""


def read_signature(function: Callable[..., Any], name: str) -> Signature:
    parameters = _model_parameters(function, name)
    adapter = _arguments_adapter(parameters, name)
    try:
        schema = adapter.json_schema(schema_generator=ToolSchema)
    except PydanticUserError as error:
        raise _no_schema(name, error) from error
    description, notes = _read_docstring(inspect.getdoc(function) or "")
    shown_as = {each.name: _shown_name(each) for each in parameters}
    for parameter, note in notes.items():
        if (shown := schema["properties"].get(shown_as.get(parameter, parameter))) is not None:
            if note not in shown.get("description", ""):
                shown["description"] = f"{shown.get('description', '')} {note}".lstrip()
        elif parameter not in inspect.signature(function).parameters:
            raise DefinitionError(
                f"The docstring of tool {name!r} describes {parameter!r}, which is not one of its "
                "parameters. Make the two agree."
            )
    return Signature(description, schema, functools.partial(validate_exactly, adapter))


def describe_faults(error: ValidationError) -> str:
    """What Pydantic found wrong, for the model to read."""
    return " ".join(
        f"{'.'.join(map(str, each['loc']))}: {each['msg'].rstrip('.')}.".removeprefix(": ")
        for each in error.errors()[:20]
    )


def context_parameter(function: Callable[..., Any]) -> str | None:
    """The name of the parameter that is hinted as `Context`."""
    for parameter in inspect.signature(function).parameters.values():
        try:
            is_context = _is_context(_resolve(function, parameter.annotation))
        except _UNRESOLVED:  # it may be imported only for type checkers
            pattern = r"(Optional\[)?(\w+\.)*Context(\]| \| None)?"
            is_context = bool(re.fullmatch(pattern, str(parameter.annotation)))
        if is_context:
            return parameter.name
    return None


def return_hint(function: Callable[..., Any]) -> Any:
    """It raises whatever resolving the hint does."""
    annotation = inspect.signature(function).return_annotation
    return Any if annotation is inspect.Signature.empty else _resolve(function, annotation)


def _is_context(hint: Any) -> bool:
    wraps = get_origin(hint) in (Annotated, Union, UnionType)
    return any(map(_is_context, get_args(hint))) if wraps else hint is Context


def _resolve(function: Callable[..., Any], annotation: Any) -> Any:
    """Each hint is resolved alone, so that one which is never needed cannot get in the way."""
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    return get_type_hints(holder, names, include_extras=True)["hint"]


def _model_parameters(function: Callable[..., Any], name: str) -> list[inspect.Parameter]:
    """The parameters that the model fills in, with their hints resolved."""
    context = context_parameter(function)
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in _ANONYMOUS:
            raise DefinitionError(
                f"Tool {name!r} takes {parameter.name!r} by position or as a catch-all. "
                "Give each parameter a name of its own."
            )
        if parameter.annotation is parameter.empty:
            raise DefinitionError(
                f"Parameter {parameter.name!r} of tool {name!r} has no type hint. "
                "Add one, such as `str`, or `Context` for the call's context."
            )
        if parameter.name == context:
            continue
        try:
            hint = _resolve(function, parameter.annotation)
        except _UNRESOLVED as error:
            raise DefinitionError(
                f"The type hint of parameter {parameter.name!r} of tool {name!r} cannot be "
                f"resolved: {error}. Define or import that type at the top level of the module."
            ) from error
        parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=hint))
    return parameters


def _shown_name(parameter: inspect.Parameter) -> str:
    for each in (parameter.default, *getattr(parameter.annotation, "__metadata__", ())):
        if isinstance(each, FieldInfo) and isinstance(each.validation_alias, str):
            return each.validation_alias
    return parameter.name


def _arguments_adapter(
    parameters: list[inspect.Parameter], name: str
) -> TypeAdapter[dict[str, Any]]:
    def keywords(**arguments: Any) -> dict[str, Any]:
        return arguments

    keywords.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    keywords.__annotations__ = {each.name: each.annotation for each in parameters}
    try:
        return TypeAdapter(keywords)  # type: ignore[arg-type]
    except PydanticUserError as error:
        raise _no_schema(name, error) from error


def _no_schema(name: str, error: PydanticUserError) -> DefinitionError:
    cause = re.split(r"\. |\n", error.message)[0]
    return DefinitionError(
        f"A parameter of tool {name!r} has no JSON form ({cause}). Use JSON types, enums, "
        "dataclasses or Pydantic models, and a @resource for connections."
    )


class ToolSchema(GenerateJsonSchema):
    """Leaves out titles, which cost tokens, and refuses fields that would be silently dropped."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        generated = super().default_schema(schema)
        try:
            json.dumps(generated.get("default"), allow_nan=False)
        except ValueError:  # such as `math.inf`: the function still gets it
            del generated["default"]
        return generated

    def generate(self, schema: Any, mode: Any = "validation") -> JsonSchemaValue:
        generated = super().generate(schema, mode)
        for definition in generated.get("$defs", {}).values():
            definition.pop("title", None)
            if "properties" in definition:
                definition.setdefault("additionalProperties", False)
        return generated


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's, from the Google, NumPy or Sphinx style.

    Only the parameters' sections are parsed. The rest reaches the model as it was written.
    """
    notes: dict[str, str] = {}
    for style, pattern in _PARAMETER_SECTIONS.items():
        for section in re.findall(pattern, text, re.MULTILINE):
            entries = _read_parameters(section, style)
            notes |= {each.name: " ".join(each.description.split()) for each in entries}
            # Griffe skips what it cannot parse, so such a section stays in the description too.
            types = [str(each.annotation) for each in entries]
            read = " ".join(
                [*notes, *notes.values(), *filterfalse(_MORE_THAN_A_TYPE.search, types)]
            )
            written = re.sub(_MARKUP, "", section, flags=re.MULTILINE)
            if set(re.findall(r"\w+", written)) <= set(re.findall(r"\w+", read)):
                text = re.sub(rf"\n*{re.escape(section)}\n*", "\n\n", text, count=1)
    return text.strip(), notes


def _read_parameters(section: str, style: Literal["google", "numpy", "sphinx"]) -> list[Any]:
    import griffe

    kinds = griffe.DocstringSectionParameters | griffe.DocstringSectionOtherParameters
    parsed = griffe.Docstring(f"\nSummary.\n\n{section}").parse(style, warnings=False)
    return [entry for each in parsed if isinstance(each, kinds) for entry in each.value]
