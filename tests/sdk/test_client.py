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


@pytest.mark.parametrize("is_repeat", [False, True])
async def test_a_start_that_waits_says_first_which_run_it_has_committed(fleet, client, is_repeat):
    name = f"a start that waits {is_repeat}"
    text = script(text="Hi.", until=name)
    if is_repeat:
        await client.start("agent", text, request_id=name)
    request = StartRunRequest(agent="agent", input=text, request_id=name, wait=True)
    async with grpc.aio.insecure_channel(fleet.coordinators[1].address) as channel:
        # As a stream, since Python gives a unary call's initial metadata only at its end.
        start = channel.unary_stream("/toolrail.v1.CoordinatorService/StartRun")
        waiting = start(request.SerializeToString(), metadata=[("authorization", f"Bearer {KEY}")])
        metadata = await waiting.initial_metadata()
        accepted = StartRunResponse.FromString(metadata["toolrail-accepted-bin"])
        assert accepted.repeated == is_repeat
        assert (await client.get_run(accepted.session_id)).status == "running"
        fleet.model.gates[name].set()
        run = StartRunResponse.FromString(await waiting.read()).run
    assert (run.id, run.output) == (accepted.run_id, "Hi.")
