# A client that never pauses must not keep its session on a backend that cannot serve it.

load lib/harness
load lib/lifecycle
load lib/policy
load lib/udp

# Usage: two_servers_start [LINE...]. Sessions go to "old" for as long as they can, and then to "a".
two_servers_start() {
    udp_server_start old 8001
    [[ $* == *SessionTimeout* ]] || set -- "$@" "SessionTimeout $(scaled 1)s"
    udp_start 'Balance first' 'LogConnections yes' "$@" "Director old ${OLD:-$BACKEND}:8001"
}

# Usage: reaches SERVER ID [KEY=VALUE...]. Sends one more datagram.
reaches() {
    udp_send "${@:2}" && [[ -n $(udp_heard "$1" id "$2") ]]
}

# Usage: one_way_sender_leaves COMMAND... No datagram is lost, since "old" stays on.
one_way_sender_leaves() {
    wait_until reaches old log answers=0
    "$@"
    wait_until reaches a log answers=0
    wait_until daemon_logged 'outcome=backend_left'
    service_is '[.directors[].failures] | add == 0'
}

removed_and_drained() {
    use_lane "$@"
    two_servers_start
    udp_ask stream
    one_way_sender_leaves drain_beside_a_stream
    served_only_by "$1"
    prints old udp_served_by stream
}

stream_and_log() {
    udp_ask stream && udp_send log answers=0
}

drain_beside_a_stream() {
    ctl drain web/old && stays "$(scaled 1500)" stream_and_log && prints 1 udp_count a clients
}

@test "a one-way sender leaves a drained backend, and an answered stream stays: kernel" { removed_and_drained kernel 4; }
@test "a one-way sender leaves a drained backend, and an answered stream stays: relay" { removed_and_drained relay 6; }

@test "a sender leaves a backend that is removed" {
    use_lane relay
    two_servers_start
    one_way_sender_leaves ctl remove web/old
    wait_until service_is '.directors | length == 1'
}

@test "a sender leaves a backend that its agent drains" {
    answers agent 9000
    two_servers_start 'AgentInterval 50ms'
    ctl set web/old Agent 9000
    one_way_sender_leaves says agent drain
}

@test "a sender leaves the address that a reload has replaced" {
    two_servers_start
    one_way_sender_leaves reload_edited '/Director a /d; s/:8001/:8000/'
}

restart_without_old() {
    daemon_crash && sed -i '/Director old/d' "$PENSTOCK_INSTANCE.conf" && daemon_start_again &&
        udp_send log answers=0 && ctl set web SessionTimeout "$(scaled 1)s"
}

@test "an adopted sender leaves a backend that the new daemon does not know" {
    two_servers_start 'SessionTimeout 1h'
    one_way_sender_leaves restart_without_old
}

@test "a sender leaves a service that is removed, for the one that has its address" {
    two_servers_start
    udp_server_start b 8002
    reload_edited "\$a Service other\nListen udp :81\nDirector b $BACKEND:8002"
    wait_until reaches old log answers=0
    reload_edited '/Service web/,/Director a /d; s/udp :81/udp :81\nListen udp :80/'
    wait_until reaches b log answers=0
}

is_refused() {
    udp_send "$@" && wait_until udp_is_read && udp_are refused "$1"
}

@test "a sender does not keep a drained conductor open" {
    two_servers_start
    wait_until reaches old log answers=0
    ctl drain conductor
    wait_until is_refused log answers=0
    is_idle
}

@test "a sender leaves a backend that is down, long before SessionTimeout" {
    server_start checked 9001
    server_start other 9000
    two_servers_start 'SessionTimeout 1h' 'Check tcp' 'CheckPort 9000' "${QUICK_CHECKS[@]}"
    ctl set web/old CheckPort 9001
    wait_until service_is '[.directors[].health] == ["up", "up"]'
    one_way_sender_leaves crash checked
}

requests_leave() {
    use_lane "$@"
    two_servers_start 'Replies 1'
    udp_send resolver answers=0
    udp_ask resolver
    ctl drain web/old
    wait_until reaches a resolver
    wait_until backend_is old '.running == 0 and .failures == 0'
}

@test "a client that is owed a lost answer does not keep a drain open: kernel" { requests_leave kernel 6; }
@test "a client that is owed a lost answer does not keep a drain open: relay" { requests_leave relay 4; }

# Usage: silent_backend LANE FAMILY [LINE...]
silent_backend() {
    use_lane "$1" "$2"
    two_servers_start "${@:3}"
    # It must be answered for over a second, counted from the start of its session.
    udp_ask stream
    stays 1200 udp_ask stream
    signal old STOP
    wait_until reaches a stream
    backend_is old '.failures == 1 and .health == "failing"'
    signal old CONT
}

@test "a stream leaves a backend that has fallen silent: kernel" { silent_backend kernel 4; }
@test "a stream leaves a backend that has fallen silent: relay" { silent_backend relay 6; }

@test "requests leave a silent backend, and keep its slot while it may work on them" {
    two_servers_start 'Replies 1' 'TotalMultiMax 1' "SessionTimeout $(scaled 2)s"
    wait_until is_waiting resolver answers=0
    backend_is old '.running == 1 and .failures == 1'
    stays 500 udp_server_has a datagrams=0
    wait_until udp_server_has a clients=1
}

is_waiting() {
    udp_send "$@" && service_is '.waiting == 1'
}

@test "a stream that is answered only at its start stays, as does one that never is" {
    two_servers_start "SessionTimeout $(scaled 700)ms"
    udp_ask upload
    stays "$(scaled 2200)" udp_send upload log answers=0
    udp_server_has old ports=2
    service_is '(.served | add) == 2 and .directors[0].failures == 0'
}

# A host that is gone draws "host unreachable", which a socket does not report unless asked.
missing_host() {
    use_lane "$@"
    on gateway sysctl -qw net.ipv{4,6}.neigh.back.retrans_time_ms=50
    OLD=$3 two_servers_start
    wait_until reaches a log answers=0
    backend_is old '.failures >= 1'
}

@test "a sender leaves a host that is gone: kernel" { missing_host kernel 4 198.51.100.77; }
@test "a sender leaves a host that is gone: relay" { missing_host relay 6 '[2001:db8:2::77]'; }

@test "a slow sender is not the trial of the backend that has refused it" {
    two_servers_start 'SessionTimeout 1h'
    crash old
    udp_refused log
    # The backend is due for a trial after a second.
    sleep 1.1
    udp_ask log
    backend_is old '.failures == 1'
}
