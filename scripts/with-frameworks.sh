#!/bin/sh
# Runs `python -m "$@"` on loopback only and with telemetry off, on a Python that has Toolrail and
# the agent frameworks of examples/frameworks. The first run installs it under .cache/frameworks.
set -eu
cd "$(dirname "$0")/.."
cache=$PWD/.cache/frameworks
recipe=examples/frameworks/requirements.txt
. scripts/once.sh

install_python() {
    .venv/bin/python -m venv "$cache"
    "$cache/bin/pip" install --quiet --disable-pip-version-check --constraint constraints.txt \
        --requirement $recipe --editable '.[stack]' pytest pytest-asyncio pytest-timeout
}

once python $recipe constraints.txt pyproject.toml
# Postgres and Redis cannot be downloaded once the network is gone.
.venv/bin/python -c 'from toolrail_cli.stack.programs import SERVERS, install; install(*SERVERS)'
exec .venv/bin/python -m benchmarks.network "$cache/bin/python" -m "$@"
