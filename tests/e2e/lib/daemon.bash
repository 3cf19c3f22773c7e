# shellcheck shell=bash
# The daemon of $PENSTOCK_INSTANCE, on $DAEMON_HOST (gateway). Set these two before a call to run a
# second one. Its process is named after the instance.

declare -gA DAEMON_HOSTS=()

# Usage: daemon_start <CONFIGURATION
daemon_start() {
    cat >"$WORK/$PENSTOCK_INSTANCE.conf"
    daemon_start_again
}

# Starts it with the configuration that it had last.
daemon_start_again() {
    daemon_run penstockd -c "$WORK/$PENSTOCK_INSTANCE.conf"
}

# Usage: daemon_run COMMAND... Any command that becomes the daemon. Returns once it serves.
daemon_run() {
    local log=$WORK/$PENSTOCK_INSTANCE.log
    [[ ! -e $log ]] || mv "$log" "${log%.log}.$SRANDOM.log"
    DAEMON_HOSTS[$PENSTOCK_INSTANCE]=${DAEMON_HOST:-gateway}
    spawn "$PENSTOCK_INSTANCE" "${DAEMON_HOST:-gateway}" "$@"
    wait_until daemon_has_settled || return
    daemon_is_ready || fail "the daemon ended: $(daemon_log)"
}

daemon_is_ready() {
    local line
    while read -r line; do
        [[ ! $line =~ :\ ready($|[^a-z]) ]] || return 0
    done <"$WORK/$PENSTOCK_INSTANCE.log"
    return 1
}

daemon_has_settled() {
    daemon_is_ready || has_ended "$PENSTOCK_INSTANCE"
}

# Usage: service_start [LINE...]. One service, "web", on port 80 of every address and on $LANE
# (auto), with these lines and then one director, "a", at $BACKEND:8000. On a slow machine the
# default QueueTimeout is scaled too.
service_start() {
    local lines=("Lane ${LANE:-auto}")
    [[ $PENSTOCK_TIME_SCALE == 1 || $* == *QueueTimeout* ]] || lines+=("QueueTimeout $(scaled 30)s")
    daemon_start < <(printf '%s\n' 'Service web' 'Listen :80' "${lines[@]}" "$@" \
        "Director a $BACKEND:8000")
}

# Usage: use_lane auto|kernel|relay [FAMILY], for service_start and the tests' own configurations.
use_lane() {
    LANE=$1
    use_family "${2:-$FAMILY}"
}

daemon_signal() {
    signal "$PENSTOCK_INSTANCE" "$1"
}

daemon_stop() {
    daemon_signal TERM && reap "$PENSTOCK_INSTANCE"
}

daemon_crash() {
    crash "$PENSTOCK_INSTANCE"
}

daemon_log() {
    cat "$WORK/$PENSTOCK_INSTANCE.log"
}

# Usage: daemon_logged EXTENDED_REGEX
daemon_logged() {
    grep -qE "$1" "$WORK/$PENSTOCK_INSTANCE.log"
}

daemon_pins() {
    echo "/sys/fs/bpf/penstock/$PENSTOCK_INSTANCE"
}

# Usage: ctl ARGUMENT... The command-line tool, on the daemon's host.
ctl() {
    on "${DAEMON_HOSTS[$PENSTOCK_INSTANCE]:-gateway}" \
        timeout $((20 * PENSTOCK_TIME_SCALE)) penstock "$@"
}

# Usage: status_json [SERVICE]. Waits ask this all the time, and the leak check doubles its cost.
status_json() {
    ASAN_OPTIONS=detect_leaks=0 ctl status "$@" --json
}

# Usage: status_of JQ_FILTER
status_of() {
    status_json | gojq -r "$1"
}

# Usage: status_is JQ_CONDITION
status_is() {
    json_is "$(status_json)" "$1"
}

# Usage: service_is JQ_CONDITION [SERVICE], by default of the first service.
service_is() {
    json_is "$(status_json "${@:2}")" ".services[0] | ($1)"
}

# No place and no slot is taken, in any service.
is_idle() {
    status_is '.open, (.services[] | .open, .running, .waiting, .lanes[],
        (.directors[], .sorters[] | .running)) | . == 0'
}

# Usage: served_only_by kernel|relay [SERVICE]. Guards a test against passing on the wrong lane.
served_only_by() {
    service_is ".served | .$1 > 0 and .$1 == add" "${@:2}"
}

daemons_show() {
    local instance
    for instance in "${!DAEMON_HOSTS[@]}"; do
        echo "--- status of $instance"
        signal "$instance" CONT 2>/dev/null
        PENSTOCK_INSTANCE=$instance ctl status --json | gojq -c .
    done
}

# The clients are still there, so this also tests a stop from whatever state the test has left.
daemon_end() {
    local failed=0
    if [[ -n ${PIDS[$PENSTOCK_INSTANCE]:-} ]]; then
        daemon_signal CONT
        ctl set conductor StopTimeout 0s >/dev/null
        daemon_stop || { failed=1 && daemon_crash; }
    fi
    ctl unload --force >/dev/null || failed=1
    [[ ! -e $(daemon_pins) ]] || fail "unload left $(daemon_pins)" || failed=1
    return "$failed"
}

daemons_end() {
    local instance failed=0
    for instance in "${!DAEMON_HOSTS[@]}"; do
        PENSTOCK_INSTANCE=$instance daemon_end || failed=1
    done
    return "$failed"
}
