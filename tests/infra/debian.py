"""The collector and Prometheus 3, from Debian unstable: conda-forge has neither.

Packages are unpacked in a cache, and none is installed. Debian has the collector only as source.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_MAIN = Path(__file__).with_name("collector.go")
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_SOURCE = f"deb [signed-by={_KEYRING}] http://deb.debian.org/debian unstable main"


def install(folder):
    """Put `otelcol` and `prometheus` in the folder, unless they are there, and return it."""
    built_from = folder / _MAIN.name
    if built_from.exists() and built_from.read_text() == _MAIN.read_text():
        return folder
    if not (shutil.which("apt-get") and _KEYRING.exists()):
        sys.exit("Building the collector needs apt-get and the package debian-archive-keyring.")
    print("Building the OpenTelemetry Collector from Debian's source, once.", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        root = _unpack(
            Path(scratch), "golang-go", "golang-opentelemetry-collector-dev", "prometheus"
        )
        shutil.copy(root / "usr/bin/prometheus", folder)
        env = {
            "GO111MODULE": "off",  # so it downloads nothing
            "GOPATH": root / "usr/share/gocode",
            "GOCACHE": root / "built",
            "CGO_ENABLED": "0",
        }
        go = (root / "usr/bin/go").resolve()
        subprocess.run([go, "build", "-o", folder / "otelcol", _MAIN], env=env, check=True)
    shutil.copy(_MAIN, built_from)
    return folder


def _unpack(scratch, *packages):
    """With all that they depend on. The machine's own lists of packages stay as they are."""
    for name in ("lists/partial", "archives/partial", "none"):
        (scratch / name).mkdir(parents=True)
    scratch.chmod(0o755)  # apt downloads as a user of its own
    (scratch / "sources.list").write_text(_SOURCE)
    settings = {
        "Dir::Etc::SourceList": scratch / "sources.list",
        "Dir::Etc::SourceParts": scratch / "none",
        "Dir::State": scratch,
        "Dir::State::status": os.devnull,
        "Dir::Cache": scratch,
    }
    apt = ["apt-get", "-qq", *(f"--option={name}={value}" for name, value in settings.items())]
    subprocess.run([*apt, "update", "--error-on=any"], check=True)
    wanted = ["--download-only", "--no-install-recommends", *packages]
    subprocess.run([*apt, "install", *wanted], check=True)
    for package in scratch.glob("archives/*.deb"):
        if package.name.startswith(("golang-", "prometheus_")):
            subprocess.run(["dpkg-deb", "--extract", package, scratch / "root"], check=True)
    return scratch / "root"
