import pytest

from tests.rig.fleet import open_fleet
from tests.rig.walking import small_model


@pytest.fixture(scope="session")
async def fleet(tmp_path_factory):
    """Two coordinators and a worker, for all the tests that break nothing."""
    async with open_fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        await fleet.start(coordinators=2, queues="default", **small_model(fleet))
        yield fleet


@pytest.fixture(scope="session")
def client(fleet):
    return fleet.client(fleet.coordinators[0])


@pytest.fixture(scope="session")
def other_client(fleet):
    """A client of the coordinator that does not own `client`'s sessions."""
    return fleet.client(fleet.coordinators[1])


@pytest.fixture
async def own_fleet(tmp_path):
    """Servers that the test may break, with nothing running on them yet."""
    async with open_fleet(tmp_path) as fleet:
        yield fleet
