"""A real `toolrail models` on its own Ray. It needs `scripts/with-sglang.sh`."""

import re
import shlex
import signal
import socket
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import psutil

from tests.rig.fleet import Service, environment, free_port, is_alive, toolrail, until

MODEL_KEY = "model-key"
_CACHE = Path(__file__).parents[2] / ".cache/sglang"
_CPU_ARGUMENTS = [
    *("--device", "cpu", "--attention-backend", "torch_native", "--dtype", "float32"),
    *("--max-total-tokens", "16384", "--sleep-on-idle"),
    *("--chat-template", str(Path(__file__).with_name("one_call.jinja"))),
]
SGLANG = {
    "model": _CACHE / "model",
    "engine_python": _CACHE / "engine/bin/python",
    "engine_args": shlex.join(_CPU_ARGUMENTS),
    "gpus": 0,
    "tool_call_parser": "qwen",
}
CPU_VARIABLES = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
}


def models_environment(**settings):
    interfaces = [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup]
    assert interfaces == ["lo"], "Ray must have only loopback. Use scripts/with-sglang.sh."
    return (
        environment(**{"model_api_key": MODEL_KEY, "log_format": "text"} | settings) | CPU_VARIABLES
    )


class Models:
    def __init__(self, service, port, http):
        self.service, self.http = service, http
        self.url = f"http://127.0.0.1:{port}/v1"

    def post(self, session=None, **body):
        headers = {"X-Session-Id": session} if session else {}
        return self.http.post(f"{self.url}/chat/completions", json=body, headers=headers)

    async def ask(self, session=None, **body):
        async with self.post(session, **body) as response:
            assert response.status == 200, await response.text()
            return await response.read()

    async def scale(self, *bounds):
        address = re.search(r"Ray is at (\S+)", self.service.log)[1]
        env = models_environment(ray_address=address)
        status, out, err = await toolrail("models", "scale", *bounds, env=env)
        assert status == 0, err
        return out

    async def settled(self, replicas, seconds=60):
        """Wait until it says that exactly this many run, with none starting or stopping."""
        wanted = f"{replicas} running"
        await until(
            lambda: re.findall(r"Replicas: (.+)\.", self.service.log)[-1] == wanted, seconds
        )

    def engines(self):
        """Each engine's main process, by its port."""
        found = {}
        for process in psutil.Process(self.service.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "sglang.launch_server" in (words := process.cmdline()):
                    found.setdefault(int(words[-1]), process)
        return found


@asynccontextmanager
async def open_models(folder, **settings):
    """Returns once it serves. At the end it is killed, and its engines must die too."""
    port = free_port()
    async with AsyncExitStack() as stack:
        env = models_environment(**settings)
        service = Service(stack, ["models", "--port", port], env, folder / "models.log")
        stack.push_async_callback(_kill, service)
        await until(lambda: "Replicas: " in service.log or not is_alive(service.pid), 600)
        assert is_alive(service.pid), service.log
        http = aiohttp.ClientSession(headers={"Authorization": f"Bearer {MODEL_KEY}"})
        yield Models(service, port, await stack.enter_async_context(http))


async def _kill(service):
    if not is_alive(service.pid):
        return
    tree, agents = psutil.Process(service.pid).children(recursive=True), []
    for each in tree:
        with suppress(psutil.NoSuchProcess):
            # Ray's two agents would spend a minute trying to report its death.
            if "Agent" in "".join(each.cmdline()[:1]):
                agents.append(each)
    service.signal(signal.SIGKILL)
    try:
        await until(lambda: not any(is_alive(each.pid) for each in tree if each not in agents))
    finally:
        for each in tree:
            with suppress(psutil.NoSuchProcess):
                each.kill()
