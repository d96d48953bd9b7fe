import asyncio
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.rig.engine import journal, scripted_settings
from tests.rig.fleet import is_alive, until
from toolrail.errors import SetupError
from toolrail_models.engine import Engine
from toolrail_models.settings import checked

OWNER = """
import sys, time
from toolrail_models.engine import Engine
from toolrail_models.settings import Settings
engine = Engine(Settings.model_validate_json(sys.argv[1]))
time.sleep(60)
"""


async def gone(folder):
    (start,) = journal(folder, what="start")
    await until(lambda: not is_alive(start["pid"]) and not is_alive(start["scheduler"]), 5)


async def test_settings_become_arguments_and_keys_stay_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLRAIL_MODEL_API_KEY", "secret")
    monkeypatch.setenv("HF_TOKEN", "needed")
    given = {"tensor_parallel": 4, "reasoning_parser": "qwen3", "engine_args": "--x 'a b'"}
    engine = Engine(checked(scripted_settings(tmp_path) | given))
    engine.stop()
    (start,) = journal(tmp_path, what="start")
    assert start["argv"][2:] == [
        *("--tp-size", "4", "--tool-call-parser", "auto", "--reasoning-parser", "qwen3"),
        *("--enable-cache-report", "--enable-priority-scheduling", "--x", "a b"),
        *("--host", "127.0.0.1", "--port", str(engine.port), "--api-key", engine.key),
    ]
    assert {"HF_TOKEN", "TOOLRAIL_MODEL_API_KEY"} & set(start["environment"]) == {"HF_TOKEN"}
    await gone(tmp_path)


async def test_each_engine_has_a_key_that_no_command_line_or_variable_shows(tmp_path):
    settings = checked(scripted_settings(tmp_path))
    engines = await asyncio.gather(*(asyncio.to_thread(Engine, settings) for _ in range(2)))
    processes = [psutil.Process(each["pid"]) for each in journal(tmp_path, what="start")]
    shown = str([(each.cmdline(), each.environ()) for each in processes])
    for engine in engines:
        engine.stop()
    assert engines[0].key != engines[1].key
    assert all(str(each.port) in shown and each.key not in shown for each in engines)


async def test_its_port_is_held_while_it_loads(tmp_path):
    settings = checked(scripted_settings(tmp_path) | {"engine_args": "--hang"})
    starting = asyncio.create_task(asyncio.to_thread(Engine, settings))
    (start,) = await until(lambda: journal(tmp_path, what="start"))
    port = int(start["argv"][start["argv"].index("--port") + 1])
    try:
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(("127.0.0.1", port))
    finally:
        os.kill(start["pid"], signal.SIGKILL)
        with pytest.raises(SetupError, match="exited"):
            await starting


@pytest.mark.parametrize("engine_gets", [signal.SIGSTOP, signal.SIGKILL])
async def test_nothing_outlives_its_owner(tmp_path, engine_gets):
    settings = checked(scripted_settings(tmp_path)).model_dump_json()
    with subprocess.Popen([sys.executable, "-c", OWNER, settings]) as owner:
        (start,) = await until(lambda: journal(tmp_path, what="start"))
        owner.send_signal(signal.SIGSTOP)
        os.kill(start["pid"], engine_gets)
        owner.kill()
    await gone(tmp_path)


async def test_its_children_die_with_it(tmp_path):
    engine = Engine(checked(scripted_settings(tmp_path)))
    os.kill(journal(tmp_path, what="start")[0]["pid"], signal.SIGKILL)
    assert engine.ended.wait(5)
    await gone(tmp_path)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"engine_args": "--fail"}, "status 1: ValueError: no such model. Check"),
        ({"engine_args": "--hang", "start_seconds": 0.5}, "Raise --start-seconds"),
        ({"engine_python": "/no/python"}, "Set --engine-python"),
    ],
)
async def test_a_failed_start_says_why(tmp_path, given, words):
    with pytest.raises(SetupError, match=words):
        Engine(checked(scripted_settings(tmp_path) | given))
    assert not any(is_alive(each["pid"]) for each in journal(tmp_path))
