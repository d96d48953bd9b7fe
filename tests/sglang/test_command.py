"""Mistakes, and the two ways onto a Ray that someone else started."""

import json
import socket
import ssl
import subprocess
import sys

import aiohttp
import pytest

from tests.cli.test_mistakes import one_line
from tests.rig.certificates import Authority
from tests.rig.engine import MODELS, scripted_settings
from tests.rig.fleet import free_port, toolrail, until
from tests.rig.models import MODEL_KEY, models_environment

BARE_RAY = """
import sys
from toolrail_models.ray_hooks import local_ray
with local_ray(verbose=False) as (address, _):
    print(address, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def cluster():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = models_environment()
    with subprocess.Popen([sys.executable, "-c", BARE_RAY], env=env, **pipes) as ray:
        yield ray.stdout.readline().strip()


async def serves(port, ca=None):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {MODEL_KEY}"}) as http:
        response = await http.get(
            f"{'https' if ca else 'http'}://127.0.0.1:{port}/v1/models",
            ssl=ssl.create_default_context(cafile=ca),
        )
        return await response.read() == MODELS


async def test_an_existing_cluster_keeps_serving(tmp_path, cluster):
    port, env = free_port(), models_environment(**scripted_settings(tmp_path), ray_address=cluster)
    assert "serves no models" in one_line(await toolrail("models", "scale", 2, env=env))
    stranger = env | {"RAY_AUTH_TOKEN": "wrong"}
    status, out, err = await toolrail("models", "scale", 2, env=stranger)
    assert status == 1 and "with its token" in err.splitlines()[-1]
    status, out, err = await toolrail("models", "--port", port, env=env)
    assert status == 0 and f":{port}/v1" in out, err
    assert await serves(port)

    status, out, err = await toolrail("models", "--port", free_port(), env=env)
    assert status == 0 and f"http://127.0.0.1:{port}/v1" in out, err
    cert, key = Authority(tmp_path).issue()
    asked = await toolrail("models", "--tls-cert", cert, "--tls-key", key, env=env)
    assert "already runs Serve on 127.0.0.1 without TLS" in one_line(asked)


async def test_a_clusters_plaintext_beyond_loopback_must_be_allowed_each_time(tmp_path, cluster):
    env = models_environment(**scripted_settings(tmp_path), ray_address=cluster, port=free_port())
    status, _, err = await toolrail("models", "--host", "0.0.0.0", "--allow-plaintext", env=env)
    assert status == 0, err
    assert "on 0.0.0.0 without TLS" in one_line(await toolrail("models", env=env))


async def test_with_a_certificate_it_serves_only_tls(tmp_path, cluster):
    port, env = free_port(), models_environment(**scripted_settings(tmp_path), ray_address=cluster)
    cert, key = (authority := Authority(tmp_path)).issue()
    flags = "--port", port, "--tls-cert", cert.name, "--tls-key", key.name
    status, out, err = await toolrail("models", *flags, env=env, cwd=tmp_path)
    assert status == 0 and f"https://127.0.0.1:{port}/v1" in out, err
    assert await serves(port, authority.ca)
    with pytest.raises(aiohttp.ClientError):
        await serves(port)

    other, key = authority.issue()
    asked = await toolrail("models", "--tls-cert", other, "--tls-key", key, env=env)
    assert f"with the certificate {cert}" in one_line(asked)


async def test_serve_builds_it_from_a_config_as_for_a_ray_service(tmp_path, cluster):
    port, config = free_port(), tmp_path / "serve.yaml"
    application = {
        "name": "toolrail-models",
        "import_path": "toolrail_models.application:build",
        "args": scripted_settings(tmp_path),
    }
    options = {"host": "127.0.0.1", "port": port}
    config.write_text(json.dumps({"http_options": options, "applications": [application]}))
    command = [f"{sys.prefix}/bin/serve", "run", "--non-blocking", "--address", cluster, config]
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    subprocess.run(command, env=models_environment() | quiet, check=True, timeout=60)
    await until(lambda: serves(port), 60)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"model_api_key": ""}, "Set TOOLRAIL_MODEL_API_KEY"),
        ({"model": ""}, "pass --model"),
        ({"tls_cert": "lost.crt", "tls_key": "lost.key"}, "Cannot use the certificate lost.crt"),
        ({"tls_client_ca": "ca.crt"}, "cannot ask clients for a certificate"),
        ({"gpus": 512}, "need 512 GPU(s)"),
        ({"engine_args": "--fail"}, "ValueError: no such model. Check --engine-python"),
    ],
)
async def test_a_mistake_ends_in_one_line(tmp_path, given, words):
    env = models_environment(**scripted_settings(tmp_path) | given)
    status, out, err = await toolrail("models", "--port", free_port(), env=env)
    lines = [line for line in err.splitlines() if " INFO " not in line]
    assert words in one_line((status, out, "\n".join(lines)))


async def test_a_port_in_use(tmp_path):
    env = models_environment(**scripted_settings(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = one_line(await toolrail("models", "--port", taken.getsockname()[1], env=env))
    assert "already in use" in line


async def test_no_ray_at_the_address():
    env = models_environment(ray_address=f"127.0.0.1:{free_port()}")
    assert "Cannot reach Ray" in one_line(await toolrail("models", "scale", 2, env=env))
