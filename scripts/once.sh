# For scripts that install things under $cache.
# once NAME FILE...: runs install_NAME unless it has been run on these files.
once() {
    name=$1
    shift
    wanted=$({ echo "$PWD"; cat "$@"; } | cksum)
    if [ ! -f "$cache/$name.installed" ] || [ "$(cat "$cache/$name.installed")" != "$wanted" ]; then
        echo "Installing $cache/$name." >&2
        mkdir -p "$cache"
        "install_$name" >&2
        echo "$wanted" >"$cache/$name.installed"
    fi
}
