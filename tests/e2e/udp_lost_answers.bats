# Requests that get no answer: when their slots and ports come back, and who is blamed.

load lib/harness
load lib/lifecycle
load lib/udp

# Usage: skip_one ID. The server ignores one request, and answers one that is clearly later.
skip_one() {
    udp_send "$1" answers=0
    wait_until prints "$1" udp_distinct a id "$1"
    sleep 0.03
    udp_ask "after-$1"
}

# Usage: lossy_start [LINE...]. The daemon has seen one loss, and SessionTimeout then frees no slot.
lossy_start() {
    udp_start 'Replies 1' "SessionTimeout $(scaled 1)s" 'LogConnections yes' "$@"
    skip_one first
    wait_until is_idle
    ctl set web SessionTimeout 1h
}

goes_on_answering() {
    use_lane "$@"
    lossy_start 'MultiMax 4'
    local round
    for round in {1..12}; do
        skip_one "lost$round"
        ((round != 6)) || daemon_takeover
    done
    wait_until daemon_logged 'outcome=answer_lost'
    backend_is a '.failures == 0'
    served_only_by "$1"
}

@test "lost answers do not use up the slots: kernel" { goes_on_answering kernel 4; }
@test "lost answers do not use up the slots: relay" { goes_on_answering relay 6; }

@test "lost answers do not use up MaxConnection" {
    lossy_start 'MaxConnection 5'
    udp_ask fast{1,2}
    udp_send lost{1..3} answers=0
    skip_one lost4
    wait_until service_is '.open < 4'
}

@test "a backend that stalls keeps its slots, and a late answer arrives while there is room" {
    lossy_start 'MultiMax 4'
    skip_one late
    stays 700 service_is '.running == 1'
    udp_release a
    wait_until udp_are served late

    udp_send stalled{1..4} answers=0
    udp_send waiter
    stays 1200 prints '' udp_distinct a id waiter
    udp_release a
    wait_until udp_are served stalled{1..4} waiter
}

# Usage: four_slow_requests PREFIX MILLISECONDS. They keep their slots for so long, and are answered.
four_slow_requests() {
    udp_send "$1"{1,2} answers=0
    skip_one "${1}3"
    udp_send "${1}4" answers=0
    udp_send "$1-waiter"
    stays "$2" prints '' udp_distinct a id "$1-waiter"
    udp_release a
    wait_until udp_are served "$1"{1..4} "$1-waiter"
}

@test "no slot is taken early from a backend that has lost nothing" {
    udp_start 'Replies 1' 'MultiMax 4'
    four_slow_requests slow 1000
}

@test "a backend's slow answers are learnt, and then waited for" {
    lossy_start 'MultiMax 4'
    udp_ask fast{1,2}
    udp_send slow{1,2} answers=0
    skip_one slow3
    udp_send slow4 answers=0
    wait_until daemon_logged 'outcome=answer_lost'
    # One of them is kept, to show that the backend is slower than it was.
    sleep "$(scaled 2)"
    udp_release a
    wait_until is_idle
    four_slow_requests again 1200
}

@test "a surge of missing answers is not taken for more loss" {
    lossy_start 'MultiMax 16'
    udp_send surge{1..14} answers=0
    skip_one surge15
    udp_send waiter{1..10} answers=0
    wait_until prints_number -ge 2 waiters_heard
    stays 1000 prints_number -le 3 waiters_heard
}

waiters_heard() {
    udp_heard a id 'waiter.*' | wc -l
}

@test "a killed request keeps its slot for as long as answers take" {
    udp_start 'Replies 1' 'MultiMax 1'
    udp_send slow answers=0
    stays "$(scaled 1000)" udp_are sent slow
    udp_release a
    wait_until is_idle
    udp_send killed answers=0
    wait_until udp_server_has a clients=2
    ctl kill web
    udp_send waiter
    stays 400 udp_server_has a clients=2
    wait_until udp_are served waiter
}

# Usage: hold_outlasts LANE COMMAND. The one answer so far took 3 s, so the hold is 4.5 s or more.
hold_outlasts() {
    use_lane "$1"
    udp_start 'Replies 1' 'MultiMax 1'
    udp_send slow answers=0
    stays "$(scaled 3000)" udp_are sent slow
    udp_release a
    wait_until is_idle
    udp_send cut answers=0
    wait_until udp_server_has a clients=2
    "$2"
    sessions_are 'map(.state) == ["closing"]'
    udp_send waiter
    stays 300 udp_server_has a clients=2
    ctl kill "$(ctl connections --json | gojq '.connections[] | select(.state == "closing").id')"
    wait_until udp_are served waiter
    prints '[]' bpftool --json map dump pinned "$(daemon_pins)/closing"
}

kill_and_crash() { ctl kill web && daemon_crash_and_start; }
kill_and_take_over() { ctl kill web && daemon_takeover; }
stop_and_start() { daemon_stop && daemon_start_again; }

@test "a killed request's slot outlasts a crash" { hold_outlasts kernel kill_and_crash; }
@test "a killed request's slot outlasts a takeover" { hold_outlasts kernel kill_and_take_over; }
@test "a relayed request's slot outlasts a stop" { hold_outlasts relay stop_and_start; }

@test "the ports of lost answers rest briefly once half are taken" {
    CONDUCTOR='SourcePorts 20001-20008' lossy_start 'MultiMax 4'
    local round=0
    until service_is '.relayed.no_source_port > 0' >/dev/null 2>&1; do
        ((++round < 20))
        skip_one "lost$round"
    done
    wait_until is_served_by_the_kernel
}

is_served_by_the_kernel() {
    local id=new$SRANDOM
    udp_ask "$id" && prints_number -le 20008 udp_distinct a port "$id"
}

@test "a datagram that the gateway cannot send is no failure of the backend" {
    use_lane relay
    udp_start 'Replies 1' 'SessionTimeout 100ms'
    on gateway nft 'add table inet own; add chain inet own out { type filter hook output priority 0; }
        add rule inet own out udp dport 8000 drop'
    udp_send dropped
    wait_until service_is '.datagrams_dropped == 1 and .open == 0'
    backend_is a '.failures == 0'
    on gateway nft delete table inet own
    udp_ask dropped
}

@test "the gateway's lack of ports is no failure of the backend" {
    use_lane relay
    udp_start 'QueueTimeout 100ms'
    on gateway sysctl -qw net.ipv4.ip_local_port_range='40000 40001'
    udp_ask c1 c2
    udp_refused c3
    backend_is a '.failures == 0 and .health != "failing"'
}
