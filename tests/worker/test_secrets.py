"""A planted secret is looked for everywhere. A `Plain` twin proves that it would be found."""

import json
from pathlib import Path

import pytest

from tests.rig.console import gateway, visitor
from tests.rig.dumps import dump
from tests.rig.fleet import KEY, open_fleet, until
from tests.rig.leaky import spelled
from tests.rig.model import call, script
from tests.rig.observing import run_step
from tests.rig.otlp import otlp_receiver
from toolrail import Plain
from toolrail.mailbox import Mailbox

pytestmark = pytest.mark.slow

APP = Path(__file__).parents[1] / "rig" / "leaky.py"
SECRET, CONTROL = 'sk-7Qx91"plantedé+Zk42', 'sk-3Vb58"controlé+Hm77'
GRANTED, HEADER, LOGIN = "granted-5c1f09e2", "collector-key-77aa", "gateway-secret-41d0"
WAYS = ["print", "raise", "refuse", "return", "recall", "file"]


@pytest.fixture(scope="module")
async def leaky(tmp_path_factory):
    async with otlp_receiver() as receiver, open_fleet(tmp_path_factory.mktemp("leaky")) as fleet:
        await fleet.start(
            app=APP,
            log_level="debug",
            gateway_secret=LOGIN,
            GRANTED=GRANTED,
            OTEL_EXPORTER_OTLP_ENDPOINT=receiver.http_url,
            OTEL_EXPORTER_OTLP_HEADERS=f"x-key={HEADER}",
            OTEL_BSP_SCHEDULE_DELAY=20,
            OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true",
        )
        yield fleet, fleet.client(), receiver


async def places(fleet, client, receiver, run):
    """By its name, all that each place holds."""
    session_id = run.session_id
    path = f"/sessions/{session_id}"
    pages = [path, f"{path}/memory", "/approvals", f"{path}/steps/{len(run.calls)}"]
    pages += [f"{path}/calls/{each.number}" for each in run.calls]
    async with gateway(fleet.coordinators[0].address) as url, visitor(url) as person:
        console = "".join([await person.read(each) for each in pages])
    return {
        "prompts": b"".join(fleet.model.requests[session_id]),
        "spans": b"".join(each.proto.SerializeToString() for each in receiver.spans),
        "logs": b"".join(each.read_bytes() for each in fleet.folder.rglob("*.log")),
        "export": await client.export_session(session_id),
        "transcript": await client.export_session(session_id, format="openai"),
        "files": b"".join([(await client.download(session_id, e.id)).data for e in run.files]),
        "console": console.encode(),
        "dump": await dump(fleet),
    }


def holding(found, token):
    """The places with either end of the token, which no escaping alters, or with its base64."""
    traces = [token[:8], token[-4:] + " ", token[9:16], spelled(token).split()[-1][8:24]]
    return {name for name, data in found.items() if any(e.encode() in data for e in traces)}


async def test_a_planted_secret_is_found_nowhere_and_its_plain_twin_everywhere(leaky):
    fleet, client, receiver = leaky
    steps = [[call(lane, how=how)] for lane in ("shared", "isolated") for how in WAYS]
    steps += [[call("isolated", how="die")], [call("checked", how="return")]]
    found = {}
    for count, (token, given) in enumerate([(SECRET, SECRET), (CONTROL, Plain(CONTROL))], 1):
        tier = "gold" if given is SECRET else Plain("gold")
        context = {"auth": {"token": given}, "tier": tier, "retries": 3}
        run = await client.run("agent", script(*steps), context=context)
        assert run.status == "waiting"
        await until(
            lambda n=count: sum(e.proto.name.startswith("own") for e in receiver.spans) == 2 * n
        )
        await until(lambda n=count: fleet.workers[0].log.count("last words") == n)
        found[token] = await places(fleet, client, receiver, run)
        returned, recalled = (each.result for each in run.calls[3:5])
        shown = "[secret:tier]" if given is SECRET else "gold"
        assert json.loads(returned).items() >= {"tier": shown, "retries": 3}.items()
        assert recalled == "true"

    assert holding(found[SECRET], SECRET) == holding(found[CONTROL], SECRET) == set()
    assert holding(found[CONTROL], CONTROL) == set(found[CONTROL])
    assert all(b"[secret:auth]" in data for data in found[SECRET].values())
    assert {each["x-key"] for each in receiver.headers} == {HEADER}


async def test_a_hook_gets_its_checkpoint_and_is_scrubbed_after_the_context_is_replaced(leaky):
    _, client, _ = leaky
    run = await client.start("agent", script([call("linger")]), context={"token": SECRET})
    async for event in client.watch(run.session_id):
        if event.HasField("call_progress"):
            break
    await client.start("agent", "More.", session_id=run.session_id, context={"token": "renewed"})
    await client.cancel(run)
    ended = next(e for e in await client.events(run.session_id) if e.HasField("hook_ended"))
    assert ended.hook_ended.outcome.cause == f"{len(SECRET)} [secret:token] [secret:token]"


async def test_a_secret_field_is_found_nowhere(leaky):
    fleet, client, receiver = leaky
    run = await client.run("agent", script([call("grant")], [call("ready")]))
    hidden = "**********"
    assert [json.loads(each.result) for each in run.calls] == [
        {"key": hidden, "login": {"password": hidden}, "note": "Use [secret:field]."},
        {"keys": [hidden]},
    ]
    await until(lambda: any(each.proto.name == "execute_tool ready" for each in receiver.spans))
    found = await places(fleet, client, receiver, run)
    assert [name for name, data in found.items() if GRANTED.encode() in data] == []


async def test_no_credential_of_ours_is_in_a_tools_environment_or_its_workers(leaky):
    fleet, client, _ = leaky
    (made,) = (await run_step(client, call("environments"))).calls
    workers = Path(f"/proc/{fleet.workers[0].pid}/environ").read_text()
    for environment in [*json.loads(made.result), workers]:
        assert "JOURNAL" in environment
        for credential in (KEY, HEADER, LOGIN, fleet.postgres.url, fleet.redis.url):
            assert credential not in environment


async def test_a_redis_that_saves_to_disk_is_warned_of(leaky, caplog):
    fleet, _, _ = leaky
    mailbox = Mailbox(fleet.redis.url, "test")
    for saves in ("3600 1", ""):
        caplog.clear()
        await fleet.redis_command("CONFIG", "SET", "save", saves)
        await mailbox.warn_if_saved()
        assert ("Redis saves to disk" in caplog.text) == bool(saves)
    await mailbox.close()
