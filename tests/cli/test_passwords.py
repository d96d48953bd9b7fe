"""No error shows a connection string's password, however the string is misspelt."""

import pytest

from tests.rig.fleet import environment, toolrail
from toolrail.errors import SetupError
from toolrail.mailbox import Mailbox
from toolrail_coordinator.model.models import Models
from toolrail_coordinator.settings import ModelSettings
from toolrail_coordinator.store import schema

pytestmark = pytest.mark.slow

# However one is read, its host is this machine, and its port is closed or not a number.
SHAPES = [
    "{}://me:hush@127.0.0.1:1/0",
    "{}://127.0.0.1:hush/word@127.0.0.1:1/0",
    "{}://127.0.0.1:hush#word@127.0.0.1:1/0",
    "{}://127.0.0.1:hush?word=x@127.0.0.1:1/0",
    "{}://me:[hush]word@127.0.0.1:1/0",
    "{}://127.0.0.1:1/0?password=hush",
    "{}://127.0.0.1:1/0?password=hush@word",
    "{}://127.0.0.1:1/0?password=hush&word",
    "{}x://me:hush@127.0.0.1:1/0",
]


async def redis(url):
    mailbox = Mailbox(url, "check")
    try:
        await mailbox.check()
    finally:
        await mailbox.close()


async def model(url):
    models = Models({"default": ModelSettings(url)}, "secret")
    try:
        await models.connect()
    finally:
        await models.close()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("scheme", "connect"), [("postgresql", schema.migrate), ("redis", redis), ("http", model)]
)
async def test_a_failure_to_connect_shows_no_password(shape, scheme, connect):
    with pytest.raises(SetupError) as caught:
        await connect(shape.format(scheme))
    said = str(caught.value).replace("password=", "")
    assert "hush" not in said and "word" not in said


async def test_help_shows_no_setting_from_the_environment():
    settings = {f"{each}_url": SHAPES[0].format(each) for each in ("database", "redis", "model")}
    status, out, err = await toolrail("coordinator", "--help", env=environment(**settings))
    assert status == 0 and "--database-url" in out and "hush" not in out + err
