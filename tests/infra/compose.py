"""docker-compose.yml as Compose renders it, and its services as plain processes."""

import asyncio
import json
import os
import pwd
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.infra import debian
from tests.rig.fleet import until
from tests.rig.models import SGLANG
from toolrail_cli.stack.children import child
from toolrail_cli.stack.programs import SERVERS, install

ROOT = Path(__file__).parents[2]
FILE = ROOT / "docker-compose.yml"
_INSTALLS = ROOT / ".cache/deployment"
_PACKAGES = ("docker-compose 5.*", "jaeger-all-in-one 1.31.*", "kustomize 5.*")
AS_PID_1 = ("unshare", "--map-current-user", "--pid", "--kill-child", "--mount-proc")


@cache
def programs():
    """A PATH."""
    folders = [install(*SERVERS), install(*_PACKAGES), debian.install(_INSTALLS / "debian")]
    return os.pathsep.join(map(str, [*folders, os.defpath]))


def install_extra(extra):
    """What an image installs and no more, so that a missing requirement shows."""
    subprocess.run([sys.executable, "-m", "venv", "--clear", _INSTALLS / extra], check=True)
    pip = [_INSTALLS / extra / "bin/python", "-I", "-m", "pip", "--disable-pip-version-check"]
    wanted = ["--constraint", ROOT / "constraints.txt", f"{ROOT}[{extra}]"]
    subprocess.run([*pip, "install", "--quiet", *wanted], check=True)
    (commands := _INSTALLS / extra / "commands").mkdir()
    (commands / "toolrail").symlink_to("../bin/toolrail")


def make_env(path):
    subprocess.run([ROOT / "infra/make-env.sh", path], check=True)
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


def config(env_file, *options):
    argv = ["docker-compose", "--file", FILE, "--env-file", env_file, *options]
    return subprocess.run(
        [*argv, "config", "--format", "json"],
        env={"PATH": programs()},
        capture_output=True,
        text=True,
    )


def services(env_file, *options):
    done = config(env_file, *options)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


class Processes:
    """Each gets its service's environment, a PATH and a HOME, and nothing of ours."""

    def __init__(self, services, folder, stack):
        self.services, self._folder, self._stack = services, folder, stack
        self._count = 0

    def start(self, name, *, before=(), command=None, env=None, **options):
        """`before` stands for the image's entry point."""
        self._count += 1
        options.setdefault("cwd", self._home(f"{name}-{self._count}"))
        words = command or self.services[name]["command"]
        for volume in self.services[name].get("volumes", []):
            source = volume["source"] if volume["type"] == "bind" else self._home(volume["source"])
            target = f"={volume['target']}"
            words = [
                f"{word.removesuffix(target)}={source}" if word.endswith(target) else word
                for word in words
            ]
        env = self._environment(name) | {"HOME": str(options["cwd"])} | (env or {})
        log = self._folder / f"{name}-{self._count}.log"
        options.setdefault("stop_signal", signal.SIGKILL)
        argv = ["env", *before, *words]  # which looks in the new PATH
        return self._stack.enter_context(child(name, argv, log=log, env=env, **options))

    def start_postgres(self):
        """Do what the image's entry point does with the service's variables."""
        given = self.services["postgres"]["environment"]
        role, data = given["POSTGRES_USER"], self._home("postgres")
        user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        if user:
            os.chown(data, user.pw_uid, user.pw_gid)
        # By way of /proc, because `nobody` may have no way down to the folder.
        options = {"env": {"PGDATA": "/proc/self/cwd"}, "cwd": data, "user": user}
        setup = (
            'echo "$POSTGRES_PASSWORD" | initdb -U "$POSTGRES_USER" -A scram-sha-256 -E UTF8'
            f" --pwfile /dev/stdin && echo 'CREATE DATABASE {role}' | postgres --single postgres"
        )
        self.start("postgres", command=["sh", "-c", setup], **options).finish()
        command = ["postgres", "--listen_addresses=*", "--unix_socket_directories="]
        stop = {"stop_signal": signal.SIGINT, "death_signal": signal.SIGQUIT}
        return self.start("postgres", command=command, **options, **stop)

    async def healthy(self, name, process, seconds=60):
        kind, *argv = self.services[name]["healthcheck"]["test"]
        if kind == "CMD-SHELL":
            argv = ["sh", "-c", argv[0].replace("$$", "$")]

        async def passes():
            await asyncio.sleep(0.2)
            process.check()
            done = subprocess.run(argv, env=self._environment(name), capture_output=True)
            return done.returncode == 0

        await until(passes, seconds)

    def _environment(self, name):
        service, path = self.services[name], programs()
        if name == "models":  # in its image, `python3` is SGLang's
            path = f"{_INSTALLS}/models/commands:{SGLANG['engine_python'].parent}:{path}"
        elif "build" in service:
            path = f"{_INSTALLS / service['build']['args']['EXTRA']}/bin:{path}"
        given = service.get("environment", {})
        return {"PATH": path} | {key: value for key, value in given.items() if value is not None}

    def _home(self, name):
        (folder := self._folder / name).mkdir(0o700, exist_ok=True)
        return folder
