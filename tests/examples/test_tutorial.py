"""The tutorial's files and commands, as they are written. Only the model is scripted."""

import asyncio
import re
import signal
import sys
from pathlib import Path

import pytest

from tests.rig.fleet import environment, free_port
from tests.rig.model import call, scripted_model

pytestmark = pytest.mark.slow

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


def librarian(request):
    if request["messages"][-1]["role"] == "tool":
        return {"text": "Two."}
    return {"calls": [call("count_copies", title="Emma")]}


async def test_it_leads_from_an_empty_folder_to_a_served_agent(tmp_path):
    for name, code in re.findall(r"`(\w+\.py)`:\n\n```python\n(.*?)```", TUTORIAL, re.S):
        (tmp_path / name).write_text(code)
    blocks = "".join(re.findall(r"```console\n(.*?)```", TUTORIAL, re.S))
    commands = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", blocks, re.M)
    assert (len(list(tmp_path.iterdir())), len(commands)) == (3, 6)

    async with scripted_model() as model:
        model.players["How many copies of Emma are in?"] = librarian
        port, serving = free_port(), []
        env = environment(model_url=model.url, port=port, address=f"127.0.0.1:{port}")
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        try:
            for command, expected in commands:
                stays = command.startswith("toolrail dev")
                process = await asyncio.create_subprocess_shell(
                    f"exec {command}" if stays else command,
                    cwd=tmp_path,
                    env=env,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=asyncio.subprocess.STDOUT,
                )
                if stays:
                    serving.append(process)
                    await process.stdout.readuntil(expected.strip().encode())
                else:
                    printed = (await process.communicate())[0].decode()
                    assert (process.returncode, expected.strip() in printed) == (0, True), printed
        finally:
            for process in serving:
                process.send_signal(signal.SIGINT)
                await process.communicate()
