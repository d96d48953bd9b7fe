import asyncio
import hashlib
import json
import secrets
from contextlib import aclosing

import pytest

from tests.rig.fleet import KEY, WORKER_KEY, until
from tests.rig.model import call, script
from tests.rig.observing import refusal, results, run_step, start_step
from toolrail.connection import Connection
from toolrail.errors import RequestError, SetupError
from toolrail.v1.file_pb2 import FetchFileRequest, StoreFileRequest
from toolrail_coordinator.settings import given_keys
from toolrail_coordinator.store.database import Database, StoreError
from toolrail_coordinator.store.keys import Keyring, RevokedError, open_keyring


async def test_the_command_line_shows_a_key_once_and_only_its_hash_is_stored(fleet):
    roles = "--role", "run,read", "--role", "approve"
    status, out, _ = await fleet.toolrail("keys", "create", *roles, "--tenant", "acme")
    key = await fleet.client(fleet.coordinators[1], api_key=out).get_own_key()
    assert (status, key.tenant, key.roles) == (0, "acme", ["run", "read", "approve"])
    assert out.strip()[-64:] not in str(await fleet.sql("SELECT CAST(keys AS text) FROM keys"))

    assert (await fleet.toolrail("keys", "revoke", key.id))[0] == 0
    _, listing, _ = await fleet.toolrail("keys", "list", "--tenant", "acme", "--json")
    (listed,) = json.loads(listing)
    assert (listed["id"], listed["creator"]) == (key.id, "TOOLRAIL_API_KEY")
    assert listed["revoked"] and out.strip() not in listing


@pytest.mark.parametrize("tenant", ["default", "managing"])
async def test_only_the_operators_key_manages_other_tenants_keys(fleet, client, tenant):
    admin = fleet.client(api_key=await fleet.key("admin", tenant=tenant))
    theirs = (await client.create_key("read", tenant="neighbour")).key
    own = (await admin.create_key("admin")).key
    assert (own.tenant, own.is_operator) == (tenant, False)
    assert {each.tenant async for each in admin.list_keys()} == {tenant}
    assert {each.tenant async for each in client.list_keys()} >= {tenant, "neighbour"}
    for name in ("neighbour", "nobody"):
        for request in (admin.create_key("read", tenant=name), anext(admin.list_keys(tenant=name))):
            assert (await refusal(request)).status == "PERMISSION_DENIED"
    said = [(await refusal(admin.revoke_key(each))).args for each in (theirs.id, "0" * 12)]
    assert said[0] == said[1] and said[0][0] == "NOT_FOUND"
    assert await admin.revoke_key(own.id) == await admin.revoke_key(own.id)


async def test_bad_roles_tenants_and_ids_are_refused_by_name(client):
    for request, cause in [
        (client.create_key(), "roles"),
        (client.create_key("run", "root"), "roles"),
        *((client.create_key("run", tenant=e), "tenant") for e in ("a.b", "a b", "A", "mail")),
        (client.create_key("run", name="\0"), "name"),
        (client.revoke_key("TOOLRAIL_WORKER_KEY"), "is a setting"),
    ]:
        assert cause in (await refusal(request)).message
    with pytest.raises(SetupError, match="same as"):
        given_keys(KEY, worker=KEY)


async def test_a_runner_answers_questions_but_cannot_approve_its_own_calls(fleet, client):
    runs, approves = await client.create_key("run"), await client.create_key("approve")
    runner, approver = (fleet.client(api_key=each.secret) for each in (runs, approves))
    run = await run_step(runner, call("guarded_write", label="a"))
    for decide in (runner.approve, runner.deny):
        error = await refusal(decide(run.pending[0], by="me"))
        assert error.status == "PERMISSION_DENIED" and "role approve" in error.message
    await approver.approve(run.pending[0], by="ops")
    approval = (await runner.wait(run.session_id)).calls[0].proto.approval
    assert (approval.by, approval.key_id) == ("ops", approves.key.id)

    run = await run_step(runner, call("ask_user", question="Which?"), agent="curious")
    await runner.answer(run.pending[0], "That.")
    assert (await runner.wait(run.session_id)).calls[0].proto.approval.key_id == runs.key.id


async def test_revoking_ends_open_streams_and_waits_everywhere_but_not_the_run(fleet, client):
    made = await client.create_key("run", "read")
    run = await client.start("agent", script(text="Done.", until="revoked"))
    holders = [fleet.client(each, api_key=made.secret) for each in fleet.coordinators]

    async def follow(holder, opened):
        async with aclosing(holder.watch(run.session_id, follow=True)) as events:
            async for _ in events:
                opened.set()

    opened = [asyncio.Event() for _ in holders]
    requests = [
        *(each.wait(run.session_id) for each in holders),
        *map(follow, holders, opened),
    ]
    refusals = asyncio.gather(*map(refusal, requests))
    await until(lambda: all(each.is_set() for each in opened))
    await client.revoke_key(made.key.id)
    assert {each.status for each in await refusals} == {"UNAUTHENTICATED"}
    for holder in holders:
        assert "revoked" in (await refusal(holder.get_own_key())).message
    fleet.model.gates["revoked"].set()
    assert (await client.wait(run.session_id)).output == "Done."


async def test_revoking_ends_a_stream_whose_reader_has_stalled(fleet, client):
    made, chunks = await client.create_key("worker", tenant="stalling"), [bytes(2**20)] * 24
    connection = Connection(fleet.coordinators[0].address, made.secret, 5)
    sha256 = hashlib.sha256(b"".join(chunks)).hexdigest()
    await connection.call("StoreFile", [StoreFileRequest(chunk=e, sha256=sha256) for e in chunks])
    stream = connection.stream("FetchFile", lambda: FetchFileRequest(sha256=sha256))
    await anext(stream)
    await client.revoke_key(made.key.id)
    with pytest.raises(RequestError, match="revoked"):
        async for _ in stream:
            pass
    await connection.close()


async def test_a_key_can_revoke_itself(fleet, client):
    made = await client.create_key("admin")
    assert (await fleet.client(api_key=made.secret).revoke_key(made.key.id)).revoke_time.seconds


async def test_a_worker_whose_key_is_revoked_finishes_its_calls_and_exits(fleet, client):
    made = await client.create_key("worker", tenant="revoking")
    worker = await fleet.worker(api_key=made.secret, queues="default")
    fleet.workers.remove(worker)
    runner = fleet.client(fleet.coordinators[0], api_key=await fleet.key("run", tenant="revoking"))
    run = await start_step(fleet, runner, call("read", label="a", until="worker revoked"))
    await client.revoke_key(made.key.id)
    await worker.says("takes no more calls")
    (fleet.folder / "worker revoked").touch()
    assert results(await runner.wait(run.session_id)) == ["a"]
    assert await worker.exit_status() == 1 and "revoked" in worker.log


async def test_the_workers_key_from_the_settings_is_only_a_workers(fleet):
    assert (await fleet.client(api_key=WORKER_KEY).get_own_key()).roles == ["worker"]


class Counting(Database):
    queries, is_down = 0, False

    async def execute(self, statement, /, **values):
        self.queries += 1
        if self.is_down:
            raise StoreError(OSError("down"))
        return await super().execute(statement, **values)


async def test_a_known_key_costs_no_query_and_wrong_ones_share_theirs(fleet):
    secret, database = await fleet.key("read", tenant="counting"), Counting(fleet.postgres.url)
    wrong = [f"trk_{secrets.token_hex(6)}_{secrets.token_hex(32)}" for _ in range(2000)]
    try:
        await (still := Keyring(database, {})).refresh()
        database.queries = 0
        assert (await still.find(secret)).tenant == "counting" and not await still.find("guess")
        assert database.queries == 0

        async with open_keyring(database, {}) as keyring:
            database.queries = 0
            assert not any(await asyncio.gather(*map(keyring.find, wrong)))
            assert database.queries <= 2

            database.is_down = True
            with pytest.raises(StoreError):  # it may be a new one, so it is not called wrong
                await keyring.find(wrong[0])
            assert await keyring.find(secret)
    finally:
        await database.close()


async def test_a_key_that_is_made_during_a_refresh_can_be_revoked(fleet, client):
    made = []

    class Overtaken(Database):
        async def execute(self, statement, /, **values):
            rows = await super().execute(statement, **values)
            if not made:
                made.append(await client.create_key("read"))
            return rows

    await client.create_key("read")
    keyring = Keyring(database := Overtaken(fleet.postgres.url), {})
    try:
        await keyring.refresh()
        async with asyncio.timeout(30):
            with pytest.raises(RevokedError):
                async with keyring.until_revoked(await keyring.find(made[0].secret)):
                    await keyring.revoke("", made[0].key.id)
                    await asyncio.Future()
    finally:
        await database.close()
