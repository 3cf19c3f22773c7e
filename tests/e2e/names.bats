# Backends by host name, against dnsmasq, and by Unix socket.

# bats file_tags=userland

load lib/harness
load lib/lifecycle
load lib/policy
load lib/udp

# Usage: dns_has ADDRESS..., for db.example.
dns_has() {
    (($# == 0)) || printf '%s db.example\n' "$@" >records
    (($#)) || : >records
    [[ -z ${PIDS[dns]:-} ]] || signal dns HUP
}

dns_start() {
    spawn dns backend dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts \
        --local=/example/ "--addn-hosts=$WORK/records"
    wait_until is_listening backend 53
}

# The daemon gets a mount namespace in which the resolver is the test's.
with_test_resolver() {
    printf 'nameserver 198.51.100.2\noptions timeout:1 attempts:1\n' >resolv.conf
    # shellcheck disable=SC2016
    RESOLVING=(unshare --mount sh -c 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
        "$WORK/resolv.conf" penstockd -c "$WORK/$PENSTOCK_INSTANCE.conf")
}

named_start() {
    address_add backend eth0 198.51.100.{3,4}/24
    server_start two 198.51.100.2:8000
    server_start three 198.51.100.3:8000
    server_start four 198.51.100.4:8000
    printf '%s\n' 'Service web' 'Listen :80' 'Director db db.example:8000 MultiMax 2' \
        'ResolveInterval 50ms' >"$PENSTOCK_INSTANCE.conf"
    with_test_resolver
    daemon_run "${RESOLVING[@]}"
}

addresses_are() {
    prints "$*" status_of \
        '[.services[0].directors[] | select(.state != "removed") | .address] | sort | join(" ")'
}

@test "each address of a name has its own MultiMax, and changes are followed" {
    dns_has 198.51.100.{2,3} 2001:db8:2::2
    dns_start
    named_start
    clients_start c 6 "$GATEWAY:80" --threads 1
    wait_until clients_are c served=4 connected=2
    addresses_are 198.51.100.{2,3}:8000

    dns_has 198.51.100.{3,4}
    wait_until server_has four open=2
    clients_answer c 6
    reload_edited '1i MaxConnection 20'
    dns_has 198.51.100.{2,3,4}
    wait_until addresses_are 198.51.100.{2,3,4}:8000
    clients_waiting more 1 "$GATEWAY:80"
    server_has two peak=2
    server_has three peak=2

    ctl drain web/db
    status_is '.services[0].directors[].state == "draining"'
    dns_has 2001:db8:2::2
    wait_until addresses_are '[2001:db8:2::2]:8000'
}

@test "a DNS failure keeps the last answer, and holds nothing up" {
    dns_has 198.51.100.2
    dns_start
    named_start
    wait_until addresses_are 198.51.100.2:8000
    dns_has
    wait_until daemon_logged 'cannot resolve db.example, which keeps'
    signal dns STOP
    spawn successor gateway "${RESOLVING[@]}" --takeover
    successor_adopt successor
    churn "$GATEWAY:80" --threads 1 --count 50
    churn_is '.errors == 0'
    server_has two accepted=50
}

@test "clients wait for a name that does not resolve yet" {
    dns_has
    named_start
    wait_until backend_is db '.health == "unresolved"'
    clients_waiting c 1 "$GATEWAY:80"
    dns_has 198.51.100.3
    dns_start
    wait_until prints three served_by c
}

sender_is_on() {
    udp_send log answers=0 && sessions_are "map(.backend_address) == [\"$1\"]"
}

@test "a UDP sender that never pauses leaves an address that its name has lost" {
    address_add backend eth0 198.51.100.3/24
    dns_has 198.51.100.2
    dns_start
    udp_server_start both 8000
    printf '%s\n' 'Service web' 'Listen udp :80' 'Director db db.example:8000' \
        'ResolveInterval 50ms' "SessionTimeout $(scaled 1)s" 'LogConnections yes' \
        >"$PENSTOCK_INSTANCE.conf"
    with_test_resolver
    daemon_run "${RESOLVING[@]}"
    wait_until sender_is_on 198.51.100.2:8000
    dns_has 198.51.100.3
    wait_until sender_is_on 198.51.100.3:8000
    wait_until daemon_logged 'outcome=backend_left'
}

@test "a Unix socket is a backend like any other" {
    server_start a 8000
    spawn bridge backend socat -t 10 "UNIX-LISTEN:$WORK/app.sock,fork" TCP:127.0.0.1:8000
    wait_until test -S app.sock
    daemon_start <<END
Service web
    Listen :80
    Director gone unix:$WORK/gone.sock
    Director a unix:$WORK/app.sock MultiMax 2
END
    backend_is a '.lane == "relay" and .lane_reason == "unix_socket"'
    transfer "$GATEWAY:80" --up 20000000 --down 20000000 --first client
    wait_until prints 1 server_ends a intact
    wait_until is_idle
    clients_start c 4 "$GATEWAY:80" --threads 1
    wait_until clients_are c served=2 connected=2
    daemon_takeover
    serve_in_turn a c 2
    server_has a peak=2

    ctl set web/gone Check tcp
    ctl set web/a Check tcp
    clients_do c finish
    wait_until backend_is gone '.health == "down"'
    backend_is a '.health == "up"'
}
