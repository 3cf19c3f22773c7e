# A backend is not blamed for a moment's trouble, for being busy, or for what the gateway lacks.

load lib/harness
load lib/lifecycle
load lib/policy

queue_outlasts_restart() {
    use_lane "$@"
    server_start a 8000
    service_start 'MultiMax 2' "ConnectTimeout $(scaled 20)s"
    clients_served first 2 "$GATEWAY:80"
    clients_start c 4 "$GATEWAY:80" --threads 1
    wait_until service_is '.waiting == 4'
    # A dying process may close its listener last, and take a waiter or two with it.
    refuse_syns 8000
    crash a
    wait_until backend_is a '.failures >= 6'
    server_start a 8000
    drop_nothing backend
    wait_until clients_are c served=2
    prints 'c1 c2' in_order_of_id clients_in c served
    service_is '.waiting == 2 and (.refused | add) == 0'
    server_has a peak=2
}

in_order_of_id() {
    "$@" | sort -V | paste -s -d ' '
}

@test "without a check, the queue outlasts a restart: kernel" { queue_outlasts_restart kernel 4; }
@test "without a check, the queue outlasts a restart: relay" { queue_outlasts_restart relay 6; }

@test "without a check, clients are refused once the backend has failed for ConnectTimeout" {
    use_lane kernel
    service_start 'ConnectTimeout 500ms'
    clients_refused c 1 "$GATEWAY:80"
    prints_number -ge 480 clients_lifetime c
    local failures
    failures=$(status_of '.services[0].directors[0].failures')
    ((failures < 20)) || fail "$failures tries in half a second"
    clients_refused late 1 "$GATEWAY:80"
    service_is ".refused.backend_failed == 2 and .directors[0].failures == $failures + 1"
}

hiccup() {
    use_lane "$1"
    server_start page 8080
    directors_start "Check tcp;CheckPort 8080;CheckInterval 1h;$2" a 'spare Backup'
    refuse_syns 8000
    clients_start c 20 "$GATEWAY:80"
    wait_until backend_is a '.failures >= 20'
    drop_nothing backend
    wait_until clients_are c served=20
    server_has spare accepted=0
}

@test "refused connects send nobody to a Backup while the check passes" { hiccup relay 'CheckPassive no'; }
@test "a burst of refused connects counts as one" { hiccup kernel 'CheckFall 10'; }

# bats test_tags=userland
@test "a gateway without ports leaves its backend up, and its clients wait" {
    use_lane relay
    server_start a 8000
    server_start spare 8001
    host_sysctl gateway 'ipv4.ip_local_port_range=3000 3003'
    service_start 'Check tcp' 'OnDown reset' "${QUICK_CHECKS[@]}" \
        "Director spare $BACKEND:8001 Backup"
    clients_served first 4 "$GATEWAY:80"
    clients_waiting c 2 "$GATEWAY:80"
    wait_until backend_is a '.health_detail // "" | test("the gateway cannot check")'
    stays 300 backend_is a '.health == "up" and .failures == 0 and .checks_failed == 0'
    clients_answer first 4
    clients_do first reset
    wait_until prints 'a a' served_by c
}

# bats test_tags=userland
@test "a Source that is not on the gateway is not the backend's fault" {
    server_start a 8000
    service_start 'Check tcp' 'Source 198.51.100.9' "${QUICK_CHECKS[@]}"
    clients_waiting c 1 "$GATEWAY:80"
    backend_is a '.health == "checking" and .checks_failed == 0'
    address_add gateway back 198.51.100.9/24
    wait_until clients_are c served=1
}

# bats test_tags=userland
@test "a Unix socket with a full queue is busy, and failing only after ConnectTimeout" {
    server_start a 8000
    spawn bridge backend socat "UNIX-LISTEN:$WORK/app.sock,fork,backlog=1" TCP:127.0.0.1:8000
    wait_until test -S app.sock
    daemon_start < <(printf '%s\n' 'Service web' 'Listen :80' 'ConnectTimeout 1h' \
        "Director a unix:$WORK/app.sock")
    signal bridge STOP
    clients_waiting c 6 "$GATEWAY:80"
    wait_until service_is '.waiting == 4'
    signal bridge CONT
    wait_until clients_are c served=6
    backend_is a '.health == "up" and .failures == 0'

    signal bridge STOP
    ctl set web ConnectTimeout 200ms
    clients_start more 3 "$GATEWAY:80"
    wait_until service_is '.refused.backend_failed == 1'
}

@test "a backend that drops some SYNs while it takes others is only busy" {
    server_start a 8000
    service_start 'Check tcp' 'CheckInterval 50ms' 'CheckFall 1' "CheckTimeout $(scaled 700)ms"
    wait_until backend_is a '.health == "up"'
    spawn steady client bash -c "while peer churn $GATEWAY:80; do sleep 0.05; done"
    wait_until prints_number -ge 1 server_count a accepted
    # The kernel lane's ports are above these.
    drop backend input tcp dport 8000 tcp sport 32768-60999
    wait_until prints_number -ge 3 dropped backend
    backend_is a '.health == "up" and .checks_failed == 0'
    crash steady
    wait_until backend_is a '.health == "down"'
}

@test "a connect that times out while others succeed is tried again without blame" {
    use_lane relay
    server_start a 8000
    service_start "ConnectTimeout $(scaled 2)s"
    host_sysctl gateway 'ipv4.ip_local_port_range=3000 3001'
    drop backend input tcp sport 3000-3001
    clients_waiting c 1 "$GATEWAY:80"
    wait_until prints_number -ge 1 dropped backend
    host_sysctl gateway 'ipv4.ip_local_port_range=4000 4099'
    clients_served other 1 "$GATEWAY:80"
    wait_until clients_are c served=1
    backend_is a '.health == "up" and .failures == 0'
}

# bats test_tags=userland
@test "timeouts that ran out while the daemon stood still count against nobody" {
    use_lane relay
    server_start a 8000
    service_start 'Check tcp' 'CheckFall 1' 'CheckInterval 50ms' "CheckTimeout $(scaled 900)ms" \
        "ConnectTimeout $(scaled 900)ms"
    wait_until backend_is a '.health == "up"'
    drop backend input tcp dport 8000
    clients_waiting c 1 "$GATEWAY:80"
    wait_until prints 2 sockets gateway state syn-sent
    daemon_signal STOP
    stays "$(scaled 1300)" clients_are c connected=1
    drop_nothing backend
    daemon_signal CONT
    wait_until clients_are c served=1
    backend_is a '.health == "up" and .failures == 0 and .checks_failed == 0'
}
