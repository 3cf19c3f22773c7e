# A backend closes, and its client does not. The slot comes back when somebody needs it.

load lib/harness
load lib/lifecycle
load lib/scripted

# They read the backend's last words only afterwards, and then try to go on.
idle_pool() {
    callers_start pool 2 ask:say line "ask:work:${1:-0} say close" until:later line eof \
        ask:say work:0.5 ask:say
    wait_until connections_are half-closed=2
}

taken_back() {
    two_slots "$1" "$2" 'LogConnections yes'
    idle_pool "$3"
    prints true connections_of 'all(.closed_by == "backend")'
    callers_start next 2 ask:say line until:later
    wait_until server_has a accepted=4 open=2
    wait_until prints 2 grep -c 'outcome=half_closed' "$PENSTOCK_INSTANCE.log"
    prints 2 sockets client state close-wait
    touch later
    wait_until callers_ended pool reset 2
    served_only_by "$LANE"
}

# bats test_tags=smoke
@test "a waiter gets the slot of a backend that closed at once: kernel" { taken_back kernel 4 0; }
@test "a waiter gets the slot of a backend that closed later: kernel" { taken_back kernel 6 1; }
@test "a waiter gets the slot of a backend that closed at once: relay" { taken_back relay 4 0; }
@test "a waiter gets the slot of a backend that closed later: relay" { taken_back relay 6 1.2; }

@test "the slot stays while nobody needs it, and a takeover does not forget it" {
    two_slots auto 4
    idle_pool
    stays 2500 connections_are half-closed=2
    daemon_takeover
    call 1 ask:say line
    connections_are half-closed=1
}

@test "a refusal takes a place back too" {
    two_slots kernel 4 'MaxConnection 2'
    idle_pool
    wait_until call 1 ask:say line
}

# The backend has only half-closed, and reads on.
still_reading() {
    two_slots "$@"
    callers_start sending 1 ask:finish eof ask: until:later ask:touch:arrived
    callers_start silent 1 ask:finish eof until:later
    wait_until connections_are half-closed=2
    callers_start next 2 ask:say line until:later
    wait_until server_has a accepted=3
    prints 1 server_ends a reset
    stays 2000 server_has a accepted=3
    touch later
    wait_until test -e arrived
    wait_until callers_ended next 'done' 2
    server_has a peak=2
}

@test "a client that has sent since is never cut, and a silent one's backend is reset first: kernel" {
    still_reading kernel 4
}

@test "a client that has sent since is never cut, and a silent one's backend is reset first: relay" {
    still_reading relay 4
}

overridden() {
    two_slots "$@" 'HalfClosedTimeout unlimited'
    idle_pool
    callers_start next 1 ask:say line
    stays 2500 server_has a accepted=2
    ctl set web HalfClosedTimeout 500ms
    wait_until callers_ended next 'done' 1
    wait_until is_idle
}

@test "HalfClosedTimeout overrides it, and changes live: kernel" { overridden kernel 4; }
@test "HalfClosedTimeout overrides it, and changes live: relay" { overridden relay 4; }

@test "a relayed answer that the client has yet to take is not cut off" {
    two_slots relay 4 'HalfClosedTimeout 100ms'
    callers_start c 1 'ask:pour:300000 close' until:later take:300000 eof
    wait_until server_has a accepted=1 open=0
    stays 2000 service_is '.running == 1'
    touch later
    wait_until callers_ended c 'done' 1
}
