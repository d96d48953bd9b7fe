"""Each rule fires on its fault and on nothing else, and passes a near miss."""

import enum
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from toolrail import Agent, Tool, tool
from toolrail.v1.catalog_pb2 import App
from toolrail_coordinator.core.grammar import UNSAFE
from toolrail_coordinator.lint.rules import RULES, lint

GOOD = "Look up the status and delivery date of one order. Not for refunds."
TEXT = {"type": "string", "description": "As the customer gave it."}
OBJECT = {"type": "object", "description": "The details."}


def make(description=GOOD, name="get_order", *, schema=None, required=None, **options):
    """A tool with no findings. Options that are dicts, `output` aside, are its parameters."""
    given = {k: v for k, v in options.items() if isinstance(v, dict) and k != "output"}
    properties = given or {"id": TEXT}
    parameters = {
        "properties": properties,
        "required": [*properties] if required is None else required,
    }
    return Tool(
        name=name,
        description=description,
        parameters=parameters | (schema or {}),
        function=lambda **_: None,
        **{"effect": "read"} | {k: v for k, v in options.items() if k not in given},
    )


def findings(*members):
    agents = [each.spec for each in members if isinstance(each, Agent)]
    return lint(App(tools=[each.spec for each in members if isinstance(each, Tool)], agents=agents))


def described(words, **schema):
    return {"type": "string", "description": words, **schema}


def rare(**keywords):
    return make(id={"description": "The order.", **keywords})


def tagged(tag):
    return {"type": "object", "properties": {"kind": {"const": tag}}}


def twins(first, second, names=("get_order", "fetch_purchase")):
    return [
        make(f"{each} Not for refunds.", n) for each, n in zip((first, second), names, strict=True)
    ]


def in_view(count, **options):
    return Agent(name="clerk", tools=[f"other.tool{n}" for n in range(count)], **options)


def delegating(*descriptions):
    agents = [Agent(name=f"aide{n}", description=each) for n, each in enumerate(descriptions)]
    return [*agents, Agent(name="clerk", tools=agents)]


def shop(count):
    tools = [make(f"For branch{n}. {GOOD}", f"shop.branch{n}") for n in range(count)]
    return [*tools, Agent(name="clerk", tools=["shop.*"])]


def dated(form, value):
    return make(day=described("When it is due.", format=form), examples=[{"day": value}])


SAME = twins("Look up a purchase order by its number.", "Fetch a purchase order by number.")
FIRES = {
    "missing-description": [make(""), make(" \n")],
    "vague-description": [
        *map(make, ["Gets the order.", "Does stuff.", "TODO", "Gets user data", "查询订单"]),
        make("This is a helper function that handles various order operations."),
    ],
    "no-when-not-to-use": [
        make("Look up the status and delivery date of one order."),
        make("Look up an order's delivery date. Returns an error if it is not found."),
        make("按订单号查询订单的状态和预计送达日期。"),
    ],
    "prose-result": [
        make(output=str),
        make(output=str | None),
        make(f"{GOOD} Returns a human-readable summary."),
    ],
    "undeclared-effect": [make(effect=None)],
    "undescribed-parameter": [
        make(id={"type": "string"}),
        *(make(id=described(each)) for each in (" ", "TODO", "TODO: fill in", "q", "...")),
        make(schema={"properties": {"id": True}}),
        make(address={"properties": {"city": TEXT, "street": {}}}),
    ],
    "all-optional": [
        make(id=TEXT, email=TEXT, required=[]),
        make(query=TEXT, limit=TEXT, required=[]),
    ],
    "invalid-example": [
        make(examples=[{"id": "A17"}, {}]),
        dated("date", "tomorrow"),
        dated("date-time", "noon"),
        make(examples=[{"id": {"value_from": "r1"}}]),
        make(examples=[{"id": "A17", "colour": "red"}]),
        make(id=described("The number.", type="integer"), examples=[{"id": "17"}]),
    ],
    "values-in-prose": [
        make(scale=described("celsius or fahrenheit", type=["string", "null"])),
        make(speed=described("One of: standard, express, other.")),
        make(speed=described("How fast. Either 'slow' or 'very fast'. The default is 'slow'.")),
        make(speed=described("'s' for slow, or 'f' for fast.")),
        make(speed=described("Must be 1, 2 or 3.", type="integer")),
        make(log_level=described("How much to log (error|warning|debug).")),
        make(unit=described("Temperature unit: celsius or fahrenheit.")),
        make(speed=described("配送速度。可选值为标准、加急或当日。")),
        make(mode=described("Die Versandart: 'normal', 'express'.")),
        make(f"{GOOD} `speed` must be slow or fast.", speed=TEXT),
        make(to=OBJECT | {"properties": {"speed": described("Can be slow or fast.")}}),
        make(tags=described("Each is one of new, used.", type="array", items={"type": "string"})),
    ],
    "unenforced-keyword": [
        rare(uniqueItems=True),
        rare(contains={}),
        rare(**{"not": {"const": 1}}),
        rare(allOf=[{"minimum": 1}, {"maximum": 2}]),
        rare(oneOf=[{"type": "integer"}, {"type": "number"}]),
        rare(oneOf=[tagged("a"), tagged("a")]),
        rare(anyOf=[{"type": "null"}, {"items": {"pattern": "^A"}}]),
        rare(multipleOf=0.01),
        make(schema={"dependentRequired": {"id": ["id"]}}),
        make(schema={"if": {"required": ["id"]}, "then": {}}),
        make(id=TEXT | {"maxLength": 9}, to=TEXT, required=["to"], examples=[{"to": "Oslo"}]),
    ],
    "do-everything-tool": [
        make("Create, update, delete or find orders in the shop. Not for refunds."),
        make("Does anything that the shop's back office can. Not for refunds."),
        make(action=TEXT | {"enum": ["get_order", "cancel_order"]}),
        make("Run any SQL or shell command, or anything else you need. Not for refunds."),
        make(f"{GOOD} Use this for everything."),
        make(operation=TEXT, payload=OBJECT),
        make(
            action=TEXT | {"enum": ["ship", "refund", "gift"]},
            **dict.fromkeys(["carrier", "amount", "note"], TEXT),
            required=["action"],
        ),
    ],
    "overlapping-tools": [
        SAME,
        [*SAME, Agent(name="clerk", tools=SAME)],
        [
            *twins(GOOD, GOOD, ("shop.get_order", "shop.fetch_order")),
            Agent(name="clerk", tools=["shop.*"]),
            Agent(name="aide", tools=["shop.get_order"]),
        ],
        delegating(GOOD, GOOD),
        twins(*["Search direct flights between cities."] * 2, ("search_direct", "search_onestop")),
        twins(
            "Get an order's status by id.",
            "Fetch the order's status.",
            ("get_order", "fetch_order"),
        ),
        twins("按订单号查询订单的状态和送达日期。", "按订单号查询该订单的状态和送达日期。"),
    ],
    "too-many-tools": [in_view(21), in_view(20, ask_user=True), shop(21)],
    "undescribed-sub-agent": [delegating("")],
}
NEAR_MISSES = {
    "missing-description": [make()],
    "vague-description": [
        make("按订单号查询订单状态。不要用于退款。"),
        make("注文番号から配送状況と到着予定日を調べます。"),
        make("ค้นหาสถานะและวันจัดส่งของคำสั่งซื้อ"),
        make("ऑर्डर की स्थिति और डिलीवरी की तारीख बताता है।"),
    ],
    "no-when-not-to-use": [
        make("Look up an order's delivery date. Don't use it to change one."),
        make("Look up an order's delivery date. Use only if the customer gave a number."),
        make("Look up an order's delivery date. For returns, call `start_return`."),
        make("Look up an order's delivery date. It does not cover returns."),
        make("Liefert Status und Lieferdatum einer Bestellung. Nicht für Erstattungen."),
        make("Devuelve el estado de un pedido a partir de su número. No sirve para reembolsos."),
    ],
    "prose-result": [
        make(output=dict[str, str]),
        make(output=list[str]),
        make(output=Literal["shipped", "delayed"]),
        make(output=Annotated[str, Field(description="The page, in Markdown.")]),
        make(f"{GOOD} Returns JSON.", output=str),
        make(output=str, ends_run=True),
    ],
    "undeclared-effect": [make(effect="write")],
    "undescribed-parameter": [
        make(id={"$ref": "#/$defs/a~1b/anyOf/0"}, schema={"$defs": {"a/b": {"anyOf": [TEXT]}}}),
        make(address={"properties": {"city": TEXT}}),
        make(id=described("Todo item to close.")),
        make(address=OBJECT | {"properties": {"city": {}}}),
    ],
    "all-optional": [
        make(id=TEXT, email=TEXT, required=["id"]),
        make(required=[]),
        make(page_size=TEXT, cursor=TEXT, required=[]),
        make(id=TEXT, to=TEXT, required=[], schema={"anyOf": [{"required": [n]} for n in "ab"]}),
    ],
    "invalid-example": [
        make(examples=[{"id": "A17"}]),
        dated("date", "2027-01-31"),
        dated("date-time", "2027-01-31T12:00:00"),
        make(examples=[{"id": {"value_from": "r1"}}], by_reference="id"),
    ],
    "values-in-prose": [
        make(speed=described("One of: slow, fast.", enum=["slow", "fast"])),
        make(city=described("The city, such as 'Oslo' or 'Lima'.")),
        make(kind=described("The kind of art. E.g. painting, sculpture")),
        make(city=described("The city, formatted as 'City, State' or 'City'.")),
        make(who=described("name or email")),
        make(who=described("The customer: name or email.")),
        make(note=described("Needed if action is 'add' or 'edit'.")),
        make(note=described("The customer's or the agent's words.")),
        make(city=described("城市。例如'北京'或'上海'。")),
        make(city=described("Die Stadt, zum Beispiel 'Bonn', 'Kiel'.")),
        make(gift=described("Either true or false.", type="boolean")),
    ],
    "unenforced-keyword": [
        rare(uniqueItems=False, minimum=1, maxItems=3),
        rare(allOf=[{"minimum": 1}]),
        rare(oneOf=[{"type": "string"}, {"type": "number"}]),
        rare(oneOf=[tagged("a"), tagged("b")]),
        rare(default={"pattern": "^A"}),
        rare(pattern="^A", examples=["A17"]),
        make(pattern=TEXT, contains=TEXT),
        make(id=TEXT | {"maxLength": 9}, examples=[{"id": "A17"}]),
    ],
    "do-everything-tool": [
        make("Find an order, and read or show its delivery date. Not for refunds."),
        make(f"{GOOD} Don't use this for everything."),
        make(f"{GOOD} Use it for anything about delivery."),
        make("Check the delivery date. It does not do anything else."),
        make(operation=TEXT | {"enum": ["add", "subtract", "multiply"]}, a=TEXT, b=TEXT),
        make(method=TEXT | {"enum": ["card", "cash", "cheque"]}, details=OBJECT),
    ],
    "overlapping-tools": [
        [*SAME, *(Agent(name=each.name, tools=[each]) for each in SAME)],
        [
            *twins(GOOD, GOOD, ("shop.get_order", "shop.old.get_order")),
            Agent(name="clerk", tools=["shop.old.*"]),
        ],
        [
            SAME[0],
            make(f"{SAME[1].description} Prefer get_order for the shop's.", "fetch_purchase"),
        ],
        twins("Get the customer's orders.", "List the customer's orders.", ("get", "list_orders")),
        twins(
            "Search direct flights between two cities on one date.",
            "Search onestop flights between two cities on one date.",
            ("search_direct", "search_onestop"),
        ),
        twins(
            "Convert a temperature from Celsius to Kelvin.",
            "Convert a temperature from Kelvin to Celsius.",
            ("celsius_to_kelvin", "kelvin_to_celsius"),
        ),
        twins("按订单号查询订单的状态。", "按订单号取消订单并通知仓库。"),
    ],
    "too-many-tools": [in_view(20), [in_view(15), in_view(15)], shop(20)],
    "undescribed-sub-agent": [delegating(GOOD), Agent(name="clerk")],
}


def cases(table):
    return [
        pytest.param(rule, case if isinstance(case, list) else [case], id=f"{rule}-{number}")
        for rule in RULES
        for number, case in enumerate(table[rule])
    ]


@pytest.mark.parametrize(("rule", "members"), cases(FIRES))
def test_a_rule_fires(rule, members):
    also = {"no-when-not-to-use"} if rule == "vague-description" else set()
    assert [each.rule for each in findings(*members) if each.rule not in also] == [rule]


@pytest.mark.parametrize(("rule", "members"), cases(NEAR_MISSES))
def test_a_near_miss_has_no_findings(rule, members):
    assert findings(*members) == []


def test_every_keyword_that_is_kept_from_the_grammar_is_named():
    values = {"pattern": "a", "format": "date", "patternProperties": {}, "propertyNames": {}}
    (found,) = findings(rare(**{keyword: values.get(keyword, 1) for keyword in UNSAFE}))
    assert all(f"`{keyword}`" in found.problem for keyword in UNSAFE)


class Speed(enum.Enum):
    """How fast: slow or fast."""

    SLOW = "slow"
    FAST = "fast"


class Box(BaseModel):
    labels: set[str]
    boxes: list["Box"] = []


def test_findings_in_a_hinted_tool_name_the_nested_parameter_once():
    @tool(effect="write", description=GOOD)
    def ship(box: Annotated[Box | None, Field(description="What to send.")], mode: Speed): ...

    assert [(each.rule, each.tool, each.parameter) for each in findings(ship)] == [
        ("unenforced-keyword", "ship", "box.labels")
    ]


def test_an_agents_hidden_validator_is_not_linted():
    @dataclass
    class Answer:
        total: int

    agent = Agent(name="clerk", output=Answer)
    assert findings(agent.validator) and findings(agent, agent.validator) == []


@pytest.mark.parametrize(("limit", "said"), [(20, "sees 20"), (None, "25 tools in view")])
def test_too_many_tools_says_how_many_the_model_sees(limit, said):
    (found,) = findings(in_view(25, max_tools_shown=limit))
    assert said in found.problem


def test_findings_grow_with_the_tools_and_not_with_their_pairs():
    alike = App(tools=[make(GOOD, f"order_{n}").spec for n in range(30)])
    found = [each.tool for each in lint(alike) if each.rule == "overlapping-tools"]
    assert found.count("order_29") == 3 and len(found) < 3 * 30
