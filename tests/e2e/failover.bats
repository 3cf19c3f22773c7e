# A backend refuses or ignores the SYN, and the client never learns of it.

load lib/harness

# Usage: start_with_bad_director ENDPOINT [LINE]
start_with_bad_director() {
    server_start a 8000
    service_start "ConnectTimeout $(scaled 400)ms" "${2:-}" "Director bad $1"
}

# Usage: retried_elsewhere ENDPOINT
retried_elsewhere() {
    start_with_bad_director "$1"
    clients_served c 6 "$GATEWAY:80"
    clients_answer c 6
    server_has a open=6 accepted=6
    service_is '.directors[0] | .health == "failing" and .failures > 0 and .running == 0'
    service_is '.directors[1] | .health == "up" and .failures == 0 and .running == 6'
    service_is '(.refused | add) == 0'
    served_only_by "$LANE"
}

closed_port() {
    use_lane "$@"
    retried_elsewhere "$BACKEND:8001"
}

dropped_syns() {
    use_lane "$@"
    server_start bad 8001
    drop backend input tcp dport 8001
    retried_elsewhere "$BACKEND:8001"
}

missing_host() {
    use_lane "$1" "$2"
    retried_elsewhere "$3:8000"
}

@test "a closed port is retried elsewhere: kernel, IPv4" { closed_port kernel 4; }
@test "a closed port is retried elsewhere: kernel, IPv6" { closed_port kernel 6; }
@test "a closed port is retried elsewhere: relay" { closed_port relay 4; }
@test "dropped SYNs are retried elsewhere: kernel" { dropped_syns kernel 6; }
@test "dropped SYNs are retried elsewhere: relay" { dropped_syns relay 6; }
@test "a missing host is retried elsewhere: kernel, IPv4" { missing_host kernel 4 198.51.100.99; }
@test "a missing host is retried elsewhere: kernel, IPv6" { missing_host kernel 6 '[2001:db8:2::99]'; }
@test "a missing host is retried elsewhere: relay" { missing_host relay 4 198.51.100.99; }

place_is_kept() {
    use_lane "$@"
    start_with_bad_director "$BACKEND:8001" 'MultiMax 1'
    clients_served first 1 "$GATEWAY:80"
    clients_start c 3 "$GATEWAY:80" --threads 1
    local failures
    failures=$(status_of '.services[0].directors[0].failures')
    wait_until service_is ".directors[0].failures > $failures and .waiting == 3"

    clients_do first finish
    wait_until clients_are c served=1
    serve_in_turn a c 2
    wait_until prints 'first1 c1 c2 c3' server_order a
}

@test "a waiter whose backend failed keeps its place: kernel" { place_is_kept kernel 4; }
@test "a waiter whose backend failed keeps its place: relay" { place_is_kept relay 6; }

is_back_in_use() {
    churn "$GATEWAY:80" --threads 2 --count 4 && prints_number -ge 1 server_count bad accepted
}

@test "a backend that comes back is used again" {
    closed_port kernel 4
    server_start bad 8001
    wait_until is_back_in_use
    service_is '.directors[0].health == "up"'
}

# Usage: nobody_answers LANE FAMILY OUTCOME
nobody_answers() {
    use_lane "$1" "$2"
    drop backend input
    service_start 'ConnectTimeout 400ms'
    clients_start c 1 "$GATEWAY:80"
    wait_until clients_are c "$3=1"
    prints_number -ge 380 clients_lifetime c
    service_is '.open == 0 and .refused.backend_failed == 1'
}

@test "ConnectTimeout ends the wait for a silent backend: kernel" { nobody_answers kernel 4 refused; }
@test "ConnectTimeout ends the wait for a silent backend: relay" { nobody_answers relay 6 reset; }

reset_acknowledges_the_syn() {
    use_lane kernel "$1"
    service_start 'ConnectTimeout 200ms'
    prints 'RA 0 0' segment_answer 40000 S --seq 4294967295
    service_is '.open == 0 and .refused.backend_failed == 1'
}

@test "with no backend left, the reset acknowledges ISN + 1: IPv4" { reset_acknowledges_the_syn 4; }
@test "with no backend left, the reset acknowledges ISN + 1: IPv6" { reset_acknowledges_the_syn 6; }
