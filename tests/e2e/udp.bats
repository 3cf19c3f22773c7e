# UDP sessions: how they begin and end, and what the commands say of them.

load lib/harness
load lib/lifecycle
load lib/udp

# Usage: life_of_a_session LANE FAMILY
life_of_a_session() {
    use_lane "$@"
    udp_start 'LogConnections yes'
    udp_ask c1 port=4001 size=100 reply=300
    udp_ask c2 c3 size=100 reply=300
    udp_ask c{1..3} count=4 size=100 reply=300
    udp_server_has a datagrams=15 ports=3
    prints "$GATEWAY_BACK_IP" udp_distinct a address
    service_is ".open == 3 and .running == 3 and .lanes.$1 == 3 and .directors[0].running == 3"
    sessions_are "length == 3, (.[] | .protocol == \"udp\", .state == \"running\", .lane == \"$1\",
        .listen == \"$GATEWAY:80\", .bytes_from_client == 500, .bytes_to_client == 1500)"

    udp_kill 4001
    wait_until daemon_logged ":4001 .*lane=$1 .*from_client=500 bytes_to_client=1500 .*killed"
    service_is '.open == 2'
    udp_ask c{1..3}
    service_is ".served | .$1 == 4 and add == 4"

    ctl set web SessionTimeout 100ms
    wait_until is_idle
    wait_until prints 4 grep -c 'connection id=' "$PENSTOCK_INSTANCE.log"
}

# bats test_tags=smoke
@test "a session is counted, listed, killed and timed out: kernel" { life_of_a_session kernel 4; }
@test "a session is counted, listed, killed and timed out: relay" { life_of_a_session relay 6; }

talk_one_way() {
    udp_send up1 up2 answers=0 && signal b USR2
}

# bats test_tags=userland
@test "datagrams in either direction keep a session, and a waiter has no SessionTimeout" {
    local lines=("SessionTimeout $(scaled 2)s" 'Balance first' 'MultiMax 1'
        "Director b $BACKEND:8001")
    udp_server_start a 8000
    udp_server_start b 8001
    daemon_start < <(udp_service web :80 "${lines[@]}" &&
        LANE=relay udp_service relayed :81 "${lines[@]}")
    udp_send down1 answers=0
    udp_send down2 answers=0 "to=$GATEWAY:81"
    udp_send up1 answers=0
    udp_send up2 answers=0 "to=$GATEWAY:81"
    udp_send waiter1
    udp_send waiter2 "to=$GATEWAY:81"
    stays "$(scaled 2500)" talk_one_way
    status_is '.services[] | .running == 2 and .waiting == 1 and (.served | add) == 2'
    wait_until udp_are served waiter1 waiter2
}

replies_end_a_session() {
    use_lane "$@"
    udp_start 'Replies 1'
    udp_ask c1
    wait_until is_idle

    # As a resolver does, it sends two queries from one port.
    udp_send c1 answers=0
    udp_ask c1
    stays 100 service_is '.running == 1 and (.served | add) == 2'
    udp_release a
    wait_until prints 3 udp_answers c1
    wait_until is_idle

    ctl set web Replies 3
    udp_ask whole answers=3
    wait_until is_idle
    udp_ask short answers=2
    stays 100 service_is '.running == 1'
    ctl kill web

    ctl set web Replies 0
    udp_send oneway count=20 answers=0
    wait_until udp_heard_in_order a oneway 20
    wait_until is_idle

    backend_is a '.failures == 0'
    ctl set web Replies 1
    ctl set web SessionTimeout 50ms
    udp_send ignored answers=0
    wait_until backend_is a '.failures == 1'
}

silent_session() {
    use_lane "$@"
    udp_start 'Replies 1' "SessionTimeout $(scaled 3)s"
    udp_send ignored answers=0
    stays 100 service_is '.running == 1'
    udp_send ignored answers=0
    wait_until is_idle
    backend_is a '.failures == 1'
}

@test "a session that gets no answer is one failure: kernel" { silent_session kernel 4; }
@test "a session that gets no answer is one failure: relay" { silent_session relay 6; }

@test "a session ends when each request has had its Replies: kernel" { replies_end_a_session kernel 6; }
@test "a session ends when each request has had its Replies: relay" { replies_end_a_session relay 4; }

# Each answer ends a session just as the client's next datagram may be on its way.
back_to_back() {
    use_lane "$@"
    udp_start 'Replies 1' 'MultiMax 2'
    local round
    for round in {1..10}; do
        udp_send c{1..4} count=5
    done
    for round in {1..4}; do
        wait_until prints 50 udp_answers "c$round"
        udp_heard_in_order a "c$round" 50
    done
    udp_are served c{1..4}
    wait_until is_idle
}

@test "no datagram is lost between one session and the next: kernel" { back_to_back kernel 4; }
@test "no datagram is lost between one session and the next: relay" { back_to_back relay 6; }

# What the daemon cannot hold may be lost, but nothing overtakes.
@test "a fast stream stays in order as it moves from the daemon to the kernel" {
    udp_start
    local id
    for id in s{1..8}; do
        daemon_signal STOP
        udp_send "$id" count=20 answers=0
        daemon_signal CONT
        udp_send "$id" count=400 answers=0
    done
    udp_send s{9..16} count=200 answers=0
    wait_until udp_is_read
    for id in s{1..16}; do
        udp_insist "$id"
        udp_heard a number "$id" | sort --check --numeric-sort --unique
    done
    prints "$(seq 20)" head -n 20 <(udp_heard a number s1)
    service_is '.served == {kernel: 16, relay: 0}'
    while_stopped udp_ask s{1..16}
}

answers_come_from_the_address_used() {
    use_lane "$1"
    address_add gateway front 192.0.2.9/24 2001:db8:1::9/64
    daemon_start < <(udp_service web 0.0.0.0:80 && use_family 6 && udp_service six '[::]:80' &&
        udp_service both :81)
    udp_server_start a 8000
    local address port ids=()
    for address in 192.0.2.{1,9} 198.51.100.1 '[2001:db8:'{1::1,1::9,2::1}']'; do
        for port in 80 81; do
            ids+=("c${#ids[@]}")
            udp_send "${ids[-1]}" "to=$address:$port"
        done
    done
    wait_until udp_are served "${ids[@]}"
    udp_ask "${ids[@]}"
    status_is '.open == 12'
}

@test "answers come from the address that the client used: kernel" { answers_come_from_the_address_used auto; }
@test "answers come from the address that the client used: relay" { answers_come_from_the_address_used relay; }

dead_backend() {
    use_lane "$@"
    udp_start 'Balance first' "Director dead $BACKEND:8001"
    udp_send first
    wait_until backend_is dead '.failures == 1 and .running == 0 and .health == "failing"'
    udp_insist first

    # A failing backend still gets a trial each second.
    udp_send c{1..20}
    wait_until prints_number -ge 18 udp_count a clients

    udp_server_start dead 8001
    local trial=0
    wait_until new_client_is_served_by dead
    wait_until backend_is dead '.health == "up"'

    crash a
    udp_send first
    wait_until backend_is a '.failures == 1'
}

new_client_is_served_by() {
    udp_ask "trial$((++trial))" && prints "$1" udp_served_by "trial$trial"
}

@test "a backend's port unreachable ends the session, and others avoid it: kernel" { dead_backend kernel 6; }
@test "a backend's port unreachable ends the session, and others avoid it: relay" { dead_backend relay 4; }

# bats test_tags=userland
@test "sessions are balanced and drained, and their ends are events" {
    udp_server_start b 8001
    udp_start 'Balance round-robin' 'Replies 1' "Director b $BACKEND:8001"
    STDOUT=$WORK/stream spawn events gateway penstock events --json
    wait_until events_hear
    udp_send old{1..6} answers=0
    wait_until udp_server_has a clients=3
    wait_until udp_server_has b clients=3

    spawn drain gateway penstock drain web/a --wait
    wait_until backend_is a '.state == "draining"'
    udp_ask new{1..3}
    prints 'b b b' udp_served_by new{1..3}
    refute has_ended drain
    udp_release a
    reap drain

    ctl drain web
    udp_refused late
    udp_release b
    wait_until udp_are served old{1..6}
    wait_until prints 9 grep -c '"connection"' stream
    json_is "$(gojq -s . stream)" '.[] | select(.event == "connection") |
        .protocol == "udp", .outcome == "finished", .bytes_to_client == 64'
}

events_hear() {
    ctl set web MaxQueue $((1000 + RANDOM)) && grep MaxQueue stream
}

# Usage: late_reply FAMILY ENDING..., a command that ends the sessions.
late_reply() {
    use_family "$1"
    CONDUCTOR='SourcePorts 20001-20002' udp_start
    udp_send gone1 gone2 answers=0
    wait_until udp_server_has a ports=2
    served_only_by kernel
    "${@:2}"
    wait_until is_idle
    ctl set web SessionTimeout 1h

    udp_ask next1 next2
    service_is '.lanes == {kernel: 0, relay: 2} and .relayed.no_source_port == 2'
    udp_release a
    wait_until prints_number -ge 4 kernel_counter backend "$UDP_SENT"
    udp_ask next1 next2
    udp_server_has a ports=4
    prints 0 udp_answers 'gone.'
}

kill_and_crash() {
    ctl kill web && daemon_crash && daemon_start_again
}

time_out_and_take_over() {
    ctl set web SessionTimeout 100ms && wait_until is_idle && daemon_takeover
}

@test "a late reply reaches nobody after a timeout and a takeover" {
    UDP_SENT=UdpOutDatagrams late_reply 4 time_out_and_take_over
}

@test "a late reply reaches nobody after a kill and a crash" {
    UDP_SENT=Udp6OutDatagrams late_reply 6 kill_and_crash
}

@test "a session that had all its Replies frees its source port at once" {
    CONDUCTOR='SourcePorts 20001-20002' udp_start 'Replies 1' 'MultiMax 1'
    udp_ask c{1..50}
    served_only_by kernel
    prints_number -le 2 udp_count a ports
}

# bats test_tags=heavy
@test "a long run of sessions from new ports stays on the kernel lane" {
    udp_start 'Replies 1'
    on client "$E2E/lib/newcomers.py" "$GATEWAY_IP" 80 300 100
    service_is '.served | add == 30000, .relay < 30'
}
