# shellcheck shell=bash
# The version that upgrades are tested from: `load lib/previous`.

PREVIOUS=${PENSTOCK_PREVIOUS:-$E2E/../../build/previous}

# Starts it with the instance's configuration file.
previous_start() {
    [[ -x $PREVIOUS/penstockd ]] || fail "$PREVIOUS lacks penstockd: run 'make previous'" || return
    daemon_run "$PREVIOUS/penstockd" -c "$WORK/$PENSTOCK_INSTANCE.conf"
}

is_this_version() {
    prints "$PENSTOCK_BUILD/penstockd" readlink "/proc/$(status_of .pid)/exe"
}
