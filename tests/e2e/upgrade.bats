# This version takes up what the previous one stored: by a takeover, and after a crash.
# `make previous` builds that one. Each service has a recording server of the same name.

# bats file_tags=heavy

load lib/harness
load lib/guard
load lib/lifecycle
load lib/policy
load lib/udp
load lib/previous

# shellcheck disable=SC2034
SERVER_HOST=backend
declare -gA PORTS=([kernel]=10 [relay]=11 [busy]=12 [held]=13 [checked]=14 [live]=15 [heavy]=16)
declare -gA UDP_PORTS=([kernel]=20 [relay]=21)

front() {
    echo "$GATEWAY:${PORTS[$1]}"
}

# Usage: tcp_service NAME MULTIMAX [LINE...]
tcp_service() {
    printf '%s\n' "Service $1" "Listen :${PORTS[$1]}" 'QueueTimeout unlimited' "MultiMax $2" "${@:3}" \
        "Director a $BACKEND:80${PORTS[$1]}"
}

configuration() {
    local lane
    for lane in kernel relay; do
        tcp_service "$lane" 3 "Lane $lane" 'MaxConnection 5'
        printf '%s\n' "Service udp-$lane" "Listen udp :${UDP_PORTS[$lane]}" "Lane $lane" \
            'SessionTimeout 1h' 'QueueTimeout unlimited' 'MaxPerClient 3' \
            "Director a $BACKEND:80${UDP_PORTS[$lane]} MultiMax 2"
    done
    tcp_service busy 4
    tcp_service held 1 'AbortHold 3600s'
    # The server of its page listens on IPv4 only.
    BACKEND=198.51.100.2 tcp_service checked 1 'Check http /' 'CheckPort 8080' 'CheckRise 1000' \
        "${QUICK_CHECKS[@]}"
    tcp_service live 1
    tcp_service heavy 2 'SortListen :17' 'Sorter budget MultiMax 1'
    guard_lines guarded :80 'MaxConnection 3'
}

servers_start() {
    local name
    for name in "${!PORTS[@]}"; do
        server_start "$name" "80${PORTS[$name]}"
    done
    for name in kernel relay; do
        udp_server_start "udp-$name" "80${UDP_PORTS[$name]}"
    done
    server_start added 8030
    SERVER_HOST=gateway joined server_start guarded 80
    answers page 8080
    says page 'HTTP/1.1 503 Busy'
}

# Two clients and a stream run, two wait, and one has been refused. So it is with sessions.
lane_fill() {
    local to=to=$GATEWAY:${UDP_PORTS[$1]}
    clients_served "$1-run" 2 "$(front "$1")" --threads 1
    transfer_start "$1-stream" "$(front "$1")" --up 1000000 --down 1000000 --first client
    clients_start "$1-wait" 2 "$(front "$1")" --threads 1
    wait_until service_is '.waiting == 2' "$1"
    clients_refused "$1-early" 1 "$(front "$1")"
    udp_ask "$1"-run{1,2} "$to"
    udp_send "$1-wait" "$to"
    wait_until service_is '.waiting == 1' "udp-$1"
}

churn_until_told() {
    until [[ -e enough ]]; do
        peer churn --seconds 1 --threads 8 --hold-ms 20 --up 10000 --down 10000 --timeout-ms 30000 "$@"
    done
}

busy_goes_on() {
    wait_until prints_number -ge $(($(server_count busy accepted) + 20)) server_count busy accepted
}

# Usage: previous_in_use FAMILY
previous_in_use() {
    use_family "$1"
    # A paused download must back up. Once its server had closed, a waiter could take its slot.
    host_sysctl client ipv4.tcp_rmem='4096 65536 131072'
    servers_start
    configuration >"$PENSTOCK_INSTANCE.conf"
    previous_start
    lane_fill kernel
    lane_fill relay
    admits 3 of 4 guest
    clients_served sorting 1 "$GATEWAY:17"

    clients_served aborted 1 "$(front held)"
    clients_do aborted reset
    wait_until service_is '.closing == 1' held
    wait_until service_is '.directors[0].health == "down"' checked

    ctl set live MaxConnection 3
    ctl add live/added "$BACKEND:8030" MultiMax 2
    ctl drain live/a >/dev/null
    clients_served changed 1 "$(front live)"

    export -f churn_until_told
    STDOUT=$WORK/busy.json spawn churn client bash -c 'churn_until_told "$@"' churn "${SOURCES[@]}" \
        "$(front busy)"
    busy_goes_on
}

# Usage: busy_was JQ_CONDITION, of each second's totals.
busy_was() {
    busy_goes_on
    touch enough
    WITHIN=40 reap churn
    json_is "$(gojq -s . busy.json)" ".[] | $1"
    prints 0 server_ends busy corrupt
    server_has busy peak=4
    wait_until service_is '.open == 0 and .running == 0' busy
}

# With two waiters, the lane is as lane_fill left it.
lane_is_full() {
    service_is ".open == 5 and .lanes.$1 == 3 and .refused.max_connection == 1" "$1"
    clients_refused "$1-late" 1 "$(front "$1")"
    clients_answer "$1-run" 2
    server_has "$1" accepted=3
    transfer_finish "$1-stream"
    wait_until prints 1 server_ends "$1" intact
    wait_until server_has "$1" accepted=4
    clients_do "$1-run" finish
    wait_until server_has "$1" accepted=5 open=2
    server_has "$1" peak=3
    served_only_by "$1" "$1"
}

sessions_are_full() {
    service_is ".open == 3 and .lanes.$1 == 2 and .waiting == 1" "udp-$1"
    udp_refused "$1-late" "to=$GATEWAY:${UDP_PORTS[$1]}"
    udp_ask "$1"-run{1,2}
    udp_server_has "udp-$1" clients=2 ports=2
    ctl set "udp-$1/a" MultiMax 3
    wait_until udp_are served "$1-wait"
}

guard_is_full() {
    service_is '.open == 3 and .refused.max_connection == 1' guarded
    clients_do guest finish "$(clients_in guest served | head -n 1)"
    counts 2 guarded
    admits 1 of 2 next
    server_has guarded peak=3 accepted=4
}

sorter_is_full() {
    clients_refused sorting-late 1 "$GATEWAY:17"
    clients_start light 2 "$(front heavy)"
    wait_until clients_are light served=1 connected=1
    clients_answer sorting 1
    server_has heavy accepted=2
}

changes_hold() {
    clients_start more 3 "$(front live)" --threads 1
    wait_until clients_are more served=1 connected=1 refused=1
    server_has added accepted=2
    server_has live accepted=0
}

take_over() {
    previous_in_use "$1"
    # Only its history keeps the backend down from here on.
    says page 'HTTP/1.1 200 OK'
    daemon_takeover
    is_this_version
    busy_was '.errors == 0'
    for lane in kernel relay; do
        lane_is_full "$lane"
        prints "$(echo "$lane"-{run1,run2,stream,wait1,wait2})" server_order "$lane"
        sessions_are_full "$lane"
    done
    service_is '.served.relay == 5 and .relayed.configured == 5' relay
    guard_is_full
    sorter_is_full
    changes_hold

    clients_waiting behind 1 "$(front held)"
    clients_waiting patient 1 "$(front checked)"
    service_is '.closing == 1 and .waiting == 1' held
    service_is '.waiting == 1 and .directors[0].checks_failed > 0' checked
    server_has held accepted=1
    server_has checked accepted=0
    ctl set checked/a CheckRise 1
    wait_until server_has checked accepted=1
}

@test "a takeover from the previous version keeps everything: IPv4" { take_over 4; }
@test "a takeover from the previous version keeps everything: IPv6" { take_over 6; }

adopt() {
    previous_in_use "$1"
    # A held SYN that is sent again meanwhile would be refused, and a later one not.
    drop client output tcp dport "${PORTS[kernel]}" 'tcp flags == syn'
    daemon_crash
    clients_answer kernel-run 2
    wait_until clients_are relay-run reset=2
    daemon_start_again
    is_this_version
    drop_nothing client
    busy_was '.connections > 0'

    # A held SYN is sent again by its client, and a datagram is not.
    WITHIN=60 wait_until service_is '.waiting == 2' kernel
    lane_is_full kernel
    udp_send kernel-wait
    wait_until service_is '.waiting == 1' udp-kernel
    sessions_are_full kernel
    guard_is_full
    sorter_is_full
    changes_hold

    service_is '.open == 0' relay
    clients_start relay-new 6 "$(front relay)" --threads 1
    wait_until clients_are relay-new served=3 connected=2 refused=1
    server_has relay peak=3
}

@test "what the previous version left at a crash is adopted exactly: IPv4" { adopt 4; }
@test "what the previous version left at a crash is adopted exactly: IPv6" { adopt 6; }
