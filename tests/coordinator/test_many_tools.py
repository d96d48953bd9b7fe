"""Which of an agent's tools a run sees and may call."""

import pytest

from tests.rig.model import call, script
from tests.rig.observing import errors, refusal, requests, run_step, shown
from tests.rig.walking import tokens


@pytest.mark.parametrize(
    ("text", "tool"),
    [("I need a flight.", "travel.book_flight"), ("帮我订个酒店", "travel.jiudian")],
)
async def test_the_model_sees_twenty_with_the_most_relevant_among_them(fleet, client, text, tool):
    (request,) = requests(fleet, await client.run("concierge", text))
    assert len(shown(request)) == 20 and {tool, "search_tools"} <= set(shown(request))


async def test_what_a_search_finds_stays_in_view(fleet, client):
    steps = iter(
        [{"calls": [call("search_tools", query="酒店")]}, {"text": "Found."}, {"text": "Yes."}]
    )
    fleet.model.players["Count boxes."] = lambda _: next(steps)
    run = await client.run("concierge", "Count boxes.")
    await client.run("concierge", "And the boxes on shelf 33?", session_id=run.session_id)
    first, second, third = map(shown, requests(fleet, run))
    assert second == [*first, "travel.jiudian"] and "travel.jiudian" in run.calls[0].result
    assert {"travel.jiudian", "shop.shelf_33"} <= set(third) and len(third) == 20
    assert not (await client.replay(run.session_id)).divergence


async def test_a_tool_that_is_out_of_view_can_still_be_called(fleet, client):
    steps = iter([{"calls": [call("travel.jiudian")]}, {"text": "Done."}])
    fleet.model.players["Count more boxes."] = lambda _: next(steps)
    run = await client.run("concierge", "Count more boxes.")
    assert "travel.jiudian" not in shown(requests(fleet, run)[0])
    assert run.calls[0].result == "jiudian"


async def test_a_narrowed_run_can_neither_see_find_nor_call_the_rest(fleet, client):
    calls = call("search_tools", query="flight"), call("travel.book_flight"), call("shop.shelf_39")
    run = await run_step(client, *calls, agent="concierge", tools=["shop.*"])
    assert errors(run) == [None, "unknown_tool", None]
    assert not any("travel" in name for each in requests(fleet, run) for name in shown(each))

    same = {"session_id": run.session_id}
    await client.run("concierge", "Only this.", tools=["travel.jiudian"], **same)
    await client.run("concierge", "Nothing.", tools=[], **same)
    await client.run("concierge", "Everything.", **same)
    one, none, everything = map(shown, requests(fleet, run)[-3:])
    assert (one, none, len(everything)) == (["travel.jiudian"], [], 20)
    error = await refusal(client.start("concierge", "Hi.", tools=["trvel.*"]))
    assert error.status == "INVALID_ARGUMENT" and "trvel" in error.message


async def test_input_that_joins_a_run_narrows_it_too(client):
    run = await client.start("agent", script([call("read", label="a", seconds=20)]))
    again = script([call("write", label="w"), call("read", label="r")])
    run = await client.run(
        "agent", again, session_id=run.session_id, tools=["read"], interrupt=True
    )
    assert errors(run)[-2:] == ["unknown_tool", None]


async def test_a_server_that_refuses_dots_gets_other_names(fleet, client):
    def play(request):
        history = [c for message in request["messages"] for c in message.get("tool_calls", ())]
        if any("." in each["function"]["name"] for each in request["tools"] + history):
            return {"refusal": "Invalid 'tools[0].function.name': string does not match pattern."}
        return {"text": "Booked."} if history else {"calls": [call(shown(request)[0])]}

    fleet.model.players["Book it."] = play
    run = await client.run("traveller", "Book it.")
    assert (run.output, run.calls[0].name, run.calls[0].result) == (
        "Booked.",
        "travel.book_flight",
        "book_flight",
    )
    assert not (await client.replay(run.session_id)).divergence


async def test_the_tools_in_view_leave_room_however_many_are_found(fleet, client):
    searches = (
        {"calls": [call("search_tools", query=f"{n} {n + 1} {n + 2}")]} for n in range(0, 39, 3)
    )
    fleet.model.players["Look around."] = lambda request: (
        next(searches, {"text": "Seen."}) if "tools" in request else {"text": "A summary."}
    )
    run = await client.run("cramped", "Look around.")
    assert (run.output, "shelf_38" in str(shown(requests(fleet, run)[-1]))) == ("Seen.", True)
    assert max(map(tokens, requests(fleet, run))) <= 2500
