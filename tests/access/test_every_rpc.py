"""Every method in the service's descriptor, with no key, each role, and someone else's key."""

import hashlib
import uuid

import grpc
import pytest
from google.protobuf import message_factory

from tests.rig.fleet import KEY
from toolrail.connection import BROKEN_WRITE
from toolrail.roles import USER_METADATA, Role, may_call
from toolrail.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from toolrail_coordinator.api.server import SERVICE

METHODS = list(SERVICE.methods)
OF_A_SESSION = [each for each in METHODS if "session_id" in each.input_type.fields_by_name]

# By field, what gets a request past the checks that come before its session is looked up.
FIELDS = {
    "StartRun": {"agent": "agent", "input": "Hello."},
    "ExecuteCalls": {
        "calls": '[{"type": "tool_use", "id": "1", "name": "echo", "input": {"value": 1}}]',
        "scope": {"tools": ["*"]},
    },
    "DecideApproval": {"decision": {"call": 1, "approved": True, "by": "me"}},
    "ResolveCall": {"resolution": {"call": 1, "by": "me"}},
    "RecordFeedback": {"feedback": {"call": 1, "by": "me"}},
    "StoreFile": {"sha256": hashlib.sha256().hexdigest()},
}


@pytest.fixture(scope="module", params=[0, 1], ids=["its owner", "another coordinator"])
async def ask(fleet, request):
    async def ask(method, key, user=None, **fields):
        """The status, and the message or all that was sent."""
        sent = message_factory.GetMessageClass(method.input_type)(**fields)
        metadata = [("authorization", f"Bearer {key}")] if key else []
        metadata += [] if user is None else [(USER_METADATA, user)]
        rpc = getattr(stub, method.name)
        call = rpc([sent] if method.client_streaming else sent, metadata=metadata, timeout=30)
        try:
            return "OK", str([e async for e in call] if method.server_streaming else await call)
        except grpc.aio.AioRpcError as error:
            if error.details() == BROKEN_WRITE:
                return await ask(method, key, user, **fields)
            return error.code().name, error.details()

    async with grpc.aio.insecure_channel(fleet.coordinators[request.param].address) as channel:
        stub = CoordinatorServiceStub(channel)
        yield ask


async def test_no_method_answers_without_a_right_key(fleet, ask):
    made = await fleet.key("admin", tenant="walking")
    near_miss = made[:-1] + ("1" if made.endswith("0") else "0")
    for method in METHODS:
        for key in (None, "guess"):
            assert (await ask(method, key))[0] == "UNAUTHENTICATED", method.name
    assert (await ask(METHODS[0], near_miss))[0] == "UNAUTHENTICATED"


@pytest.mark.parametrize("role", Role)
async def test_each_method_refuses_just_the_roles_that_the_table_leaves_out(fleet, ask, role):
    key = await fleet.key(role, tenant="walking")
    for method in METHODS:
        status, said = await ask(method, key)
        assert (status != "PERMISSION_DENIED") == may_call([role], method.name), method.name
        assert status not in ("UNAUTHENTICATED", "INTERNAL"), (method.name, said)


def test_a_worker_reads_no_session_and_a_reader_changes_nothing():
    def allowed(role):
        return {each.name for each in METHODS if may_call([role], each.name)}

    carrying = {"FetchAttempt", "StageOutcome", "FetchFile", "StoreFile"}
    assert allowed("worker") == {"PublishCatalog", "GetOwnKey", *carrying}
    reading = ("Get", "List", "Watch", "Read", "Download", "Export", "ReplaySession")
    assert all(each.startswith(reading) for each in allowed("read"))
    assert not carrying & (allowed("run") | allowed("read") | allowed("approve"))


@pytest.mark.parametrize("other", ["tenant", "user"])
async def test_anothers_session_looks_like_one_that_does_not_exist(
    client, ask, guarded, stranger, other
):
    who = (stranger, None) if other == "tenant" else (KEY, "someone%20else")
    before, missing = await client.events(guarded.session_id), str(uuid.uuid4())
    for method in OF_A_SESSION:
        fields = FIELDS.get(method.name, {})
        status, said = await ask(method, *who, session_id=guarded.session_id, **fields)
        seen = status, said.replace(guarded.session_id, missing)
        assert seen == await ask(method, *who, session_id=missing, **fields), method.name
        is_reached = status == "OK" or "No session has the id" in said
        assert is_reached or "beyond one user" in said, f"add {method.name} to FIELDS"
    assert await client.events(guarded.session_id) == before


async def test_no_list_shows_another_tenants_or_users_session(fleet, ask, guarded, stranger):
    reader, shown = await fleet.key("read"), set()
    for method in (each for each in METHODS if each not in OF_A_SESSION):
        for who in [(stranger, None), (reader, "someone")]:
            assert guarded.session_id not in (await ask(method, *who))[1], method.name
        if guarded.session_id in (await ask(method, reader, "owner"))[1]:
            shown.add(method.name)
    assert shown >= {"ListSessions", "ListFailedCalls", "WatchApprovals"}


@pytest.mark.parametrize("user", ["", "%FF", "%00", "x" * 257])
async def test_a_name_that_no_user_can_have_is_refused_and_never_means_everyone(ask, user):
    method = SERVICE.methods_by_name["ListSessions"]
    assert (await ask(method, KEY, user))[0] == "INVALID_ARGUMENT"
