#!/bin/sh
# The browser tests drive the `chromium` on PATH. As root, this installs Debian's if there is none.
set -eu
command -v chromium >/dev/null && exit
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends chromium
else
    echo 'The browser tests need `chromium` on PATH. On Debian: sudo apt-get install chromium' >&2
    exit 1
fi
