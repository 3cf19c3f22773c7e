# A client leaves while its backend works. The slot stays taken until that work is over.

load lib/harness
load lib/lifecycle
load lib/scripted

# Two clients ask, close and are gone. The backend then sends a notice, and works until `over`.
abandon_work() {
    call 2 'ask:until:gone say until:over'
    touch gone
    wait_until connections_are absorbing=2
}

others_wait_until_the_work_is_over() {
    callers_start next 2 ask:say line
    wait_until service_is '.waiting == 2'
    stays "${1:-300}" server_has a accepted=2
    touch over
    wait_until callers_ended next 'done' 2
    wait_until is_idle
    server_has a accepted=4 peak=2
}

notice() {
    two_slots "$@"
    abandon_work
    others_wait_until_the_work_is_over 1000
    prints 0 server_ends a reset
    served_only_by "$LANE"
}

# bats test_tags=smoke
@test "output for a client that has closed keeps the slot: kernel, IPv4" { notice kernel 4; }
@test "output for a client that has closed keeps the slot: kernel, IPv6" { notice kernel 6; }
@test "output for a client that has closed keeps the slot: relay" { notice relay 4; }
@test "output for a client that has closed keeps the slot: relay, on a worker" {
    use_lane relay
    worker_start a 8000
    daemon_start < <(printf '%s\n' 'Workers 2' 'SpreadAbove 0%' 'Service web' 'Listen :80' \
        'Lane relay' "Director a $BACKEND:8000 MultiMax 2")
    abandon_work
    others_wait_until_the_work_is_over
}

# The client's host forgets the connection, and answers the gateway's probe with a reset.
silent_work() {
    host_sysctl client ipv4.tcp_fin_timeout=1
    two_slots "$@" 'ProbeAfter 2s'
    call 2 ask:until:over
    wait_until connections_are absorbing=2
    others_wait_until_the_work_is_over 4000
}

@test "silent work outlasts a closed client's probes: kernel" { silent_work kernel 4; }
@test "silent work outlasts a closed client's probes: relay" { silent_work relay 6; }

killed_after_closing() {
    two_slots "$@"
    call 2 ask:until:over
    wait_until connections_are half-closed=2
    ctl kill web
    connections_are absorbing=2
    others_wait_until_the_work_is_over
}

@test "kill keeps the slot of a client that had closed: kernel" { killed_after_closing kernel 6; }
@test "kill keeps the slot of a client that had closed: relay" { killed_after_closing relay 4; }

endless_output() {
    two_slots "$@"
    call 1 'ask:until:gone stream:0'
    touch gone
    wait_until prints 1 server_ends a reset
    wait_until is_idle
    prints_number -le 5000 kernel_counter backend TcpOutSegs
}

@test "an endless download for a client that has gone is stopped: kernel" { endless_output kernel 4; }
@test "an endless download for a client that has gone is stopped: relay" { endless_output relay 6; }

# bats test_tags=heavy
@test "a slow endless stream for a client that has gone is stopped" {
    two_slots kernel 4
    call 1 'ask:until:gone stream:0.3'
    ctl set web Lane relay
    call 1 'ask:until:gone stream:0.3'
    touch gone
    callers_start next 2 ask:say line
    WITHIN=40 wait_until callers_ended next 'done' 2
    wait_until prints 2 server_ends a reset
    server_has a peak=2
}

endless_work() {
    two_slots "$@" 'AbsorbTimeout 1s' 'AbortHold 0'
    abandon_work
    wait_until is_idle
    wait_until prints 0 sockets backend state close-wait
}

@test "AbsorbTimeout resets a backend that never closes: kernel" { endless_work kernel 4; }
@test "AbsorbTimeout resets a backend that never closes: relay" { endless_work relay 4; }

@test "AbsorbTimeout 0 passes the reset on at once" {
    two_slots kernel 4 'AbsorbTimeout 0'
    call 1 'ask:until:gone say until:over'
    touch gone
    wait_until is_idle
    prints 0 sockets backend state close-wait
}

@test "a client that dies before all its data has arrived is passed on as a reset" {
    two_slots kernel 4
    callers_start c 1 'ask:touch:started until:gone say until:over' until:lossy ask:say
    wait_until test -e started
    drop backend input tcp flags '& (psh | fin) != 0'
    touch lossy
    reap c
    wait_until connections_are half-closed=1
    on client ss -Kt state fin-wait-1 >/dev/null
    touch gone
    wait_until prints 0 sockets backend state established
    wait_until is_idle
}

@test "a backend that vanishes while it is absorbed loses the slot" {
    two_slots kernel 4 'ProbeAfter 1s'
    abandon_work
    drop backend input tcp dport 8000
    wait_until is_idle
}

@test "a new connection from the same port does not end the absorbing" {
    host_sysctl client ipv4.ip_local_port_range='40000 40000'
    two_slots kernel 4
    call 1 'ask:until:gone say until:again say say touch:said until:over'
    touch gone
    wait_until connections_are absorbing=1
    call 1 ask:say line
    touch again
    wait_until test -e said
    stays 500 connections_are absorbing=1
    touch over
    wait_until is_idle
    prints 0 server_ends a reset
}

@test "a kill by id resets a backend that is absorbed, and another frees the slot" {
    two_slots kernel 4 'AbortHold 1h'
    abandon_work
    run ctl kill web
    connections_are absorbing=2
    local id
    id=$(connections_of '.[0].id')
    ctl kill "$id"
    connections_are absorbing=1 closing=1
    wait_until prints 1 sockets backend state close-wait
    ctl kill "$id"
    service_is '.directors[0].running == 1'
}

# Usage: absorbing_outlasts LANE COMMAND...
absorbing_outlasts() {
    two_slots "$1" 4
    abandon_work
    "${@:2}"
    connections_are absorbing=2
    others_wait_until_the_work_is_over
}

stop_and_restart() {
    daemon_stop && daemon_start_again
}

@test "absorbing outlasts a takeover: kernel" { absorbing_outlasts kernel daemon_takeover; }
@test "absorbing outlasts a takeover: relay" { absorbing_outlasts relay daemon_takeover; }
@test "absorbing outlasts a crash" { absorbing_outlasts kernel daemon_crash_and_start; }
@test "absorbing outlasts a stop" { absorbing_outlasts kernel stop_and_restart; }

@test "absorbing that begins in the daemon's last moment outlasts the stop" {
    two_slots kernel 4
    call 2 'ask:until:gone say until:over'
    daemon_signal STOP
    touch gone
    wait_until prints 0 sockets client state fin-wait-2
    daemon_signal TERM
    daemon_signal CONT
    reap "$PENSTOCK_INSTANCE"
    daemon_start_again
    connections_are absorbing=2
    others_wait_until_the_work_is_over
}

@test "a client that dies while no daemon runs keeps its slot" {
    two_slots kernel 6
    call 2 'ask:until:gone say touch:said until:over'
    daemon_crash
    touch gone
    wait_until prints 0 sockets client state fin-wait-2
    daemon_start_again
    connections_are absorbing=2
    others_wait_until_the_work_is_over
}
