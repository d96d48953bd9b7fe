#!/bin/sh
# Runs `python -m "$@"` on loopback only, with these on PATH: Node 22, the MCP project's own servers
# (mcp-server-everything, mcp-server-filesystem, mcp-server-time) and its `conformance` suite.
# The first run installs them, the packages under .cache/node. Needs the project's .venv.
set -eu
cd "$(dirname "$0")/.."
cache=$PWD/.cache/node
recipe=scripts/node
. scripts/once.sh

install_packages() {
    cp $recipe/package.json $recipe/package-lock.json "$cache"
    npm ci --prefix "$cache" --ignore-scripts --no-audit --no-fund --no-update-notifier
}

# A Python of its own, so that it may use another release of the MCP SDK than we do.
install_time() {
    .venv/bin/python -m venv --clear "$cache/time"
    "$cache/time/bin/pip" install --quiet --disable-pip-version-check -r $recipe/requirements.txt
    mkdir -p "$cache/bin"
    ln -sf "$cache/time/bin/mcp-server-time" "$cache/bin"
}

node=$(.venv/bin/python -c '
from toolrail_cli.stack.programs import SERVERS, install
install(*SERVERS)
print(install("nodejs 22.*"))')
export PATH="$cache/bin:$cache/node_modules/.bin:$node:$PATH"
once packages $recipe/package.json $recipe/package-lock.json
once time $recipe/requirements.txt
[ $# -gt 0 ] || exit 0

exec .venv/bin/python -m benchmarks.network .venv/bin/python -m "$@"
