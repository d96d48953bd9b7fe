import json
import socket

import pytest

from tests.rig import hostile
from toolrail.v1.catalog_pb2 import Agent, App
from toolrail_coordinator.core.catalog import CatalogError, check_app
from toolrail_coordinator.core.effort import CostlyError, briefly
from toolrail_coordinator.core.schemas import Schema
from toolrail_coordinator.patience import checking_apart


@pytest.fixture(scope="module", autouse=True)
def apart():
    with checking_apart():
        yield


def fit(schema, value):
    return Schema(json.dumps(schema)).fit({"value": value})


@pytest.mark.parametrize("name", hostile.ENDLESS)
def test_an_endless_check_is_never_started_on_the_event_loop(name):
    with pytest.raises(CostlyError):
        briefly(fit, *hostile.ENDLESS[name])


def test_ordinary_checks_need_no_thread():
    row = {
        "id": {"pattern": "^[0-9a-f]{8}(-[0-9a-f]{4}){3}$"},
        "parts": {"items": hostile.ref("row")},
    }
    schema = hostile.taking({"items": hostile.ref("row")}, row={"properties": row})
    value = [{"id": "0123abcd-0000-1111-2222", "parts": [{"parts": []}]}] * 50
    assert briefly(fit, schema, value).faults == ""
    assert "does not match" in briefly(fit, schema, [{"id": "no"}]).faults


def test_a_decimals_lookahead_needs_no_thread_and_giving_up_refuses_nothing():
    decimal = hostile.taking({"pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"})
    assert briefly(fit, decimal, "12.50").faults == ""
    assert fit(hostile.taking({"pattern": "(?<=a)b"}), "a" * 1000 + "b").faults == ""


def test_a_check_made_apart_repairs_and_explains_like_any_other():
    members = {"code": {"pattern": r"^(?!0)\d+$"}, "price": {"type": "number"}}
    schema = hostile.taking({"properties": members})
    repaired = fit(schema, {"code": "12", "price": "0.10000000000000000001"})
    assert (str(repaired.value["value"]["price"]), repaired.faults) == (
        "0.10000000000000000001",
        "",
    )
    assert "does not match" in fit(schema, {"code": "012"}).faults


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema"])
def test_a_reference_fetches_nothing(keyword, tmp_path):
    (file := tmp_path / "schema.json").write_text('{"type": "object"}')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for url in (f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json", file.as_uri()):
            limits = {"max_steps": 1, "max_calls": 1, "max_parallel_calls": 1}
            agent = Agent(name="typed", output=json.dumps({keyword: url}), **limits)
            with pytest.raises(CatalogError, match="not a valid JSON Schema"):
                check_app(App(agents=[agent]))
        with pytest.raises(BlockingIOError):
            listener.accept()
