# What a check costs a backend, what it finds out about a full one, and the wait for its first result.

load lib/harness
load lib/lifecycle
load lib/policy
load lib/pressure

# Usage: checked_start privileged|unprivileged LINE...
checked_start() {
    local under=(env)
    [[ $1 == privileged ]] || under=(setpriv '--bounding-set=-all,+net_bind_service')
    daemon_start_under "${under[@]}" < <(printf '%s\n' 'Service web' 'Listen :80' "${@:2}" \
        "Director a $BACKEND:8000")
}

tcp_check_is_unseen() {
    use_family "$2"
    server_start a 8000
    tally backend input tcp dport 8000 tcp flags syn
    checked_start "$1" 'MultiMax 1' 'Check tcp' 'SendProxy v1' "${QUICK_CHECKS[@]}"
    wait_until prints_number -ge 5 tallied backend
    backend_is a '.health == "up" and .checks_failed == 0'
    server_has a accepted=0
    crash a
    wait_until backend_is a '.health == "down" and .health_detail == "Connection refused"'
}

@test "the application never sees a TCP check: IPv4" { tcp_check_is_unseen privileged 4; }
@test "the application never sees a TCP check: unprivileged" { tcp_check_is_unseen unprivileged 6; }

leaves_nothing_half_open() {
    use_family "$1"
    server_start a 8000
    # The host would reset a repeated SYN-ACK too, so only the first gets through.
    counting_rule loss drop backend output tcp sport 8000 numgen inc mod 1000000 '>' 0
    checked_start privileged 'Check tcp' 'CheckInterval 1h'
    wait_until backend_is a '.health == "up"'
    wait_until prints 0 sockets backend state syn-recv
    prints 1 kernel_counter backend TcpExtEmbryonicRsts
}

@test "a TCP check leaves nothing half-open: IPv4" { leaves_nothing_half_open 4; }
@test "a TCP check leaves nothing half-open: IPv6" { leaves_nothing_half_open 6; }

@test "a daemon that stops or dies in mid-check does not finish the handshake" {
    server_start a 8000
    drop backend input tcp dport 8000
    checked_start privileged 'Check tcp' 'CheckTimeout 1h'
    wait_until prints_number -ge 1 dropped backend
    daemon_signal STOP
    drop_nothing backend
    wait_until prints 1 sockets backend state syn-recv
    stays 400 server_has a accepted=0
    daemon_crash
    wait_until prints 0 sockets backend state syn-recv
    server_has a accepted=0
}

# bats test_tags=userland
@test "a TCP check finds a Unix socket's server without connecting" {
    server_start a 8000
    spawn bridge backend socat "UNIX-LISTEN:$WORK/app.sock,fork" TCP:127.0.0.1:8000
    wait_until test -S app.sock
    daemon_start < <(printf '%s\n' 'Service web' 'Listen :80' 'Check tcp' "${QUICK_CHECKS[@]}" \
        "Director a unix:$WORK/app.sock")
    clients_served c 1 "$GATEWAY:80"
    stays 200 server_has a accepted=1
    clients_do c finish
    wait_until is_idle
    crash bridge
    wait_until backend_is a '.health == "down" and .health_detail == "Connection refused"'
}

# Usage: full_backend_dies LANE CHECK
full_backend_dies() {
    use_lane "$1"
    http_server_start a 8000
    http_server_start spare 8001
    service_start "Check $2" 'MultiMax 2' 'CheckInterval 50ms' "CheckTimeout $(scaled 200)ms" \
        'CheckFall 2' "Director spare $BACKEND:8001 Backup"
    clients_served pool 2 "$GATEWAY:80"
    drop backend input tcp dport 8000
    clients_served c 1 "$GATEWAY:80"
    backend_is a '.health == "down" and .running == 2'
    backend_is spare '.running == 1'

    drop_nothing backend
    wait_until backend_is a '.health == "up" and .running == 2'
    server_has a peak=2
}

@test "a full backend is found dead, and found back: tcp" { full_backend_dies kernel tcp; }
@test "a full backend is found dead, and found back: http" { full_backend_dies relay 'http /'; }

# bats test_tags=userland
@test "a handshake does not undo what an HTTP check found" {
    http_server_start a 8000
    service_start 'Check http /' 'MultiMax 2' "${QUICK_CHECKS[@]}"
    clients_served pool 1 "$GATEWAY:80"
    ctl set web/a CheckStatus 204
    wait_until backend_is a '.health == "down"'
    ctl set web/a MultiMax 1
    tally backend input tcp dport 8000 tcp flags syn
    wait_until prints_number -ge 5 tallied backend
    backend_is a '.health == "down" and .health_detail == "HTTP status 200"'
}

@test "a backend that is full after a crash shows as up, and is checked before its next client" {
    use_lane kernel
    http_server_start a 8000
    service_start 'Check http /' 'MultiMax 2' 'CheckInterval 1h'
    clients_served pool 2 "$GATEWAY:80"
    daemon_crash
    config_edit '/^Check http/a CheckStatus 204'
    daemon_start_again
    wait_until backend_is a '.health == "up" and .running == 2'
    clients_start c 2 "$GATEWAY:80"
    wait_until service_is '.waiting == 2'
    clients_do pool finish
    wait_until backend_is a '.health == "down" and .running == 0'
    clients_are c served=0
    server_has a peak=2
}

# A check of port 8080 gets no answer until `signal page CONT`.
page_is_slow() {
    http_server_start page 8080 "$1"
    signal page STOP
    SLOW_CHECK='Check http / CheckPort 8080 CheckTimeout 1h'
}

# bats test_tags=userland
@test "clients wait for the first result, neither refused nor sent to a Backup" {
    page_is_slow 200
    directors_start 'MaxQueue 0;SlowStart 1h' "a MultiMax 2 $SLOW_CHECK" 'spare Backup'
    clients_waiting c 2 "$GATEWAY:80"
    backend_is a '.health == "checking" and .running == 0'
    signal page CONT
    wait_until prints 'a a' served_by c

    signal page STOP
    ctl set web/a MultiMax 3
    daemon_takeover
    clients_served kept 1 "$GATEWAY:80"
    server_has spare accepted=0
}

# bats test_tags=userland
@test "a backend that is added, or gets another check, has no client before the result" {
    page_is_slow 503
    server_start replica 8001
    directors_start 'MultiMax 1' a
    clients_served first 1 "$GATEWAY:80"
    clients_waiting c 1 "$GATEWAY:80"
    reload_edited "\$a Director replica $BACKEND:8001 Check tcp CheckPort 8080 MultiMax 0"
    wait_until backend_is replica '.health == "up"'
    reload_edited "s|Check tcp CheckPort 8080 MultiMax 0|$SLOW_CHECK|"
    reload_edited "\$a Director other $BACKEND:8001 $SLOW_CHECK"
    backend_is replica '.health == "checking"'
    backend_is other '.health == "checking"'
    signal page CONT
    wait_until status_is '.services[0].directors[1:][].health == "down"'
    server_has replica accepted=0
}

# bats test_tags=userland
@test "heavy clients wait for their sorter's first result, and others pass them" {
    page_is_slow 200
    server_start a 8000
    server_start sorter 8001
    service_start 'SortListen :81' "Sorter sorter $BACKEND:8001 MultiMax 2 $SLOW_CHECK"
    clients_waiting heavy 2 "$GATEWAY:81"
    clients_served light 1 "$GATEWAY:80"
    server_has sorter accepted=0
    signal page CONT
    wait_until prints 'sorter sorter' served_by heavy
}

# bats test_tags=userland
@test "an HTTP check sends its real ends and the port, and reads past interim responses" {
    answers page 8000
    says page $'HTTP/1.1 103 Early Hints\r\nLink: <'"$(printf '/%0600d' 0)"$'>\r\n\r\nHTTP/1.1 200 OK'
    echo "$BACKEND_IP app.example" >hosts
    # shellcheck disable=SC2016
    daemon_start_under unshare --mount sh -c 'mount --bind "$0" /etc/hosts && exec "$@"' \
        "$WORK/hosts" < <(printf '%s\n' 'Service web' 'Listen :80' 'Check http /' 'SendProxy v1' \
            'Director a app.example:8000')
    wait_until backend_is a '.health == "up" and .checks_failed == 0'
    wait_until grep -F $'Host: app.example:8000\r' page.heard
    grep -E "^PROXY TCP4 198.51.100.1 $BACKEND_IP [0-9]+ 8000"$'\r' page.heard
}

# bats test_tags=userland
@test "an agent's line may end in a carriage return alone" {
    server_start a 8000
    answers agent 9000
    printf 'drain\r' >agent.says
    service_start 'Agent 9000'
    wait_until backend_is a '.agent.mode == "drain"'
}

# bats test_tags=userland
@test "a DNS check asks again when its query is lost" {
    spawn count backend socat -u UDP-RECV:8000 "OPEN:$WORK/queries,creat"
    wait_until test -e queries
    service_start 'Check dns www.example' 'CheckInterval 1h' 'CheckTimeout 1s'
    wait_until backend_is a '.checks_failed == 1'
    prints_number -ge 2 queries_heard
}

queries_heard() {
    grep -ao example queries | wc -l
}
