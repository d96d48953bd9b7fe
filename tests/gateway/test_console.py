"""The console over plain HTTP. tests/browser has what needs a browser."""

import json
import re
import uuid

import grpc
import pytest

from tests.rig.console import MARKUP, gateway, visitor
from tests.rig.fleet import KEY, free_port
from tests.rig.model import call, script
from toolrail.v1.coordinator_pb2 import ForkSessionRequest, StartRunRequest
from toolrail.v1.coordinator_pb2_grpc import CoordinatorServiceStub
from toolrail_gateway.console.routes import PAGES
from toolrail_gateway.console.visits import MAX_FORM_BYTES

TRACES = "http://127.0.0.1:16686/trace/"
PRIVATE = [(verb, path) for verb, path in PAGES if path != "/login"]


@pytest.fixture(scope="module")
async def url(fleet):
    async with gateway(fleet.coordinators[0].address, trace_url=TRACES + "{trace_id}") as url:
        yield url


@pytest.fixture(scope="module")
async def person(url):
    async with visitor(url) as person:
        yield person


@pytest.fixture
async def stranger(url):
    async with visitor(url, key=None) as stranger:
        yield stranger


@pytest.fixture(scope="module")
async def marked(client):
    """A waiting session with markup wherever a user, a model or a tool can put it."""
    calls = [
        call("read", label=MARKUP + "\u202e"),
        call("remember", key=MARKUP, value=MARKUP),
        call("complain", text=MARKUP, times=1),
        call(MARKUP),
    ]
    steps = {"text": MARKUP, "calls": calls}, [call("guarded_write", label=MARKUP)]
    run = await client.run("agent", script(*steps), user=MARKUP)
    yield run
    await client.cancel(run)


def filled(path, session_id, number=1):
    values = {"session": session_id, "number": number, "name": "read", "file": "file_0"}
    return re.sub(r"{(\w+).*?}", lambda found: str(values[found[1]]), path)


async def test_no_page_opens_without_a_login_even_with_a_key_in_our_environment(
    stranger, marked, monkeypatch
):
    monkeypatch.setenv("TOOLRAIL_API_KEY", KEY)
    for key in ("", " ", "wrong", "clé"):
        assert (await stranger.log_in(key)).status == 401
    for verb, path in PRIVATE:
        form = {"csrf": stranger.token}
        response = await stranger.request(verb, filled(path, marked.session_id), data=form)
        assert response.status == 303 and response.headers["Location"].startswith("/login"), path


async def test_a_login_holds_at_copies_that_share_the_secret_until_it_expires(
    fleet, stranger, monkeypatch
):
    cookie = (await stranger.log_in()).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and KEY not in cookie
    address = fleet.coordinators[1].address
    async with gateway(address) as copy, gateway(address, secret="another " * 4) as other:
        stranger.url = other
        await stranger.read("/", status=303)
        stranger.url = copy
        await stranger.read("/")
        with monkeypatch.context() as patched:
            patched.setattr("toolrail_gateway.console.logins.LOGIN_SECONDS", -1)
            await stranger.read("/", status=303)
        await stranger.post("/logout")
        await stranger.read("/", status=303)


async def test_every_form_needs_its_token_and_our_origin(person, stranger, marked, client):
    await stranger.read("/login")
    fields = {"verdict": "approve", "key": KEY}
    for path in [filled(path, marked.session_id, 5) for verb, path in PAGES if verb == "POST"]:
        for token in ("", "é", stranger.token):
            assert (await person.post(path, csrf=token, **fields)).status == 403, path
        for origin in ("null", "http://127.0.0.1:1", f"{person.url}.example.com"):
            assert (await person.post(path, {"Origin": origin}, **fields)).status == 403, path
    assert (await client.get_run(marked.session_id)).status == "waiting"


async def test_a_login_leads_only_to_a_page_of_ours(stranger):
    for target in ("//example.com", "/\\example.com", "/\t/example.com", "https://example.com"):
        assert (await stranger.log_in(next=target)).headers["Location"] == "/"
    assert (await stranger.log_in(next="/tools?page=2")).headers["Location"] == "/tools?page=2"


async def test_only_our_own_host_names_are_answered(stranger):
    for host, status in {"localhost:1": 200, "[::1]": 200, "example.com": 421, "[": 421}.items():
        response = await stranger.request("GET", "/healthz", headers={"Host": host})
        assert response.status == status
        assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]


async def test_markup_stays_text_on_every_page(person, marked):
    session = f"/sessions/{marked.session_id}"
    shown = ["", "/memory", "/steps/2", "/fork?at=1", *(f"/calls/{n}" for n in range(1, 6))]
    for path in ["/", "/approvals", f"/talk?input={MARKUP}", *(session + each for each in shown)]:
        page = await person.read(path)
        assert "&lt;img src=x" in page and "<img src=x" not in page and "\u202e" not in page, path
    assert "<img src=x" not in await person.read("/tools/<img src=x>", status=404)
    download = await person.request("GET", f"{session}/calls/1/result")
    assert await download.text("utf-8") == MARKUP + "\u202e"
    assert download.headers["Content-Disposition"].startswith("attachment")


async def test_what_is_to_be_approved_can_be_neither_disguised_nor_hidden(person, client):
    made = call("guarded_write", label="\u0431\u200b\u200f\ufe0f\U000e0041")
    run = await client.run("agent", script([made]))
    for path in (f"/sessions/{run.session_id}", f"/sessions/{run.session_id}/calls/1"):
        assert "\u0431" + r"\u200b\u200f\ufe0f\U000e0041" in await person.read(path)
    await client.cancel(run)


async def test_a_call_links_only_to_a_tool_that_has_a_page(person, marked):
    pages = [await person.read(f"/sessions/{marked.session_id}/calls/{n}") for n in (1, 4)]
    assert ['href="/tools/' in each for each in pages] == [True, False]


async def test_sessions_are_found_by_id_agent_status_and_user(person, client):
    user = uuid.uuid4().hex
    wanted = (await client.run("brief", "hello", user=user)).session_id
    other = (await client.run("agent", "hello", user=user)).session_id
    page = await person.read(f"/?agent=brief&status=completed&user={user}")
    assert wanted in page and other not in page
    assert "No session matches" in await person.read(f"/?status=failed&user={user}")
    assert "No session matches" in await person.read("/?id=nonsense")
    found = await person.request("GET", f"/?id=+{wanted}")
    assert found.headers["Location"] == f"/sessions/{wanted}"


async def test_a_form_sent_twice_acts_once(person, client):
    async def twice(path, **fields):
        nonce = uuid.uuid4().hex
        sent = [await person.post(path, nonce=nonce, **fields) for _ in range(2)]
        assert [each.status for each in sent] == [303, 303]
        (place,) = {each.headers["Location"] for each in sent}
        return place.removeprefix("/sessions/").removesuffix("#end")

    session = await twice("/talk", agent="agent", input=script([call("guarded_write", label="a")]))
    await client.wait(session)
    await twice(f"/sessions/{session}/calls/1/decision", verdict="approve")
    (approved,) = (await client.wait(session)).calls
    assert (approved.result, approved.proto.approval.by) == ("a", "tester")
    late = await person.post(f"/sessions/{session}/calls/1/decision", verdict="deny")
    assert late.status == 409 and "already decided" in await late.text()
    fork = await twice(f"/sessions/{session}/fork", at=1, call=1, result="b\r\nc")
    assert json.loads((await client.wait(fork)).output) == ["b\nc"]


async def test_a_long_session_is_paged_by_whole_steps(person, client):
    steps = [[call("echo", value=[step, n]) for n in range(45)] for step in range(2)]
    session_id = None
    for _ in range(3):
        session_id = (await client.run("agent", script(*steps), session_id=session_id)).session_id
    session, pages = f"/sessions/{session_id}", []
    link = [session]
    while link:
        pages.insert(0, await person.read(link[0]))
        link = re.findall(r'href="([^"]+)#end">Earlier', pages[0])
    assert len(pages) > 1
    assert re.findall(r'id="step-(\d+)"', "".join(pages)) == [str(n) for n in range(1, 10)]
    assert "".join(pages).count('class="call completed"') == 3 * 2 * 45


async def test_a_large_result_is_paged(person, client):
    run = await client.run("agent", script([call("repeat", text="ab", times=60_000)], text="Done"))
    session = f"/sessions/{run.session_id}"
    assert len(await person.read(session)) < 20_000
    last = await person.read(f"{session}/calls/1?page=3")
    assert "Page 3 of 3" in last and f"<code>{'ab' * 10_000}</code>" in last


async def test_a_mistake_gets_a_page_that_names_it(person, marked):
    session = f"/sessions/{marked.session_id}"
    for path, status, words in [
        ("/nowhere", 404, "no such page"),
        (f"/sessions/{uuid.uuid4()}", 404, "No session has the id"),
        (f"{session}/calls/99", 404, "no call 99"),
        (f"{session}/calls/{2**40}", 404, "numbered from 1"),
        (f"{session}/steps/99", 404, "no request for step 99"),
        (f"{session}?through=-1", 400, "whole number"),
        (f"{session}/memory?at=9999", 400, "numbered 1 to"),
        ("/?status=odd", 400, "must be one of"),
        ("/?before=odd", 400, "page_token"),
    ]:
        assert words in await person.read(path, status)
    refused = await person.post("/talk", nonce="n", agent="agent", input="Keep me", context="[1]")
    assert refused.status == 400 and "Keep me</textarea>" in await refused.text()
    assert "larger than" in await (await person.post("/talk", input="x" * MAX_FORM_BYTES)).text()


async def test_an_outage_is_not_taken_for_a_wrong_key(monkeypatch):
    monkeypatch.setattr("toolrail.connection.FIRST_CONTACT_SECONDS", 0)
    async with gateway(f"127.0.0.1:{free_port()}") as url, visitor(url, key=None) as person:
        response = await person.log_in()
        assert response.status == 503 and "Cannot reach a coordinator" in await response.text()


async def test_feedback_shows_on_the_call_and_in_the_figures(person, client):
    run = await client.run("agent", script([call("from_schema", a=1)]))
    page = f"/sessions/{run.session_id}/calls/1"
    await person.post(f"{page}/feedback", verdict="wrong", expected="echo", note="No sum")
    assert "said tester, who expected <code>echo</code>. No sum" in await person.read(page)
    assert "<dt>Right tool</dt><dd>0%<small>0 of 1<" in await person.read("/tools/from_schema")
    assert "missing-description" in await person.read("/tools/echo")
    assert "/tools/from_schema" in await person.read("/tools?name=FROM")
    assert "<dt>Steps a run</dt>" in await person.read("/agents?window=hour")


async def test_a_what_if_is_shown_beside_the_recording(person, client):
    steps = [call("read", label="a")], [call("read", label=MARKUP)]
    page = f"/sessions/{(await client.run('agent', script(*steps))).session_id}/replay"
    assert "No step differs" in await (await person.post(page)).text()
    schemas = {"read": {"type": "object", "properties": {"label": {"maxLength": 1}}}}
    compared = await (await person.post(page, schemas=json.dumps(schemas), ask="never")).text()
    assert re.findall(r"compared (\w*)", compared)[:2] == ["", "differs"]
    assert "Call 2</a> of step 2" in compared and "<img src=x" not in compared
    refused = await person.post(page, model="none", instructions="Keep me")
    assert 400 <= refused.status < 500 and "Keep me</textarea>" in await refused.text()


async def test_a_traced_run_and_its_fork_link_to_their_traces(fleet, person, client):
    def metadata(trace_id, flags="01"):
        traceparent = f"00-{trace_id}-{'b' * 16}-{flags}"
        return ("authorization", f"Bearer {KEY}"), ("traceparent", traceparent)

    async with grpc.aio.insecure_channel(fleet.coordinators[0].address) as channel:
        stub = CoordinatorServiceStub(channel)
        request = StartRunRequest(agent="agent", input="hello")
        started = await stub.StartRun(request, metadata=metadata("a" * 32))
        await client.wait(started.session_id)
        request = ForkSessionRequest(session_id=started.session_id)
        forked = await stub.ForkSession(request, metadata=metadata("f" * 32))
        for untraced in (metadata("c" * 32, flags="02"), metadata("0" * 32)):
            other = await stub.StartRun(
                StartRunRequest(agent="agent", input="hi"), metadata=untraced
            )
            assert TRACES not in await person.read(f"/sessions/{other.session_id}")
    assert f'href="{TRACES}{"a" * 32}"' in await person.read(f"/sessions/{started.session_id}")
    assert f'href="{TRACES}{"f" * 32}"' in await person.read(f"/sessions/{forked.session_id}")


async def test_a_parent_shows_what_its_sub_agent_waits_for_until_it_is_cancelled(person, client):
    task = call("hand", task=script([call("pay", amount=321)]))
    run = await client.run("boss", script([task]))
    session, child = (f"/sessions/{each.session_id}" for each in (run, *run.pending))
    assert f'action="{child}/calls/1/decision"' in await person.read(session)
    assert f'href="{session}">Parent' in await person.read(child)
    await person.post(f"{session}/cancel", run=run.id)
    page = await person.read(session)
    assert "pill cancelled" in page and "/decision" not in page


async def test_an_imported_transcript_has_a_timeline(person, client):
    made = {"id": "1", "type": "function", "function": call("look", at="it")}
    messages = [
        {"role": "user", "content": "Look."},
        {"role": "assistant", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "1", "content": "A heron"},
    ]
    (session_id,) = await client.import_sessions(json.dumps(messages).encode())
    for page in ("", "/calls/1"):
        assert "A heron" in await person.read(f"/sessions/{session_id}{page}")


async def test_only_a_picture_that_can_hold_no_script_is_served_inline(person, client):
    kinds = {"image/png": "inline", "image/svg+xml": "attachment", "text/html": "attachment"}
    calls = [call("save", hexadecimal="3c", media_type=each, name='é";<b>') for each in kinds]
    run = await client.run("draughtsman", script(calls))
    for number, disposition in enumerate(kinds.values(), 1):
        page = await person.read(f"/sessions/{run.session_id}/calls/{number}")
        assert ('class="picture"' in page) == (disposition == "inline") and "<b>" not in page
        (link,) = re.findall(r'href="([^"]+/files/\w+)"', page)
        shown, saved = [await person.request("GET", link + each) for each in ("?inline=1", "")]
        assert shown.content_disposition.type == disposition
        assert shown.headers["Content-Security-Policy"].startswith("sandbox")
        assert shown.headers["X-Content-Type-Options"] == "nosniff"
        assert saved.content_type == "application/octet-stream"
        assert (saved.content_disposition.filename, await saved.text("utf-8")) == ('é";<b>', "<")


async def test_workers_and_exact_replay_are_shown(person, client, marked):
    (worker, *_) = (each for v in (await client.get_catalog()).versions for each in v.workers)
    assert worker.id in await person.read("/workers")
    assert "The replay is exact" in await person.read(f"/sessions/{marked.session_id}/replay")
