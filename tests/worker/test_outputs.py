"""Results against declared outputs, through the code that both lanes call."""

import dataclasses
import enum
import ipaddress
import json
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypeVar

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, RootModel, computed_field
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from tests.rig.model import call
from tests.rig.observing import errors, run_step
from toolrail import tool
from toolrail.errors import DefinitionError
from toolrail.v1.event_pb2 import ENDING_INVALID_OUTPUT, ENDING_RETURNED
from toolrail.v1.runner_pb2 import Job
from toolrail_worker.runner.app import App, load_app
from toolrail_worker.runner.execution import Execution
from toolrail_worker.runner.outputs import Output

T = TypeVar("T")
DAY = date(2030, 1, 2)
NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


def outcome(hint, value, **options):
    def function(): ...

    function.__annotations__["return"] = hint
    made = tool(**options)(function)
    app = App({"f": made}, {"f": Output(made.spec.output)}, spec=None)
    return Execution(Job(tool="f"), app, resources=None).returned(value).outcome


class Color(enum.StrEnum):
    RED = "red"


class Size(str, enum.Enum):  # noqa: UP042
    SMALL = "s"


class Level(enum.IntEnum):
    LOW = 1


class Corner(enum.Enum):
    ORIGIN = (0, 0)


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Name(str): ...


class Point(NamedTuple):
    x: float
    y: float = 0


class Row(TypedDict):
    id: int
    day: Annotated[date, Field(alias="Day")]


@dataclass
class Line:
    sku: str
    price: Decimal
    note: str = None


@dataclass
class Discounted(Line):
    percent: int = 5


@dataclass
class Styled:
    """Pydantic applies all this only when a model holds it."""

    order_id: Annotated[str, Field(serialization_alias="orderId")]
    price: Annotated[Decimal, PlainSerializer(float, return_type=float)]
    secret: Annotated[str, Field(exclude=True)]

    @computed_field
    def double(self) -> Decimal:
        return 2 * self.price


class Holder(BaseModel):
    first: Styled
    second: Styled


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, validate_by_name=True)
    order_id: str
    lines: list[Line] = []
    cost: int = Field(0, exclude=True)
    parent: "Order | None" = None

    @computed_field
    def line_count(self) -> int:
        return len(self.lines)


class RushOrder(Order):
    due: date


class Quirky(BaseModel):
    model_config = ConfigDict(ser_json_timedelta="float", ser_json_bytes="base64")
    at: datetime = NOON
    took: timedelta = timedelta(seconds=1.5)
    blob: Annotated[bytes, Field(max_length=2)] = b"\xff\xfe"
    pin: Annotated[pydantic.SecretStr, Field(max_length=4)] = pydantic.SecretStr("1234")
    word: Annotated[str, Field(pattern=r"^\w+$")] = "订单"
    step: Annotated[float, Field(multiple_of=0.1)] = 0.1 + 0.2
    hidden: int | SkipJsonSchema[None] = Field(default_factory=lambda: None)
    most: float = Field(float("inf"), exclude=True)
    unset: int = Field(0, gt=0)
    coded: Annotated[
        str, Field(max_length=1, validate_default=True), pydantic.AfterValidator("id-{}".format)
    ] = "7"
    sometimes: int = Field(exclude_if=lambda number: not number)

    @pydantic.field_serializer("at")
    def as_seconds(self, at):
        return at.timestamp()


class Flat(BaseModel):
    id: int

    @pydantic.model_serializer
    def flatten(self):
        return f"#{self.id}"


class Page(BaseModel, Generic[T]):
    items: list[T]


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


@pydantic.dataclasses.dataclass
class Checked:
    day: date = dataclasses.field(default_factory=lambda: DAY)


STYLED = Styled("A", Decimal("1.5"), "s")
HONEST = [
    *((str, each) for each in ("", "words", "17", '{"a":1}', Name("x"), Color.RED, Size.SMALL)),
    (None, None),
    (int | None, None),
    (str | None, "null"),
    (float, 3),
    (int, 10**40),
    (int, Level.LOW),
    (bool, False),
    (complex, 1j),
    (Fraction, Fraction(1, 3)),
    *((Decimal, Decimal(each)) for each in ("1.10", "1E+3", "-0", "NaN")),
    (Annotated[Decimal, Field(gt=0, max_digits=3)], Decimal("1.5")),
    (date, DAY),
    (date, NOON),
    (datetime, datetime(2030, 1, 2)),
    (time, time(12)),
    (timedelta, timedelta(days=-1)),
    (uuid.UUID, uuid.UUID(int=1)),
    (Path, Path("a/b")),
    (ipaddress.IPv4Address, ipaddress.IPv4Address("127.0.0.1")),
    (pydantic.AnyUrl, pydantic.AnyUrl("http://localhost/a")),
    (Annotated[bytes, Field(min_length=6)], "订单".encode()),
    (Color, Color.RED),
    (Size, Size.SMALL),
    (Level, Level.LOW),
    (Corner, Corner.ORIGIN),
    (Access, Access.READ | Access.WRITE),
    (Literal["a", 1, None], 1),
    (Literal[Size.SMALL], Size.SMALL),
    (NewType("Id", str), "x"),
    (tuple[int, str], (1, "a")),
    (tuple[date, ...], (DAY, DAY)),
    (tuple[()], ()),
    (Point, Point(1)),
    (set[Decimal], {Decimal(1), Decimal(2)}),
    (frozenset[date | str], frozenset({DAY, str(DAY)})),
    (deque[int], deque([1])),
    (Sequence[Line], (Line("a", Decimal(1)),)),
    (Iterable[int], iter([1, 2])),
    (dict, {"a": {1: DAY}}),
    (dict, '{"written": "by hand"}'),
    (dict[str, Annotated[str, Field(max_length=1)]], {"\ud800": "\udfff"}),
    (dict[int, str], {1: "a"}),
    (dict[Level, int], {Level.LOW: 1}),
    (dict[Literal[1, 2], int], {1: 1}),
    (dict[date, Decimal], {DAY: Decimal(1)}),
    (dict[str, int], {"ok": True}),
    (dict[tuple[int, int], bool], {(1, 2): True}),
    (Mapping[uuid.UUID, int], {uuid.UUID(int=1): 1}),
    (Counter[str], Counter("aab")),
    (OrderedDict[str, int], OrderedDict(a=1)),
    (defaultdict[str, list[int]], defaultdict(list, a=[1])),
    (Row, {"id": 1, "day": DAY, "more": True}),
    (Line, Line("a", Decimal(1))),
    (Line, Discounted("a", Decimal(1))),
    (Line, {"sku": "a", "price": "1.00"}),
    (Styled, STYLED),
    (Holder, Holder(first=STYLED, second=STYLED)),
    (Checked, Checked()),
    (Order, Order(order_id="A", lines=[Line("a", Decimal(1))], parent=Order(order_id="B"))),
    (list[Order], [RushOrder(order_id="A", due=DAY)]),
    (Quirky, Quirky(sometimes=0)),
    (list[Flat], [Flat(id=1)]),
    (Page[date], Page[date](items=[DAY])),
    (RootModel[str], RootModel[str]("text")),
    (Annotated[Cat | Dog, Field(discriminator="kind")], Dog()),
    (list, json.loads("[" * 300 + "]" * 300)),
]


@pytest.mark.parametrize(("hint", "value"), HONEST)
def test_a_value_of_the_hinted_type_passes(hint, value):
    ended = outcome(hint, value)
    assert (ended.ending, ended.cause) == (ENDING_RETURNED, "")


@pytest.mark.parametrize(
    ("hint", "value", "faults"),
    [
        (int, "hunter2", 'the value is not of types "boolean", "integer"'),
        (int, 1.5, 'the value is not of types "boolean", "integer"'),
        (str, {"password": "hunter2"}, 'the value is not of type "string"'),
        (str, None, 'the value is not of type "string"'),
        (None, "hunter2", 'the value is not of type "null"'),
        (Annotated[str, Field(max_length=2)], "123", "the value is longer than 2 characters"),
        (Color, "hunter2", 'the value is not one of "red"'),
        (Annotated[int, Field(ge=0)], -1, "the value is less than the minimum of 0"),
        (
            dict[str, int],
            {"a": "hunter2\ud800"},
            'a: the value is not of types "boolean", "integer"',
        ),
        (Sequence[int], [1, "hunter2"], '1: the value is not of types "boolean", "integer"'),
        (Line, '{"sku": "hunter2"}', '"price" is a required property'),
        (Line | None, Line(["hunter2"], Decimal(1)), 'sku: the value is not of type "string"'),
        (Order, {"order_id": "hunter2", "lineCount": 0}, '"orderId" is a required property'),
        (
            list[Line],
            [Line("a", 1.5), Line(None, Decimal(1), "hunter2")],
            '0.price: the value is not of type "string"; 1.sku: the value is not of type "string"',
        ),
    ],
)
def test_faults_are_named_by_path_and_values_go_only_to_the_log(hint, value, faults):
    ended = outcome(hint, value)
    assert (ended.ending, ended.result) == (ENDING_INVALID_OUTPUT, "")
    assert ended.cause == f"it breaks the declared output: {faults}"
    assert ("hunter2" in ended.detail) == ("hunter2" in repr(value))


@pytest.mark.parametrize(("count", "named"), [(100, 10), (50_000, 1)])
def test_only_the_first_faults_are_named(count, named):
    assert outcome(list[str], [0] * count).cause.count("not of type") == named


def test_a_wrong_result_too_deep_to_describe_is_still_refused():
    assert outcome(dict, json.loads("[" * 300 + "]" * 300)).ending == ENDING_INVALID_OUTPUT


def test_a_given_schema_holds_in_full():
    schema = {"properties": {"id": {"pattern": "^A"}}, "additionalProperties": False}
    assert outcome(Any, {"id": "A17"}, output=schema).ending == ENDING_RETURNED
    cause = outcome(Any, {"id": "B42", "extra": 1}, output=schema).cause
    assert 'id: the value does not match "^A"' in cause and "'extra' was unexpected" in cause


async def test_the_model_is_told_in_both_lanes_and_that_a_write_did_run(client):
    calls = [call(name, value=v) for name in ("read_total", "write_total") for v in (1, "hunter2")]
    run = await run_step(client, *calls)
    assert errors(run) == [None, "invalid_output", None, "invalid_output"]
    read, write = run.calls[1].message, run.calls[3].message
    assert "total: the value is not of type" in read and "hunter2" not in read + write
    assert "It did run" in write and "It did run" not in read


BAD_TYPE = "Annotated[int, Field(json_schema_extra={'type': 'whole'})]"


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(options, hint):
        imports = "from typing import *; from pydantic import Field; from toolrail import tool"
        (tmp_path / "shop.py").write_text(f"{imports}\n@tool({options})\ndef f() -> {hint}: ...")
        return load_app(str(tmp_path / "shop.py"))

    monkeypatch.syspath_prepend(tmp_path)  # which undoes what loading does to the path
    return load


@pytest.mark.parametrize("output", ["{'type': 'whole'}", "{'$ref': 'other.json'}", BAD_TYPE])
def test_a_bad_output_stops_the_app_from_loading(load, output):
    with pytest.raises(DefinitionError, match="`output` of tool 'f' is not a valid JSON Schema"):
        load(f"output={output}", "int")


def test_a_return_hint_never_stops_the_app_from_loading(load):
    app = load("", BAD_TYPE)
    assert (app.outputs, app.spec.tools[0].output) == ({}, "")
