from tests.rig.model import call
from tests.rig.observing import refusal, results, run_step, start_step


async def test_tenants_see_only_their_own_and_cannot_crowd_each_other_out(own_fleet):
    fleet = own_fleet
    await fleet.start(coordinators=2, workers=0, max_runs=4, admission_seconds=0.2)
    keys = [await fleet.key("admin", tenant=name) for name in "ab"]
    a, b = ([fleet.client(each, api_key=key) for each in fleet.coordinators] for key in keys)
    await fleet.worker(api_key=await fleet.key("worker", tenant="a"), processes=1)
    assert (await refusal(b[0].run("agent", "hi"))).status == "NOT_FOUND"
    assert not (await b[0].get_catalog()).ListFields()
    await fleet.worker(api_key=keys[1])

    stuck = call("keyed_write", label="a", on="shared name", until="never")
    run = await start_step(fleet, a[0], stuck, request_id="1")
    for client in [a[0]] * 3 + [a[1]] * 4:
        await client.start("agent", run.input)
    for client in a:
        assert (await refusal(client.start("agent", "hi"))).status == "RESOURCE_EXHAUSTED"
    for number, client in enumerate(b):
        same_key = call("keyed_write", label="b", on="shared name")
        assert results(await run_step(client, same_key, request_id=str(number))) == ["b"]

    (theirs,) = (await a[0].get_run(run.session_id)).calls
    for client in b:
        for request in [
            client.start("agent", "hi", session_id=run.session_id),
            client.get_session(run.session_id),
            client.get_memory(run.session_id),
            client.get_call(run.session_id, 1),
            client.get_run(run.session_id),
            client.wait(run.session_id),
            client.events(run.session_id),
            anext(client.watch(run.session_id, after=1)),
            client.replay(run.session_id),
            client.cancel(run),
            client.approve(theirs, by="b"),
            client.resolve(theirs, applied=True, by="b"),
        ]:
            assert (await refusal(request)).status == "NOT_FOUND"
    assert len([each async for each in b[0].list_sessions()]) == 2
