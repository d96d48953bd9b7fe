#!/bin/sh
# Lints proto/, checks that it breaks no release, and checks that the committed stubs are the ones that it makes.
set -eu
buf=$(.venv/bin/python -c 'from toolrail_cli.stack.programs import install; print(install("buf 1.*"))')/buf
"$buf" lint proto
"$buf" format --diff --exit-code proto
for release in tests/releases/*/protos.binpb; do
    "$buf" breaking proto --against "$release"
done
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
scripts/stubs.sh "$fresh"
diff -r -x __pycache__ "$fresh/toolrail/v1" sdk/toolrail/v1 || {
    echo 'The stubs are stale. Run `make stubs`.' >&2
    exit 1
}
echo "The protos pass, and their stubs are current."
