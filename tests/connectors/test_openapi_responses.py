"""What becomes of an API's answers, and which are retried."""

import gzip
import json

import pytest
from aiohttp import web

from tests.rig.apis import call_once, hang_up, write_document
from tests.rig.fleet import free_port
from toolrail import OpenAPI
from toolrail_worker.connectors.openapi.responses import MAX_TEXT_BYTES

PATHS = {"/x": {method: {"operationId": method} for method in ("get", "post", "put", "delete")}}


@pytest.fixture
def connector(api, tmp_path):
    return OpenAPI(
        write_document(tmp_path, PATHS), api.url, options={"delete": {"idempotent": True}}
    )


def failure(made):
    return made.error, made.proto.failure.retryable


@pytest.mark.parametrize(
    ("method", "status", "requests", "ending"),
    [
        ("get", 429, 3, ("http_429", True)),
        ("get", 503, 3, ("http_503", True)),
        ("get", 404, 1, ("http_404", False)),
        ("delete", 502, 3, ("http_502", True)),
        ("post", 429, 1, ("http_429", True)),
        ("post", 500, 1, ("http_500", False)),
        ("put", 504, 1, ("outcome_unknown", False)),
        ("post", 307, 1, ("http_307", False)),
        ("get", None, 3, ("crashed", False)),
        ("put", None, 1, ("outcome_unknown", False)),
    ],
)
async def test_a_failure_is_retried_only_if_safe(api, connector, method, status, requests, ending):
    headers = {"Location": "/elsewhere"}
    api.answers = [
        web.Response(status=status, text="Not now", headers=headers) if status else hang_up
        for _ in range(4)
    ]
    made, _ = await call_once(connector, method)
    assert (failure(made), len(api.received)) == (ending, requests)
    assert ("Not now" in made.message) == made.error.startswith("http_")


async def test_a_write_that_could_not_be_sent_is_not_in_doubt(tmp_path):
    connector = OpenAPI(write_document(tmp_path, PATHS), f"http://127.0.0.1:{free_port()}")
    assert failure((await call_once(connector, "post"))[0]) == ("unavailable", True)


@pytest.mark.parametrize("after", ["120", "Fri, 01 Jan 2100 00:00:00 GMT"])
async def test_a_wait_past_the_timeout_is_left_to_the_model(api, connector, after):
    api.answers = [web.Response(status=429, headers={"Retry-After": after})]
    made, _ = await call_once(connector, "get")
    assert (failure(made), len(api.received)) == (("http_429", True), 1)
    assert "Try again in " in made.message


@pytest.mark.parametrize(
    ("body", "media_type", "result"),
    [
        (b'{"n": 12345678901234567890123, "x": 0.1}', "application/json", None),
        (b"[0.12345678901234567890123]", "application/json", "[0.12345678901234567890123]"),
        (b"[1e999]", "application/json", "[1e999]"),
        (b"not json", "application/json", "not json"),
        (b"caf\xe9", "text/plain; charset=latin-1", "café"),
        (b"", "application/json", '{"status":200}'),
    ],
)
async def test_a_body_comes_back_unchanged(api, connector, body, media_type, result):
    api.answers = [web.Response(body=body, headers={"Content-Type": media_type})]
    made, _ = await call_once(connector, "get")
    assert made.result == (result or body.decode().replace(" ", ""))


async def test_a_see_other_is_a_writes_success(api, connector):
    api.answers = [web.Response(status=303, headers={"Location": "/x/7"})]
    made, _ = await call_once(connector, "post")
    assert (json.loads(made.result), len(api.received)) == ({"status": 303, "location": "/x/7"}, 1)


async def test_the_limit_counts_bytes_after_decompression(api, connector):
    headers = {"Content-Encoding": "gzip", "Content-Type": "text/plain"}
    api.answers = [
        web.Response(body=gzip.compress(b"a" * (MAX_TEXT_BYTES + 1), 1), headers=headers)
    ]
    made, _ = await call_once(connector, "get")
    assert (made.error, "8 MiB" in made.message) == ("invalid_output", True)
