#!/bin/sh
# Runs `python -m "$@"` with Ray, a CPU build of SGLang and a small model, on loopback only.
# The first run puts them under .cache/sglang (about 3.5 GB). Needs the project's .venv.
# With no arguments it only installs SGLang and the model.
set -eu
cd "$(dirname "$0")/.."
cache=$PWD/.cache/sglang
recipe=scripts/sglang-cpu
. scripts/once.sh

pip_into() {
    venv=$cache/$1
    shift
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

install_ray() {
    .venv/bin/python -m venv --clear "$cache/ray"
    pip_into ray --constraint constraints.txt --editable '.[stack,models,dev]'
}

install_engine() {
    .venv/bin/python -m venv --clear "$cache/engine"
    pip_into engine --no-compile --requirement $recipe/requirements.txt
    pip_into engine --no-compile --no-deps --requirement $recipe/without-dependencies.txt
    packages=$("$cache/engine/bin/python" -c 'import site; print(site.getsitepackages()[0])')
    cp $recipe/sgl_kernel.py $recipe/torchvision_without_operators.pth "$packages"
}

install_model() {
    .venv/bin/python -c '
import sys, huggingface_hub
name, files = open(sys.argv[1]).read().strip(), ["*.json", "merges.txt", "model.safetensors"]
huggingface_hub.snapshot_download(name, allow_patterns=files, local_dir=sys.argv[2])
' $recipe/model.txt "$cache/model"
}

once engine $recipe/requirements.txt $recipe/without-dependencies.txt $recipe/*.py $recipe/*.pth
once model $recipe/model.txt
[ $# -gt 0 ] || exit 0
once ray pyproject.toml constraints.txt
.venv/bin/python -c 'from toolrail_cli.stack.programs import SERVERS, install; install(*SERVERS)'

exec "$cache/ray/bin/python" -m benchmarks.network "$cache/ray/bin/python" -m "$@"
