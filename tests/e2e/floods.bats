# SYNs from silent addresses of the client's subnet, beside real clients.

load lib/harness
load lib/pressure

FLOOD_SECONDS=5
CLIENTS_A_SECOND=100
# That check's own frames take megabytes more as a run goes on, which would pass for the daemon's.
export ASAN_OPTIONS=detect_stack_use_after_return=0

# Usage: withstand RATE FAMILY [LINE...]. The real clients count from the flood's first moment.
withstand() {
    local real=$((FLOOD_SECONDS * CLIENTS_A_SECOND)) resident served
    use_family "$2"
    server_start a 8000
    service_start 'MultiMax 8' "${@:3}"
    spawn real client nice -n -15 peer trickle --count "$CLIENTS_A_SECOND" \
        --seconds "$FLOOD_SECONDS" --timeout-ms 8000 "${SOURCES[@]}" "$GATEWAY:80"
    wait_until prints_number -ge 1 server_count a accepted
    # Clients are refused until the flood is told from a burst. Other work must not stretch that.
    renice --priority -15 "$(daemon_pid)"
    flood_start "$1" "$FLOOD_SECONDS"

    wait_until service_is '.proving and .unanswered > 0'
    resident=$(daemon_resident_kb)
    reap flood
    reap real
    served=$(grep -c ^served real.log)
    echo "# $(($(<flood.log) / FLOOD_SECONDS)) SYNs a second: $served of $real clients served;" \
        "$resident kB, then $(daemon_resident_kb) kB" >&3
    ((served * 100 >= real * 99)) || fail "$(grep -v ^served real.log | paste -s)"
    prints_number -le $((resident + 2048)) daemon_resident_kb
    prints_number -le 8 server_count a peak
    service_is '.relayed.flood > 0'
    wait_until is_idle
}

recovers() {
    wait_until service_is '.proving == false'
    wait_until maps_are_empty
    serves_on kernel 20
}

# bats test_tags=heavy
@test "10 forged SYNs a second" { withstand 10 6; }

# bats test_tags=heavy
@test "10 forged SYNs a second against MaxConnection 60, and the kernel lane afterwards" {
    withstand 10 4 'MaxConnection 60'
    recovers
}

# bats test_tags=heavy,alone
@test "forged SYNs without pause, and the kernel lane afterwards" {
    withstand 0 4
    recovers
}

# bats test_tags=heavy,alone
@test "forged SYNs without pause against MaxConnection 60" { withstand 0 6 'MaxConnection 60'; }

@test "a client that has proved itself displaces a forged SYN" {
    server_start a 8000
    service_start 'MultiMax 8' 'MaxConnection 8'
    flood_start 200 2
    wait_until service_is .proving
    clients_served c 8 "$GATEWAY:80"
    clients_start late 1 "$GATEWAY:80"
    wait_until prints 1 clients_count late 'reset|refused'
    server_has a peak=8 accepted=8
}

@test "a single forged SYN is given up, and is neither a flood nor the backend's fault" {
    server_start a 8000
    service_start 'MultiMax 8'
    CLIENT_IP=192.0.2.101 segment 40000 S
    wait_until service_is '.running == 1'
    wait_until is_idle
    service_is '.unanswered == 1 and .directors[0].failures == 0'
    prints 0 sockets backend state syn-recv
    refute daemon_logged 'SYN flood'
}

# Usage: slow_burst SERVED [LINE...]
slow_burst() {
    server_start a 8000
    service_start 'MultiMax 8' "${@:2}"
    churn "$GATEWAY:80" --threads 1
    on client tc qdisc add dev eth0 root netem delay 700ms
    clients_start c 80 "$GATEWAY:80" --threads 1
    wait_until clients_are c served=8 connected=$(($1 - 8)) refused=$((80 - $1))
    service_is '.unanswered == 0 and .served.kernel == 9'
    refute daemon_logged 'SYN flood'
}

# bats test_tags=guest
@test "an honest burst over a slow link is no flood" { slow_burst 80; }

# bats test_tags=guest
@test "an honest burst over a slow link is no flood, even past MaxConnection" {
    slow_burst 60 'MaxConnection 60'
}
