import asyncio
import json
import uuid

import pytest

from tests.rig.fleet import KEY
from tests.rig.model import call, script
from tests.rig.observing import refusal, results, run_step
from toolrail import Client, RequestError

NAME = "Zoë 100%/\n"


async def test_a_client_for_a_user_starts_continues_answers_and_forks_their_sessions(client):
    async with client.for_user(NAME) as theirs:
        run = await run_step(theirs, call("ask_user", question="Which?"), agent="curious")
        assert [each.session_id async for each in theirs.list_pending()] == [run.session_id]
        await theirs.answer(run.pending[0], "That.")
        assert results(await theirs.wait(run.session_id)) == ["That."]
        await theirs.run("curious", script(text="More."), session_id=run.session_id)
        fork = await theirs.fork(run.session_id, at=0, input=script(text="Other."))
        assert (await theirs.wait(fork.session_id)).output == "Other."
        listed = [(each.id, each.user) async for each in theirs.list_sessions()]
        assert listed == [(fork.session_id, NAME), (run.session_id, NAME)]
    assert await client.get_own_key()  # closing the one for the user has closed nothing


async def test_a_sessions_user_is_fixed_at_its_start(client):
    run = await run_step(client.for_user("first"), call("describe_shared"))
    again = await run_step(client, call("describe_shared"), session_id=run.session_id)
    assert json.loads(again.calls[0].result)["user"] == "first"
    nobodys = await client.run("agent", script(text="Hello."))
    error = await refusal(client.for_user("first").get_run(nobodys.session_id))
    assert error.status == "NOT_FOUND"


async def test_a_request_id_never_gives_another_users_run(client):
    asked = {"agent": "agent", "input": "Hello.", "request_id": uuid.uuid4().hex}
    ann, bob, again = [await client.for_user(each).run(**asked) for each in ("ann", "bob", "ann")]
    assert ann.id == again.id != bob.id
    await client.run(**asked, user="ann")
    assert (await refusal(client.run(**asked, user="bob"))).status == "ALREADY_EXISTS"


async def test_a_client_for_a_user_cannot_be_widened(client):
    theirs = client.for_user("one")
    for request in [
        theirs.start("agent", "Hello.", user="two"),
        anext(theirs.list_sessions(user="two")),
        theirs.get_stats(),
        theirs.import_sessions(b"{}"),
        theirs.create_key("admin"),
    ]:
        assert (await refusal(request)).status == "PERMISSION_DENIED"
    for source, user in [(client, ""), (client, None), (client, 17), (theirs, "two")]:
        with pytest.raises(RequestError):
            source.for_user(user)


async def test_the_blocking_client_makes_requests_for_a_user_too(fleet, guarded):
    def work():
        with Client(fleet.coordinators[0].address, api_key=KEY) as client:
            with client.for_user("other") as other, pytest.raises(RequestError, match="No session"):
                other.get_run(guarded.session_id)
            return client.for_user("owner").get_run(guarded.session_id).id

    assert await asyncio.to_thread(work) == guarded.id
