# The relay judges and carries a stream as the kernel lane does.

load lib/harness
load lib/scripted

begin() {
    use_lane relay
    worker_start a 8000
    service_start "$@"
}

@test "a download that is read slowly is not idle, until the reader stops" {
    begin 'IdleTimeout 2s'
    callers_start c 1 ask:pour:40000000 sip:5 touch:sipped until:never
    wait_until test -e sipped
    server_has a open=1
    wait_until prints 1 server_ends a reset
}

@test "an upload that a Unix socket reads slowly is not idle" {
    SERVER_HOST=gateway worker_start a "$WORK/a.socket"
    daemon_start < <(printf '%s\n' 'Service web' 'Listen :80' 'IdleTimeout 1500ms' \
        "Director a unix:$WORK/a.socket")
    callers_start c 1 'ask:sip:5 touch:sipped until:never' pour:40000000
    wait_until test -e sipped
    service_is '.running == 1'
}

# bats test_tags=heavy
@test "an urgent byte keeps its mark after any amount of data" {
    begin
    local size
    for size in 20 65536 100000 3000000; do
        call 2x50 "ask:mark:$size say" "urgent:$size" line
    done
}

# Usage: vanishes_with_data_in_flight HOST PORT_KIND CLIENT_STEP...
vanishes_with_data_in_flight() {
    begin 'ProbeAfter 2s' 'LogConnections yes'
    callers_start c 1 'ask:touch:started' "${@:3}"
    wait_until test -e started
    drop "$1" input tcp "$2"
    touch cut
    wait_until is_idle
    wait_until daemon_logged outcome=vanished
}

@test "a client that vanishes with data in flight frees its slot" {
    vanishes_with_data_in_flight client 'sport 80' 'ask:until:cut say' line
    wait_until prints 1 server_ends a reset
}

@test "a backend that vanishes with data in flight frees its slot" {
    vanishes_with_data_in_flight backend 'dport 8000' until:cut ask:say line
    wait_until callers_ended c reset 1
}

@test "a client that keeps its window shut has not vanished, until it stops answering" {
    begin 'ProbeAfter 1s'
    callers_start c 1 ask:pour:40000000 until:never
    wait_until server_has a open=1
    stays 3000 server_has a open=1
    drop client input tcp sport 80
    WITHIN=60 wait_until prints 1 server_ends a reset
}
