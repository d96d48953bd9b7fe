"""Runs these tests with only loopback, where each service's host name is an address."""

import ctypes
import os
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from benchmarks.network import isolate
from tests.infra.compose import FILE, install_extra, programs

_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000


def name_hosts(names):
    """Replace /etc/hosts for this process and its children alone."""
    libc = ctypes.CDLL(None, use_errno=True)
    with tempfile.NamedTemporaryFile("w") as hosts:
        print("127.0.0.1 localhost", *names, file=hosts, flush=True)
        Path(hosts.name).chmod(0o644)
        if (
            libc.unshare(_CLONE_NEWNS)
            or libc.mount(None, b"/", None, _MS_REC | _MS_PRIVATE, None)
            or libc.mount(os.fsencode(hosts.name), b"/etc/hosts", None, _MS_BIND, None)
        ):
            sys.exit(f"Cannot make a private /etc/hosts: {os.strerror(ctypes.get_errno())}.")


# First what needs the network.
programs()
for extra in ("coordinator", "gateway", "worker", "models"):
    print(f"Installing toolrail[{extra}] in an environment of its own.", flush=True)
    install_extra(extra)
isolate()
name_hosts(yaml.safe_load(FILE.read_text())["services"])
sys.exit(pytest.main([*map(str, Path(__file__).parent.glob("test_*.py")), *sys.argv[1:]]))
