"""Files of cases: each has an input, and the calls that it should lead to."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from toolrail import trials
from toolrail.errors import RequestError, SetupError
from toolrail.signatures import describe_faults
from toolrail_cli.reading import read_documents


class Case(BaseModel):
    """A field that we do not know is refused: a misspelt one would check nothing."""

    model_config = ConfigDict(extra="forbid", strict=True)

    input: str
    expect: list[Any]
    name: str = ""
    agent: str = ""
    answer: str = ""
    user: str = ""


def read_cases(path: str, agent: str | None) -> list[Case]:
    """`agent` is for those that name none."""
    cases = []
    for where, value in _listed(path):
        try:
            if not isinstance(value, dict):
                raise SetupError("It is not a JSON object.")
            case = Case.model_validate({k: each for k, each in value.items() if each is not None})
            case.name, case.agent = case.name or where, case.agent or agent or ""
            if not case.agent:
                raise SetupError("It names no agent. Give it an `agent`, or use --agent.")
            trials.case(case.agent, case.input, case.expect, case.answer, case.user)
        except ValidationError as error:
            fields = ", ".join(Case.model_fields)
            message = f"{where} is no case. {describe_faults(error)} The fields are: {fields}."
            raise SetupError(message) from error
        except (SetupError, RequestError) as error:
            raise SetupError(f"{where} is no case. {error}") from error
        cases.append(case)
    if not cases:
        raise SetupError(f"{path} has no cases.")
    return cases


def _listed(path: str) -> Iterator[tuple[str, Any]]:
    for document in read_documents(path):
        if isinstance(document.value, list):
            yield from ((f"{path} #{n}", each) for n, each in enumerate(document.value, 1))
        else:
            yield f"{path}:{document.line}", document.value
