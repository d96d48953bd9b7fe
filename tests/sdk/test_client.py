import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.rig.fleet import KEY, free_port
from tests.rig.model import call, script
from toolrail import AsyncClient, Client, RequestError
from toolrail.v1.coordinator_pb2 import StartRunRequest, StartRunResponse


def test_the_blocking_client_has_every_method_of_the_async_one():
    assert {name for name in dir(AsyncClient) if name[0] != "_"} == {
        name for name in vars(Client) if name[0] != "_"
    }


async def test_the_blocking_client_works_from_several_threads(fleet):
    def use():
        with Client(fleet.coordinators[0].address, api_key=KEY) as client:
            with ThreadPoolExecutor(4) as threads:
                runs = list(threads.map(lambda text: client.run("agent", text), "abcd"))
            assert [run.output for run in runs] == [f"You said: {text}" for text in "abcd"]

            run = client.start("agent", script([call("read", label="a")]))
            watched = [each for each in client.watch(run.session_id) if each.number]
            assert watched == client.events(run.session_id)
            assert next(client.watch(run.session_id, follow=True)).number == 1
            with pytest.raises(RequestError, match="No agent"):
                client.run("nobody", "hello")

    await asyncio.to_thread(use)


async def test_an_address_that_does_not_answer_is_passed_over(fleet):
    addresses = [f"127.0.0.1:{free_port()}", fleet.coordinators[0].address]
    async with AsyncClient(addresses, api_key=KEY) as client:
        assert (await client.run("agent", "hello")).status == "completed"


async def test_a_start_that_waits_says_first_which_run_it_has_committed(fleet, client):
    request = StartRunRequest(agent="agent", input=script(text="Hi.", until="waits"), wait=True)
    async with grpc.aio.insecure_channel(fleet.coordinators[0].address) as channel:
        # As a stream, since Python gives a unary call's initial metadata only at its end.
        start = channel.unary_stream("/toolrail.v1.CoordinatorService/StartRun")
        waiting = start(request.SerializeToString(), metadata=[("authorization", f"Bearer {KEY}")])
        accepted = StartRunResponse.FromString(
            (await waiting.initial_metadata())["toolrail-accepted-bin"]
        )
        assert (await client.get_run(accepted.session_id)).status == "running"
        fleet.model.gates["waits"].set()
        run = StartRunResponse.FromString(await waiting.read()).run
    assert (run.id, run.output) == (accepted.run_id, "Hi.")


async def test_a_repeat_of_a_run_waits_for_the_first(fleet, client, other_client):
    text = script([call("read", label="once")], text="Hi.", until="repeated")
    first = await client.start("agent", text, request_id="a run that is repeated")
    again = asyncio.create_task(
        other_client.run("agent", text, request_id="a run that is repeated")
    )
    fleet.model.gates["repeated"].set()
    assert ((await again).id, (await again).output) == (first.id, "Hi.")
