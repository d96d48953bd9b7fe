import pytest

from tests.rig.model import call
from tests.rig.observing import run_step
from toolrail.connection import Connection
from toolrail.v1.coordinator_pb2 import PublishCatalogRequest


@pytest.fixture(scope="module")
async def guarded(client):
    """A run of the default tenant's for the user "owner", with a failed call and a pending one."""
    calls = call("guarded_write", label="private words"), call("no_such_tool")
    run = await run_step(client, *calls, user="owner")
    assert run.status == "waiting"
    yield run
    await client.cancel(run)


@pytest.fixture(scope="session")
async def stranger(fleet, client):
    """The administrator's key of another tenant, which has the same agents and no sessions."""
    key = await fleet.key("admin", tenant="stranger")
    connection = Connection(fleet.coordinators[0].address, key, 5)
    app = next(e.app for e in (await client.get_catalog()).versions if e.app.name == "app")
    await connection.call("PublishCatalog", PublishCatalogRequest(worker="stranger's", app=app))
    await connection.close()
    return key
