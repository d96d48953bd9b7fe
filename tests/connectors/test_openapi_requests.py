"""What an OpenAPI tool sends."""

import base64
import json
from email import message_from_bytes
from urllib.parse import unquote

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from tests.rig.apis import call_once, load, mock_api, parameter, write_document
from toolrail import Agent, File, OpenAPI, ToolError
from toolrail.testing import AsyncLocalSession, call
from toolrail_worker.connectors.openapi.requests import Writer
from toolrail_worker.connectors.openapi.routes import Routes
from toolrail_worker.connectors.openapi.styles import Style

VALUES = ("blue", ["blue", "black"], {"R": 100, "G": 200})
KEY = "s3cret/key+1"
SCHEMES = {
    "head": {"type": "apiKey", "in": "header", "name": "X-Key"},
    "query": {"type": "apiKey", "in": "query", "name": "key"},
    "cookie": {"type": "apiKey", "in": "cookie", "name": "sid"},
    "bearer": {"type": "http", "scheme": "Bearer"},
    "basic": {"type": "http", "scheme": "basic"},
}


@pytest.fixture
def connect(api, tmp_path):
    def connect(operation, path="/x", method="get", document=None, **options):
        paths = {path: {method: {"operationId": "op"} | operation}}
        file = write_document(tmp_path, paths, **document or {})
        return OpenAPI(file, base_url=f"{api.url}/v1/", **options)

    return connect


@pytest.fixture
def secured(connect, monkeypatch):
    monkeypatch.setenv("THE_ONE", KEY)

    def secured(scheme, **operation):
        document = {"components": {"securitySchemes": SCHEMES}, "security": [{scheme: []}]}
        value = "me:${THE_ONE}" if scheme == "basic" else "${THE_ONE}"
        return connect(operation, document=document, credentials={scheme: value})

    return secured


@pytest.mark.parametrize(
    ("location", "style", "explode", "written"),
    [
        ("path", "simple", False, ["blue", "blue,black", "R,100,G,200"]),
        ("path", "simple", True, ["blue", "blue,black", "R=100,G=200"]),
        ("path", "label", False, [".blue", ".blue,black", ".R,100,G,200"]),
        ("path", "label", True, [".blue", ".blue.black", ".R=100.G=200"]),
        ("path", "matrix", False, [";c=blue", ";c=blue,black", ";c=R,100,G,200"]),
        ("path", "matrix", True, [";c=blue", ";c=blue;c=black", ";R=100;G=200"]),
        ("query", "form", False, ["c=blue", "c=blue,black", "c=R,100,G,200"]),
        ("query", "form", True, ["c=blue", "c=blue&c=black", "R=100&G=200"]),
        ("query", "spaceDelimited", False, ["c=blue", "c=blue%20black", "c=R%20100%20G%20200"]),
        ("query", "pipeDelimited", False, ["c=blue", "c=blue%7Cblack", "c=R%7C100%7CG%7C200"]),
        (
            "query",
            "deepObject",
            True,
            ["c=blue", "c%5B0%5D=blue&c%5B1%5D=black", "c%5BR%5D=100&c%5BG%5D=200"],
        ),
    ],
)
async def test_each_style_is_as_the_spec_says(api, connect, location, style, explode, written):
    path, start = ("/x/{c}", "/v1/x/") if location == "path" else ("/x", "/v1/x?")
    connector = connect(
        {"parameters": [parameter("c", location, style=style, explode=explode)]}, path
    )
    for value in VALUES:
        await call_once(connector, "op", c=value)
    assert [each.target for each in api.received] == [start + each for each in written]


async def test_every_location_gets_its_own_argument_of_a_shared_name(api, tmp_path):
    item = {
        "parameters": [
            parameter("id", "path"),
            parameter("id", "query", schema={"type": "string"}),
        ],
        "put": {
            "parameters": [
                parameter("id", "query", schema={"type": "boolean"}),
                *(parameter("id", "header"), parameter("id", "cookie"), parameter("body", "query")),
                parameter("where[a]", "query", content={"application/json": {}}),
                *(parameter("ctx", "query", allowReserved=True), parameter("unset", "query")),
            ],
            "requestBody": {"content": {"application/xml": {}, "application/problem+json": {}}},
            "responses": {"200": {"content": {"application/xml": {}, "application/json": {}}}},
        },
    }
    made, _ = await call_once(
        OpenAPI(write_document(tmp_path, {"/a b/{id}.json": item}), api.url),
        "put_a_b_id_json",
        id_path="é ?#",
        id_query=True,
        id_header=[1, 2.0],
        id_cookie="a; b=c",
        body_query="a&b=c",
        where_a={"n": 1},
        ctx="a/b&c",
        unset=None,
        body={"big": 2**70},
    )
    (sent,) = api.received
    assert (made.result, sent.method) == ('{"ok":true}', "PUT")
    assert sent.target == (
        "/a%20b/%C3%A9%20%3F%23.json"
        "?id=true&body=a%26b%3Dc&where%5Ba%5D=%7B%22n%22%3A1%7D&ctx=a/b%26c"
    )
    assert [sent.headers[each] for each in ("id", "Cookie", "Content-Type", "Accept")] == [
        *("1,2", "id=a%3B%20b%3Dc", "application/problem+json", "application/json")
    ]
    assert json.loads(sent.body) == {"big": 2**70}


async def test_a_form_follows_its_encoding(api, connect):
    form = {"encoding": {"m": {"style": "deepObject"}, "l": {"explode": False}}}
    body = {"content": {"application/x-www-form-urlencoded": form}}
    fields = {"a": "x&y", "t": [1, 2], "l": [1, 2], "m": {"k": "v"}, "o": {"k": 1}, "n": None}
    await call_once(connect({"requestBody": body}, method="post"), "op", body=fields)
    assert api.received[0].body == b"a=x%26y&t=1&t=2&l=1,2&m%5Bk%5D=v&o=%7B%22k%22%3A1%7D"


async def test_a_file_that_one_call_gave_is_uploaded_whole_or_as_a_part(api, tmp_path):
    parts = {"properties": {"scan": {"type": "string", "format": "binary"}}}
    paths = {
        "/f": {
            "get": {},
            "put": {"requestBody": {"content": {"image/*": {}}}},
            "post": {
                "requestBody": {"content": {"multipart/form-data": {"schema": {"allOf": [parts]}}}}
            },
        }
    }
    file = File(b"\x00\xff", "image/png", 'a"b.png')
    disposition = {"Content-Disposition": 'attachment; filename="a\\"b.png"'}
    api.answers = [web.Response(body=file.data, content_type="image/png", headers=disposition)]
    agent = Agent(name="a", tools=[OpenAPI(write_document(tmp_path, paths), api.url)])
    async with AsyncLocalSession(agent) as session:
        uploads = [call("put_f", body=file.id), call("post_f", body={"scan": file.id, "n": 1})]
        await session.run("Go.", [call("get_f"), *uploads, "Done."])
        assert session.download(file.id) == file
    _, whole, form = api.received
    assert (whole.body, whole.headers["Content-Type"]) == (file.data, "image/png")
    head = f"Content-Type: {form.headers['Content-Type']}\r\n\r\n".encode()
    sent = message_from_bytes(head + form.body).get_payload()
    assert [(each.get_filename(), each.get_payload(decode=True)) for each in sent] == [
        *((file.name, file.data), (None, b"1"))
    ]


@pytest.mark.parametrize("allow_slashes", [False, True])
async def test_a_path_argument_stays_in_its_segment(api, tmp_path, allow_slashes):
    paths = {"/u/{id}": {"get": {"operationId": "op"}}, "/u/logout": {"get": {}}}
    connector = OpenAPI(write_document(tmp_path, paths), api.url, allow_slashes=allow_slashes)
    for value in (
        "",
        ".",
        "..",
        "../a",
        "a/..",
        "%2e%2E",
        "%252e%252e%252fa",
        "..\\a",
        "..;",
        "logout",
    ):
        made, _ = await call_once(connector, "op", id=value)
        assert made.error == "invalid_arguments", value
    for value in ("a/b", "a%2Fb", "//127.0.0.1:1", "..a", "@b"):
        await call_once(connector, "op", id=value)
    slashed = ["/u/a%2Fb", "/u/a%252Fb", "/u/%2F%2F127.0.0.1%3A1"] * allow_slashes
    assert [each.target for each in api.received] == [*slashed, "/u/..a", "/u/%40b"]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"./\\%?#;@: a", "%2e", "%2F", "\n"])).map("".join))
def test_any_value_that_a_path_takes_reads_back_as_one_segment(value):
    operation = type("Operation", (), {"path": "/a/{id}/b", "method": "GET"})
    try:
        path = Writer(None, Routes([]), False)._path(
            operation, {"id": Style("id", "simple", False).text(value)}
        )
    except ToolError:
        assert not value or {".", "/", "\\"} & {*unquote(unquote(value))}
    else:
        assert unquote(path).split("/") == ["", "a", value, "b"]
        assert value not in (".", "..") and not {"?", "#"} & {*path}


async def test_an_argument_cannot_add_a_header_or_take_a_credentials_place(api, secured):
    names = ("X-Note", "Host", "x-key", "Authorization")
    connector = secured(
        "query",
        parameters=[*(parameter(each, "header") for each in names), parameter("q", "query")],
    )
    assert [*load(connector).tools["op"].parameters["properties"]] == ["X-Note", "q"]
    for arguments in ({"X-Note": "a\r\nEvil: 1"}, {"X-Note": ["a,b", "c"]}, {"q": {"KEY": "mine"}}):
        made, _ = await call_once(connector, "op", **arguments)
        assert made.error == "invalid_arguments"
    assert not api.received


@pytest.mark.parametrize(
    ("scheme", "place", "value"),
    [
        ("head", "X-Key", KEY),
        ("query", None, "/v1/x?key=s3cret%2Fkey%2B1"),
        ("cookie", "Cookie", f"sid={KEY}"),
        ("bearer", "Authorization", f"Bearer {KEY}"),
        ("basic", "Authorization", f"Basic {base64.b64encode(f'me:{KEY}'.encode()).decode()}"),
    ],
)
async def test_a_credential_reaches_the_api_and_nothing_else(api, secured, scheme, place, value):
    echo = json.dumps({"got": [value], KEY: 1}).replace("/", "\\/")
    api.answers = [
        web.Response(text=echo, content_type="application/json"),
        web.Response(text=echo, status=401, reason=KEY),
        web.Response(body=value.encode(), content_type="application/pdf"),
    ]
    made = [await call_once(secured(scheme), "op") for _ in range(3)]
    assert (api.received[0].headers[place] if place else api.received[0].target) == value
    assert [each.error for each, _ in made] == [None, "http_401", "invalid_output"]
    assert "[secret:credential]" in made[0][0].result
    logged = "".join(str(session.events) + str(session.requests) for _, session in made)
    assert "s3cret" not in logged and value[-8:] not in logged


async def test_a_missing_credential_is_named_and_nothing_is_sent(api, secured, monkeypatch, caplog):
    monkeypatch.delenv("THE_ONE")
    made, _ = await call_once(secured("bearer"), "op")
    assert (made.error, api.received) == ("unavailable", [])
    assert "has no variable THE_ONE" in caplog.text


async def test_an_operation_that_needs_no_credential_gets_none(api, secured):
    await call_once(secured("bearer", security=[]), "op")
    assert "Authorization" not in api.received[0].headers


async def test_a_redirect_stays_on_the_origin_and_carries_no_credential(api, secured):
    def to(location):
        return web.Response(status=307, headers={"Location": location, "Set-Cookie": "a=b"})

    async with mock_api() as other:
        api.answers = [to("/moved"), to(other.url), to(f"/again?k={KEY}")]
        assert (await call_once(secured("head"), "op"))[0].error == "http_307"
        assert (await call_once(secured("head"), "op"))[0].error == "http_307"
        assert not other.received
    assert [(e.target, e.headers.get("X-Key"), e.headers.get("Cookie")) for e in api.received] == [
        *(("/v1/x", KEY, None), ("/moved", None, None), ("/v1/x", KEY, None))
    ]


@pytest.mark.parametrize(
    ("a", "b", "is_sent"),
    [("1", "all", False), ("admin", "2", False), ("1", "2.pdf", False), ("all", "admin", True)],
)
async def test_an_argument_cannot_spell_another_template(api, tmp_path, a, b, is_sent):
    others = ("/u/{a}/all", "/u/admin/{b}", "/u/{a}/{b}.pdf", "/{c}/all/admin")
    paths = {each: {"delete": {}} for each in others}
    paths |= {"/u/{a}/{b}": {"delete": {"operationId": "op"}}, "/u/all/admin": {"get": {}}}
    connector = OpenAPI(write_document(tmp_path, paths), api.url, include=["op"])
    made, _ = await call_once(connector, "op", a=a, b=b)
    assert (made.error, len(api.received)) == ((None, 1) if is_sent else ("invalid_arguments", 0))


def test_references_hide_no_file_and_nothing_read_only_and_a_lost_header_is_named(connect):
    def to(name):
        return {"$ref": f"#/components/schemas/{name}"}

    parts = {"one": to("Blob"), "many": {"items": to("Blob")}, "id": {"allOf": [to("Id")]}}
    schemas = {
        "Blob": {"type": "string", "format": "binary"},
        "Id": {"readOnly": True},
        "Upload": {"properties": parts, "required": ["id"]},
    }
    form = {"schema": {"allOf": [to("Upload"), {"properties": {"note": {}}}]}}
    operation = {
        "requestBody": {"content": {"multipart/form-data": form}},
        "parameters": [parameter("Authorization", "header")],
    }
    app = load(connect(operation, method="post", document={"components": {"schemas": schemas}}))
    upload = json.loads(app.tools["op"].spec.parameters)["properties"]["body"]["allOf"][0]
    file = TypeAdapter(File).json_schema()
    assert upload == {"properties": {"one": file, "many": {"items": file}}, "required": []}
    assert "without the header Authorization" in next(iter(app.mounts[0].notes))
