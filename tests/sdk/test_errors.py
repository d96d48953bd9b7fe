import pickle

import pytest

from toolrail import RequestError, ToolError
from toolrail.errors import DefinitionError, without_password


def test_errors_survive_pickling():
    error = pickle.loads(pickle.dumps(ToolError("busy", "Wait.", retryable=True)))
    assert (str(error), error.retryable) == ("busy: Wait.", True)
    error = pickle.loads(pickle.dumps(RequestError("NOT_FOUND", "No such session.")))
    assert (str(error), error.status) == ("No such session.", "NOT_FOUND")


@pytest.mark.parametrize("code", ["The order was not found", "", "x" * 65, 404])
def test_a_tool_errors_code_must_be_a_short_name(code):
    with pytest.raises(DefinitionError, match="put the explanation in the message"):
        ToolError(code, "Check the number.")


@pytest.mark.parametrize(
    ("shown", "password"),
    [
        ("postgresql://me:***@db:5432/app", "plain"),
        ("postgresql://me:***@db/app", "p@s:s/w#rd"),
        ("postgresql://me@corp:***@db/app", "plain"),
        ("redis://:***@[::1]:6379/0", "plain"),
        ("postgresql://db/app?password=***&sslmode=require", "plain"),
        ("https://models/v1?API_KEY=***&client_secret=***", "plain"),
        ("redis://db?password=***", "p#s s&"),
        ("postgresql://me:***@db/app", "ab cd"),
        ("https://***@models/v1", "plain"),
        ("me:***@db/app", "plain"),
        ("http://127.0.0.1:8000/v1", ""),
        ("postgresql://me@db:5432/app", ""),
    ],
)
def test_a_url_loses_its_password_and_nothing_else(shown, password):
    assert without_password(shown.replace("***", password)) == shown
