import pytest

from tests.rig.apis import mock_api


@pytest.fixture
async def api():
    async with mock_api() as api:
        yield api
