"""TLS to and from each real server, on loopback, with certificates that are made here."""

import os
import shutil
import socket
import ssl
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from celery import Celery
from kombu.exceptions import OperationalError
from typer.main import get_command
from typer.testing import CliRunner

from tests.rig.certificates import Authority
from tests.rig.fleet import KEY, free_port, open_fleet
from tests.rig.model import call, scripted_model
from tests.rig.observing import refusal, results, run_step
from toolrail import AsyncClient, Tls, connection
from toolrail.errors import SetupError
from toolrail.mailbox import Mailbox
from toolrail.tls import ServerTls, is_loopback, server_tls
from toolrail_cli.main import app
from toolrail_coordinator.api.reading import ReadingService
from toolrail_coordinator.api.server import serve
from toolrail_coordinator.model.client import ModelClient
from toolrail_coordinator.settings import ModelSettings, given_keys
from toolrail_coordinator.store import schema
from toolrail_coordinator.store.database import Database
from toolrail_coordinator.store.keys import Keyring
from toolrail_worker.intake import broker_settings

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("theirs"))


@pytest.fixture(scope="module")
async def servers(tmp_path_factory, ours):
    """Postgres, Redis and a model, whose ports take only TLS."""
    cert, key = ours.issue()
    pg_port, redis_port = free_port(), free_port()
    async with (
        open_fleet(folder := tmp_path_factory.mktemp("tls")) as fleet,
        scripted_model(tls=ServerTls(cert, key).context()) as model,
    ):
        fleet.stop_postgres()
        fleet.stop_redis()
        cluster = folder / "postgres/cluster"
        for source, name in [(cert, "server.crt"), (key, "server.key")]:
            shutil.copy(source, cluster / name).chmod(0o600)
            os.chown(cluster / name, cluster.stat().st_uid, -1)
        (cluster / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 trust\n")
        fleet.start_postgres("--listen_addresses=127.0.0.1", f"--port={pg_port}", "--ssl=on")
        fleet.start_redis(
            *("--bind", "127.0.0.1", "--tls-port", str(redis_port), "--tls-auth-clients", "no"),
            *("--tls-cert-file", str(cert), "--tls-key-file", str(key)),
        )
        yield SimpleNamespace(
            fleet=fleet,
            postgres=f"{fleet.postgres.url.partition('@')[0]}@127.0.0.1:{pg_port}/postgres",
            redis=f"rediss://127.0.0.1:{redis_port}",
            model=model.url,
        )


async def test_a_run_goes_through_with_tls_on_every_connection(servers, ours):
    fleet, (cert, key), port = servers.fleet, ours.issue(), free_port()
    own_cert, own_key = ours.issue("client.test")
    settings = {
        "database_url": f"{servers.postgres}?sslmode=verify-full&sslrootcert={ours.ca}",
        "redis_url": f"{servers.redis}?ssl_ca_certs={ours.ca}&ssl_cert_reqs=CERT_REQUIRED",
        "model_url": servers.model,
        "model_ca": ours.ca,
        "tls_cert": cert,
        "tls_key": key,
        "tls_client_ca": ours.ca,
        "tls_ca": ours.ca,
        "tls_client_cert": own_cert,
        "tls_client_key": own_key,
    }
    await fleet.start(workers=0, **settings)
    gateway = fleet.spawn(["gateway", "--port", port], **settings)
    await fleet.worker(queues="default", api_key=KEY, **settings)  # as workers had before roles
    client = fleet.client(tls=Tls(ours.ca, own_cert, own_key))
    assert results(await run_step(client, call("write", label="a"))) == ["a"]

    await gateway.says("is listening")
    anonymous, known = (ssl.create_default_context(cafile=ours.ca) for _ in range(2))
    known.load_cert_chain(own_cert, own_key)
    async with aiohttp.ClientSession(headers={"authorization": f"Bearer {KEY}"}) as http:
        async with http.get(f"https://127.0.0.1:{port}/v1/models/agent", ssl=known) as response:
            assert (await response.json())["id"] == "agent"
        async with http.get(f"https://127.0.0.1:{port}/login", ssl=known) as response:
            assert "Secure" in response.headers["set-cookie"]
        for scheme in ("http", "https"):
            with pytest.raises(aiohttp.ClientError):
                await http.get(f"{scheme}://127.0.0.1:{port}/healthz", ssl=anonymous)


@asynccontextmanager
async def coordinator(tls):
    """Just its gRPC server, which needs no database to say whose a given key is."""
    database = Database("postgresql://unused")
    keyring = Keyring(database, given_keys(KEY))
    async with serve(ReadingService(database), keyring, "127.0.0.1:0", tls) as server:
        yield f"127.0.0.1:{server.port}"


async def own_key(address, tls):
    async with AsyncClient(address, api_key=KEY, tls=tls) as client:
        return await client.get_own_key()


async def test_each_mistake_with_a_coordinators_tls_is_named(ours, theirs, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_CONTACT_SECONDS", 0)
    plain, named = ServerTls(*ours.issue()), ServerTls(*ours.issue("coordinator.test"))
    mutual = ServerTls(*ours.issue(), ours.ca)
    for served, scheme, tls, cause in [
        (plain, "", Tls(theirs.ca), "not from an authority that we trust"),
        (plain, "tls://", None, "not from an authority that we trust"),
        (plain, "", None, "put tls:// before the address"),
        (None, "", Tls(ours.ca), "does not use TLS"),
        (named, "", Tls(ours.ca), "for another name"),
        (ServerTls(*ours.issue(days=-1)), "", Tls(ours.ca), "has expired"),
        (mutual, "", Tls(ours.ca), "TOOLRAIL_TLS_CLIENT_CERT"),
        (mutual, "", Tls(ours.ca, *theirs.issue()), "TOOLRAIL_TLS_CLIENT_CERT"),
    ]:
        async with coordinator(served) as address:
            error = await refusal(own_key(scheme + address, tls))
            assert cause in error.message, error.__cause__
    async with coordinator(named) as address:
        assert await own_key(address, Tls(ours.ca, server_name="coordinator.test"))


def test_files_that_cannot_be_used_are_named(ours, tmp_path):
    (cert, key), (_, other_key) = ours.issue(), ours.issue()
    for make, cause in [
        (lambda: Tls(tmp_path / "none"), "no such file.*TOOLRAIL_TLS_CA"),
        (lambda: Tls(key), "as a CA"),
        (lambda: Tls(cert=cert), "TOOLRAIL_TLS_CLIENT_KEY"),
        (lambda: ServerTls(cert, other_key), "mismatch"),
        (lambda: server_tls("127.0.0.1", None, None, ours.ca, True), "TOOLRAIL_TLS_CERT"),
    ]:
        with pytest.raises(SetupError, match=cause):
            make()


@pytest.mark.parametrize(
    "query",
    [
        "",
        "sslmode=require",
        "sslmode=no-verify",
        "ssl=require",
        "ssl=true",
        "sslmode=verify-full",
        "sslrootcert=system",
        "sslmode=require&channel_binding=require",
        "sslmode=verify-ca&sslrootcert={ca}&connect_timeout=10&gssencmode=disable&sslsni=1",
    ],
)
async def test_postgres_takes_urls_as_they_are_pasted(servers, ours, query, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(ours.ca))
    assert not await schema.migrate(f"{servers.postgres}?{query.format(ca=ours.ca)}")


@pytest.mark.parametrize(
    ("host", "query", "cause"),
    [
        ("127.0.0.1", "sslmode=verify-full&sslrootcert={theirs}", "sslrootcert=FILE"),
        ("127.0.0.1", "sslmode=require&sslrootcert={theirs}", "sslrootcert=FILE"),
        ("127.0.0.1", "sslmode=require&channel_binding=require", "sslrootcert=FILE"),
        ("127.0.0.1", "ssl=true", "sslrootcert=FILE"),
        ("localhost", "sslmode=verify-full&sslrootcert={ours}", "mismatch"),
        ("127.0.0.1", "sslmode=disable", "no encryption"),
        ("127.0.0.1", "sslmode=verify-ca", "needs a CA"),
        ("127.0.0.1", "sslmode=on", "must be one of"),
        ("127.0.0.1", "sslrootcert=/no/such/file", "Cannot read /no/such/file"),
    ],
)
async def test_postgres_is_checked_as_the_url_asks(
    servers, ours, theirs, host, query, cause, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(theirs.ca))
    url = servers.postgres.replace("127.0.0.1", host)
    with pytest.raises(SetupError, match=cause):
        await schema.migrate(f"{url}?{query.format(ours=ours.ca, theirs=theirs.ca)}")


@pytest.mark.parametrize(
    ("host", "query", "cause"),
    [
        ("127.0.0.1", "", "certificate verify failed"),
        ("127.0.0.1", "?ssl_ca_certs={theirs}", "certificate verify failed"),
        ("localhost", "?ssl_ca_certs={ours}", "mismatch"),
    ],
)
async def test_redis_is_verified_by_our_mailbox_and_by_celery(
    servers, ours, theirs, host, query, cause
):
    url = servers.redis.replace("127.0.0.1", host) + query.format(ours=ours.ca, theirs=theirs.ca)
    with pytest.raises(SetupError, match=f"{cause}.*ssl_ca_certs=FILE"):
        await Mailbox(url, "test").check()
    celery = Celery(set_as_current=False)
    celery.conf.update(broker_settings(url))
    with celery.connection_for_read() as broker, pytest.raises(OperationalError, match=cause):
        broker.ensure_connection(max_retries=0)


async def test_the_model_is_verified(servers, ours, theirs):
    for url, ca in [
        (servers.model, None),
        (servers.model, theirs.ca),
        (servers.model.replace("127.0.0.1", "localhost"), ours.ca),
    ]:
        model = ModelClient(ModelSettings(url, ca=ca), "secret")
        with pytest.raises(SetupError, match=r"Cannot trust the model.*TOOLRAIL_MODEL_CA"):
            await model.connect()
        await model.close()


@pytest.mark.parametrize("service", ["coordinator", "gateway", "models"])
def test_plaintext_beyond_loopback_is_refused_before_anything_listens(service, monkeypatch):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("It tried to listen."))
    monkeypatch.delenv("TOOLRAIL_ALLOW_PLAINTEXT", raising=False)
    error = CliRunner().invoke(app, [service, "--host", "0.0.0.0"]).exception
    assert isinstance(error, SetupError) and "--allow-plaintext" in str(error)
    options = {each.name: each for each in get_command(app).commands[service].params}
    assert options["host"].default == "127.0.0.1"


def test_tls_or_the_setting_allows_another_address(ours):
    assert all(map(is_loopback, ["127.0.0.1", "127.8.0.1", "::1", "localhost"]))
    assert not any(map(is_loopback, ["", "0.0.0.0", "::", "10.0.0.1", "localhost.test"]))
    assert server_tls("0.0.0.0", None, None, None, allow_plaintext=True) is None
    assert server_tls("0.0.0.0", *ours.issue(), None, allow_plaintext=False)
