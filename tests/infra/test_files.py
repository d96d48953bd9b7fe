"""What the deployment's files promise, as far as reading them can show."""

import json
import re
import subprocess

import pytest
import yaml

from tests.infra.compose import ROOT, config, make_env, programs, services


@pytest.fixture
def env_file(tmp_path):
    make_env(path := tmp_path / "env")
    return path


def test_each_secret_is_required(env_file):
    lines = env_file.read_text().splitlines()
    assert lines
    for line in lines:
        env_file.write_text("\n".join(other for other in lines if other != line))
        done = config(env_file)
        assert done.returncode != 0
        assert line.split("=")[0] in done.stderr and "infra/make-env.sh" in done.stderr


def test_secrets_are_private_distinct_and_made_once(env_file):
    first = make_env(env_file)
    assert make_env(env_file) == first
    assert len(set(first.values())) == len(first)
    assert env_file.stat().st_mode & 0o077 == 0


def test_making_secrets_keeps_the_users_settings(tmp_path):
    (path := tmp_path / "env").write_text("TOOLRAIL_MODEL_API_KEY=mine")
    assert make_env(path)["TOOLRAIL_MODEL_API_KEY"] == "mine"


def test_only_the_gpu_profile_needs_a_gpu(env_file):
    assert services(env_file, "--profile", "gpu").keys() - services(env_file).keys() == {"models"}


def test_only_the_public_ports_are_published_and_on_loopback(env_file):
    published = {
        (name, port["host_ip"])
        for name, service in services(env_file, "--profile", "gpu").items()
        for port in service.get("ports", [])
    }
    public = ("coordinator", "gateway", "jaeger", "prometheus")
    assert published == {(name, "127.0.0.1") for name in public}


def test_nothing_runs_as_root(env_file):
    for name, service in services(env_file, "--profile", "gpu").items():
        if "build" in service:
            recipe = (ROOT / service["build"]["dockerfile"]).read_text()
            user = re.findall(r"^USER (\S+)", recipe, re.MULTILINE)[-1]
        else:
            user = service["user"]
        assert user.split(":")[0] not in ("0", "root"), name


def test_workers_get_neither_the_databases_password_nor_its_network(env_file):
    rendered = services(env_file, "--profile", "gpu")
    worker = json.dumps(rendered["worker"])
    held = {name for name, secret in make_env(env_file).items() if secret in worker}
    assert held == {"TOOLRAIL_WORKER_KEY", "REDIS_PASSWORD"}
    networks = rendered["worker"]["networks"].keys()
    reached = {name for name, service in rendered.items() if networks & service["networks"].keys()}
    assert reached == {"worker", "coordinator", "redis", "collector"}


def test_the_gateway_gets_only_its_own_secret_and_reaches_little(env_file):
    rendered = services(env_file, "--profile", "gpu")
    gateway = json.dumps(rendered["gateway"])
    held = {name for name, secret in make_env(env_file).items() if secret in gateway}
    assert held == {"TOOLRAIL_GATEWAY_SECRET"}
    networks = rendered["gateway"]["networks"].keys()
    reached = {name for name, service in rendered.items() if networks & service["networks"].keys()}
    assert reached == {"gateway", "coordinator", "collector"}


def test_workers_in_kubernetes_get_the_same_two_secrets():
    deployment, _ = yaml.safe_load_all((ROOT / "infra/kubernetes/worker.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    keys = {e["valueFrom"]["secretKeyRef"]["key"] for e in container["env"] if "valueFrom" in e}
    assert keys == {"TOOLRAIL_WORKER_KEY", "TOOLRAIL_REDIS_URL"}
    assert not any("secretRef" in source for source in container["envFrom"])


def test_every_pod_has_the_telemetry_settings_in_kubernetes():
    argv = ["kustomize", "build", ROOT / "infra/kubernetes"]
    built = subprocess.run(argv, env={"PATH": programs()}, capture_output=True, check=True).stdout
    objects = list(yaml.safe_load_all(built))
    (settings,) = (each for each in objects if each["kind"] == "ConfigMap")
    (ray,) = (each["spec"]["rayClusterConfig"] for each in objects if each["kind"] == "RayService")
    deployments = [each["spec"] for each in objects if each["kind"] == "Deployment"]
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in settings["data"]
    for group in [*deployments, ray["headGroupSpec"], *ray["workerGroupSpecs"]]:
        (container,) = group["template"]["spec"]["containers"]
        assert {"configMapRef": {"name": settings["metadata"]["name"]}} in container["envFrom"]
