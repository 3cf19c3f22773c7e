# shellcheck shell=bash
# The server and the clients of scripted.py, which lists the steps: `load lib/scripted`.

# Usage: worker_start NAME PORT|PATH. server_has and server_ends read its record.
worker_start() {
    : >"$WORK/$1.record"
    STDOUT=$WORK/$1.record spawn "$1" "${SERVER_HOST:-backend}" "$E2E/lib/scripted.py" serve "$2"
    wait_until test -s "$WORK/$1.record"
}

# Usage: callers_start NAME COUNT STEP...
callers_start() {
    : >"$WORK/$1.outcomes"
    STDOUT=$WORK/$1.outcomes spawn "$1" client "$E2E/lib/scripted.py" call "$GATEWAY_IP" 80 "${@:2}"
}

# Usage: callers_ended NAME done|eof|reset COUNT
callers_ended() {
    prints "$3" grep -cx "$2" "$WORK/$1.outcomes"
}

# Usage: call COUNT STEP... Runs them to the end, which each must reach.
call() {
    callers_start callers "$@"
    WITHIN=60 reap callers && callers_ended callers 'done' $((${1/x/*}))
}

# Usage: connections_are STATE=NUMBER...
connections_are() {
    counts_are connections_in - "$@"
}

# Usage: connections_of JQ_FILTER, on their list.
connections_of() {
    ctl connections --json | gojq ".connections | $1"
}

connections_in() {
    connections_of "map(select(.state == \"$2\")) | length"
}

# Usage: two_slots LANE FAMILY [LINE...]. The service of service_start, before the scripted server.
two_slots() {
    use_lane "$1" "$2"
    worker_start a 8000
    service_start 'MultiMax 2' "${@:3}"
}
