"""Every route in the gateway's router, with no key, the wrong role, and another tenant's key."""

import asyncio
import re
import uuid

import aiohttp
import pytest
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount

from tests.rig.console import SECRET, gateway, visitor
from tests.rig.model import script
from toolrail.connection import Channels
from toolrail_gateway.console.logins import Cookies, Login
from toolrail_gateway.gateway import routes
from toolrail_gateway.mcp.http import McpEndpoint
from toolrail_gateway.settings import Settings

OPEN_TO_ALL = {
    ("GET", "/healthz"),
    ("GET", "/login"),
    ("POST", "/login"),
    ("GET", "/mcp"),  # it only says that there is no stream
    ("GET", "/static"),
}
FORM = {"csrf": "token", "nonce": "1", "agent": "agent", "input": "Hello.", "at": "0"}
CHAT = {"model": "agent", "messages": [{"role": "user", "content": "Hello."}]}


def walk(found, prefix=""):
    for route in found:
        if isinstance(route, Mount) and route.routes:
            yield from walk(route.routes, prefix + route.path)
        else:
            verbs = getattr(route, "methods", None) or {"GET"}
            yield from ((verb, prefix + route.path) for verb in sorted(verbs - {"HEAD"}))


def guarded_routes():
    channels = Channels("127.0.0.1:1")
    found = set(walk(routes(Settings(), channels, McpEndpoint(channels), asyncio.Event())))
    assert found > OPEN_TO_ALL
    return sorted(found - OPEN_TO_ALL)


ROUTES = guarded_routes()


@pytest.fixture(scope="module")
async def url(fleet):
    async with gateway(fleet.coordinators[0].address) as url:
        yield url


@pytest.fixture(scope="module")
async def ask(url):
    async def ask(verb, path, key, session=None):
        """With the key as a bearer, and in a login that claims every role."""
        session = session or str(uuid.uuid4())
        for pattern, value in [("{session.*?}", session), ("{name}", "agent"), ("{.*?}", "1")]:
            path = re.sub(pattern, value, path)
        headers = {"authorization": f"Bearer {key}", "cookie": cookie(key)} if key else {}
        form = FORM | {"session": session, "verdict": "right" if "feedback" in path else "approve"}
        body = {"json": CHAT} if path.startswith(("/v1", "/mcp")) else {"data": form}
        options = {"headers": headers, "allow_redirects": False} | (body if verb == "POST" else {})
        async with http.request(verb, url + path, **options) as response:
            return response.status, response.headers.get("location") or await response.text()

    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as http:
        yield ask


def cookie(key):
    request, response = Request({"type": "http", "scheme": "http", "headers": []}), Response()
    Cookies(SECRET).write(request, response, Login(key, "tester", "token"))
    return response.headers["set-cookie"].partition(";")[0]


@pytest.mark.parametrize("key", [None, "guess"])
async def test_no_route_answers_without_a_right_key(ask, key):
    for route in ROUTES:
        status, said = await ask(*route, key)
        assert status == 401 or (status == 303 and said.startswith("/login")), route


async def test_every_route_refuses_a_workers_key(fleet, ask, guarded):
    key = await fleet.key("worker")
    for route in (each for each in ROUTES if each != ("POST", "/logout")):
        status, said = await ask(*route, key, guarded.session_id)
        assert (status, "role" in said) == (403, True), (route, said)


async def test_a_readers_key_can_post_nothing(fleet, ask, guarded):
    key = await fleet.key("read")
    for verb, path in ROUTES:
        if verb == "POST" and path not in ("/logout", "/mcp"):
            assert (await ask(verb, path, key, guarded.session_id))[0] == 403, path


async def test_another_tenants_session_looks_like_one_that_does_not_exist(
    client, ask, guarded, stranger
):
    before, missing = await client.events(guarded.session_id), str(uuid.uuid4())
    for verb, path in ROUTES:
        if path == "/v1/chat/completions":  # it names no session, and would start one
            continue
        status, said = await ask(verb, path, stranger, guarded.session_id)
        assert "private words" not in said
        if "{session" in path:
            assert status == 404, (path, said)
            seen = status, said.replace(guarded.session_id, missing)
            assert seen == await ask(verb, path, stranger, missing), path
        elif verb == "GET":
            assert guarded.session_id not in said, path
    assert await client.events(guarded.session_id) == before


@pytest.mark.parametrize(
    ("role", "home", "offered"),
    [
        ("read", "/", {"/export", "/replay"}),
        ("approve", "/approvals", {'value="approve"'}),
        ("run", "/talk", {"/cancel", "/fork", 'action="/talk"'}),
    ],
)
async def test_the_console_offers_only_what_a_role_may_do(fleet, url, guarded, role, home, offered):
    everything = {"/export", "/replay", 'value="approve"', "/cancel", "/fork", 'action="/talk"'}
    async with visitor(url, None) as person:
        await person.log_in(await fleet.key(role))
        assert (await person.request("GET", "/")).headers.get("location", "/") == home
        page = await person.read(f"/sessions/{guarded.session_id}")
        assert {each for each in everything if each in page} == offered
        for link in set(re.findall(r'<a [^>]*href="(/[^"#]+)', page)):
            link = link.replace("&amp;", "&")
            assert (await person.request("GET", link)).status in (200, 303), link


async def test_a_workers_key_cannot_log_in(fleet, url):
    async with visitor(url, None) as person:
        response = await person.log_in(await fleet.key("worker"))
        assert (response.status, "a worker" in await response.text()) == (403, True)


async def test_revoking_a_key_ends_the_gateways_streams(fleet, client, url, guarded):
    made = await client.create_key("run")
    headers = {"authorization": f"Bearer {made.secret}", "cookie": cookie(made.secret)}
    asked = [{"role": "user", "content": script(text="Late.", until="after revoking")}]
    async with aiohttp.ClientSession(url, headers=headers) as http:
        live = await http.get(f"/sessions/{guarded.session_id}/live")
        chat = await http.post(
            "/v1/chat/completions", json=CHAT | {"messages": asked, "stream": True}
        )
        assert (live.status, chat.status) == (200, 200)
        await client.revoke_key(made.key.id)
        async with asyncio.timeout(20):
            await live.read()
            assert "invalid_api_key" in await chat.text()
    fleet.model.gates["after revoking"].set()
