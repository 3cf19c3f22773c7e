# Checks, backups and slow starts.

# bats file_tags=userland

load lib/harness
load lib/lifecycle
load lib/policy

@test "a checked backend goes down and comes back, and its waiters stay" {
    service_start 'Check tcp' "${QUICK_CHECKS[@]}"
    wait_until backend_is a '.health == "down" and (.health_detail | test("refused"))'
    clients_waiting c 3 "$GATEWAY:80"
    service_is '.waiting == 3 and (.refused | add) == 0'

    server_start a 8000
    wait_until clients_are c served=3
    backend_is a '.health == "up"'
    wait_until daemon_logged 'web/a: up'

    crash a
    wait_until backend_is a '.health == "down"'
    ctl set web QueueTimeout 200ms
    clients_start late 1 "$GATEWAY:80"
    wait_until service_is '.refused.queue_timeout == 1'
}

@test "an HTTP check has its own port, host and statuses, which change live" {
    server_start a 8000
    answers page 8080
    says page 'HTTP/1.1 204 No Content'
    service_start 'Check http /ready?deep=1' 'CheckPort 8080' 'CheckHost shop.example' \
        "${QUICK_CHECKS[@]}"
    wait_until grep -F 'GET /ready?deep=1 HTTP/1.1' page.heard
    wait_until grep -F 'Host: shop.example' page.heard
    backend_is a '.health == "up" and .checks_failed == 0'

    says page 'HTTP/1.1 503 Busy'
    wait_until backend_is a '.health == "down" and .health_detail == "HTTP status 503"'
    ctl set web/a CheckStatus 500-503
    wait_until backend_is a '.health == "up"'
    says page 'SSH-2.0'
    wait_until backend_is a '.health == "down" and .health_detail == "the answer is not HTTP"'
    ctl set web/a Check none
    backend_is a '.health == "up"'
    server_has a accepted=0
}

@test "it takes CheckFall failures to go down and CheckRise passes to come up" {
    server_start a 8000
    answers page 8080
    says page 'HTTP/1.1 200 OK'
    service_start 'Check http /' 'CheckPort 8080' 'CheckFall 1000' 'CheckRise 1000' \
        "${QUICK_CHECKS[@]}"
    wait_until prints_number -ge 2 grep -c GET page.heard
    says page 'HTTP/1.1 500 Broken'
    wait_until backend_is a '.checks_failed >= 4 and .health == "up"'
    ctl set web/a CheckFall 4
    wait_until backend_is a '.health == "down"'
    says page 'HTTP/1.1 200 OK'
    wait_until backend_is a '.health_detail == null or .health_detail == ""'
    stays 300 backend_is a '.health == "down"'
    ctl set web/a CheckRise 2
    wait_until backend_is a '.health == "up"'
}

failed_connects_count() {
    use_lane "$@"
    directors_start 'Check tcp;CheckInterval 1h;MultiMax 5' a 'spare Backup'
    wait_until status_is '.services[0].directors[].health == "up"'
    crash a
    clients_served c 3 "$GATEWAY:80" --threads 1
    prints 'spare spare spare' served_by c

    crash spare
    clients_start next 2 "$GATEWAY:80"
    wait_until status_is '.services[0].directors[].health == "down"'
    service_is '.waiting == 2 and (.refused | add) == 0'
}

@test "failed connects move clients to a backup, then put backends down: kernel" { failed_connects_count kernel 6; }
@test "failed connects move clients to a backup, then put backends down: relay" { failed_connects_count relay 4; }

@test "waiters move to the backup when the last backend goes down, and not before" {
    answers page 8080
    says page 'HTTP/1.0 200 OK'
    directors_start '' 'a MultiMax 1 CheckPort 8080 CheckInterval 50ms Check http /' 'spare Backup'
    clients_served first 1 "$GATEWAY:80"
    clients_waiting c 2 "$GATEWAY:80"
    server_has spare accepted=0

    says page 'HTTP/1.0 500 Broken'
    wait_until prints 'spare spare' served_by c
    clients_answer first 1

    says page 'HTTP/1.0 200 OK'
    clients_do first finish
    wait_until backend_is a '.health == "up" and .running == 0'
    clients_served again 1 "$GATEWAY:80"
    prints a served_by again
}

down_resets() {
    use_lane "$@"
    server_start a 8000
    server_start health 8080
    service_start 'Check tcp' 'CheckPort 8080' 'OnDown reset' "${QUICK_CHECKS[@]}"
    clients_served c 3 "$GATEWAY:80"
    crash health
    wait_until clients_are c reset=3
    wait_until prints 3 server_ends a reset
    wait_until is_idle
}

@test "OnDown reset resets both ends: kernel" { down_resets kernel 4; }
@test "OnDown reset resets both ends: relay" { down_resets relay 6; }

checks_stay_within() {
    http_server_start a 8000
    service_start 'Check http /' 'CheckInterval 10ms' "$1 2"
    churn "$GATEWAY:80" --count 50 --threads 8 --hold-ms 10
    churn_is '.errors == 0'
    server_has a peak=2
    prints_number -ge 5 checks_among_clients
}

# A check is the only connection that gives no id.
checks_among_clients() {
    awk '$1 == "id" { first = first ? first : $3; last = $3; ids++ }
        END { print last - first + 1 - ids }' a.record
}

@test "checks go on under overload, and never pass MultiMax" { checks_stay_within MultiMax; }
@test "checks go on under overload, and never pass TotalMultiMax" { checks_stay_within TotalMultiMax; }

hung_and_full() {
    use_lane "$1" "$2"
    http_server_start a 8000
    service_start 'MultiMax 2' "Check $3" "${QUICK_CHECKS[@]}"
    clients_served c 2 "$GATEWAY:80"
    # Until then the clients may have spoken last, which looks like a hang.
    clients_answer c 2
    ctl set web/a CheckStall 300ms
    stays 700 backend_is a '.health == "up"'

    signal a STOP
    clients_do c ping
    wait_until backend_is a '.health == "down" and (.health_detail | test("CheckStall"))'
    stays 300 backend_is a '.health == "down"'

    signal a CONT
    wait_until backend_is a '.health == "up"'
    server_has a peak=2
}

@test "a full backend is up while it is idle, and down when it hangs: kernel" { hung_and_full kernel 4 tcp; }
@test "a full backend is up while it is idle, and down when it hangs: relay" { hung_and_full relay 6 'http /'; }

@test "SlowStart ramps the limit of a backend that comes back" {
    server_start a 8000
    service_start 'MultiMax 20' 'SlowStart 1h'
    backend_is a '.limit == 20'
    ctl drain web/a
    clients_waiting c 20 "$GATEWAY:80"
    ctl enable web/a
    wait_until clients_are c served=1
    backend_is a '.limit == 1'

    ctl set web/a SlowStart "$(scaled 3)s"
    wait_until backend_is a '.limit > 5 and .limit < 20 and .running == .limit'
    wait_until clients_are c served=20
}

@test "health outlasts a reload and a takeover" {
    server_start a 8000
    service_start 'Check tcp' 'CheckRise 1000' "${QUICK_CHECKS[@]}"
    crash a
    wait_until backend_is a '.health == "down"'
    server_start a 8000
    reload_edited '1i MaxConnection 9'
    backend_is a '.health == "down"'
    daemon_takeover
    backend_is a '.health == "down"'
    ctl set web/a CheckRise 1
    wait_until backend_is a '.health == "up"'
}

@test "a check under way at a takeover ends, and the successor makes its own" {
    spawn mute backend socat -u TCP-LISTEN:8000,fork OPEN:/dev/null
    wait_until is_listening backend 8000
    service_start 'MultiMax 1' 'Check http /' 'CheckTimeout 1h'
    wait_until prints 1 sockets backend state established
    daemon_takeover
    wait_until prints 2 kernel_counter backend TcpPassiveOpens
    prints 1 sockets backend state established
}

@test "by default, a backend that is full of unanswered requests stays up" {
    server_start a 8000
    service_start 'MultiMax 2' 'Check tcp' "${QUICK_CHECKS[@]}"
    clients_served c 2 "$GATEWAY:80"
    signal a STOP
    clients_do c ping
    stays 300 backend_is a '.health == "up" and .check_stall_ms == "unlimited"'
}
