#!/bin/sh
# Writes the secrets that docker-compose.yml needs to .env beside it, or to the file that is named.
set -eu
file=${1:-$(dirname "$0")/../.env}
umask 077
touch "$file"
[ -z "$(tail -c 1 "$file")" ] || echo >>"$file"
# Those that are there already stay: Postgres keeps the password that it first got.
for name in POSTGRES_PASSWORD REDIS_PASSWORD TOOLRAIL_API_KEY TOOLRAIL_WORKER_KEY \
    TOOLRAIL_SECRET_KEY TOOLRAIL_GATEWAY_SECRET TOOLRAIL_MODEL_API_KEY; do
    if ! grep -q "^$name=" "$file"; then
        echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >>"$file"
    fi
done
