# One limit across three gateways. lib/fleet.bash draws the network.
# shellcheck disable=SC2034
# bats file_tags=heavy,userland

load lib/harness
load lib/lifecycle
load lib/fleet

setup() {
    harness_begin
    fleet_network
    server_start db 8000 --deadline 600
}

# Usage: load_start GATEWAY THREADS [PORT]. Each thread holds one connection after another.
load_start() {
    STDOUT=$WORK/load-$1.json spawn "load-$1" client peer churn --threads "$2" --seconds 500 \
        --deadline 600 --hold-ms 200 --timeout-ms 500000 "$(front_of "$1" "${3:-80}")"
}

load_stop() {
    crash "load-$1"
}

# Usage: accepted_from GATEWAY
accepted_from() {
    server_events db accept | grep -c " 198.51.100.${GATEWAY_NUMBER[$1]} " || true
}

# Usage: keeps_serving GATEWAY... More of each one's clients reach the backend.
keeps_serving() {
    local name
    for name; do
        wait_until prints_number -ge $(($(accepted_from "$name") + 5)) accepted_from "$name" || return
    done
}

# Usage: open_from GATEWAY, by the backend's record.
open_from() {
    awk -v source="198.51.100.${GATEWAY_NUMBER[$1]}" '$NF == "." && $5 == source {
        open += ($1 == "accept") - ($1 == "end") } END { print open + 0 }' "$WORK/db.record"
}

# Usage: share_is GATEWAY NUMBER, as its scheduler has it.
share_is() {
    at "$1" service_is ".directors[0].share == $2"
}

# Usage: forget GATEWAY MEMBER. On a slow machine, etcd may be electing a leader.
forget() {
    wait_until try_to_forget "$@"
}

try_to_forget() {
    at "$1" ctl fleet forget "$2"
    fleet_is "$1" "all(.members[]; .name != \"$2\")"
}

# Usage: has_metric GATEWAY EXTENDED_REGEX
has_metric() {
    on "$1" curl -qs --noproxy '*' http://127.0.0.1:9100/metrics | grep -E "^penstock_$2$"
}

compact_history() {
    local revision
    revision=$(etcd_ctl put -w json penstock/shop/unknown key | gojq -e .header.revision) &&
        etcd_ctl compact --physical "$revision"
}

# Writes its number to the file "leader".
find_leader() {
    etcd_ctl endpoint status -w json | gojq -er \
        '.[] | select(.Status.leader == .Status.header.member_id) | .Endpoint | split(":")[1][-1:]' \
        >leader
}

@test "shares follow the load through the loss of etcd's leader and of its quorum, over TLS" {
    local leader other
    use_tls
    etcd_start 3
    # The address is on the gateways' own network, and nothing listens there.
    https_proxy=http://203.0.113.1:9 gateways_start 'MultiMax 12'
    wait_until limit_is a '.of == {a: 4, b: 4, c: 4}'

    load_start a 20
    wait_until prints 12 open_from a
    load_stop a
    load_start b 20
    wait_until prints 12 open_from b

    wait_until find_leader
    leader=$(<leader) other=$((leader % 3 + 1))
    crash "etcd$leader"
    load_start a 20
    load_start c 20
    WITHIN=40 wait_until limit_is c '.of == {a: 4, b: 4, c: 4}'
    wait_until prints 4 open_from c
    wait_until server_has db open=12

    crash "etcd$other"
    wait_until fleet_is a '.state == "offline"'
    keeps_serving a b c
    wait_until fails_saying 1 'etcd is out of reach' at a ctl set --fleet web/db MultiMax 6
    at a service_is '.directors[0].multimax == 12'
    load_stop a
    load_stop b
    etcd_start_member "$leader"
    WITHIN=60 wait_until prints 12 open_from c
    server_has db peak=12

    load_stop c
    at c daemon_stop
    FLEET_LINES[0]="FleetTrust $WORK/stranger.pem"
    gateway_start c 'MultiMax 12'
    wait_until fleet_is c '.state == "offline" and (.etcd_error // "" | test("certificate"))'
    share_is c 0
    at c daemon_stop
    rm gateway.key
    fails_saying 1 "FleetKey: cannot read $WORK/gateway.key" on c penstockd --instance c -c c.conf
}

@test "a killed or cut-off member keeps its share until it returns or is forgotten" {
    etcd_start 3
    FLEET_LINES=('Http 127.0.0.1:9100')
    gateways_start 'MultiMax 12' 'Lane kernel'
    wait_until limit_is a '.of == {a: 4, b: 4, c: 4}'
    clients_served held 3 "$(front_of a)"
    load_start b 8
    load_start c 8
    wait_until limit_is b '.of.a == 3 and .of.b >= 4 and .of.c >= 4 and .free == 0'

    at a daemon_crash
    cut_off c
    wait_until fleet_is b '[.members[].state] == ["silent", "live", "silent"]'
    wait_until fleet_is c '.state == "offline"'
    wait_until limit_is b '.stranded == .of.a + .of.c and .of.a == 3 and .stranded + .of.b == 12'
    wait_until at b status_is '.fleet_silent == 2 and .services[0].directors[0].stranded >= 7'
    contains "$(at b ctl fleet)" 'a, silent'
    wait_until has_metric b 'backend_stranded\{.*\} [78]'
    wait_until at b daemon_logged 'a is silent'
    keeps_serving b c
    clients_answer held 3

    # What it had is still its own, with its connections in it.
    at a daemon_start_again
    wait_until share_is a 3
    wait_until at a service_is '.running == 3'

    load_stop c
    wait_until prints 0 open_from c
    wait_until fails_saying 1 "no member 'd'" at b ctl fleet forget d
    wait_until fails_saying 1 'b is this gateway' at b ctl fleet forget b
    forget b c
    wait_until prints 8 open_from b
    wait_until limit_is b '.stranded == 0 and (.of | has("c") | not)'

    reconnect c
    fleet_is_whole
    load_start c 8
    wait_until prints_number -ge 4 open_from c
    server_has db peak=12
}

@test "a member serves on through a takeover and a restart without etcd, and a stop frees idle slots" {
    etcd_start 1
    gateways_start 'MultiMax 12' 'Lane kernel'
    wait_until limit_is a '.of == {a: 4, b: 4, c: 4}'
    wait_until share_is a 4
    cut_off a
    wait_until fleet_is a '.state == "offline"'
    clients_served held 2 "$(front_of a)"

    spawn successor a penstockd --instance a --takeover -c a.conf
    at a successor_adopt successor
    share_is a 4

    at a daemon_crash
    touch /run/penstock/a.fleet
    at a daemon_start_again
    wait_until share_is a 4
    clients_start more 9 "$(front_of a)"
    wait_until prints 4 open_from a
    clients_do more reset
    wait_until prints 2 open_from a

    # It might have been forgotten in so long a time.
    at a daemon_crash
    touch -d '1 minute ago' /run/penstock/a.fleet
    at a daemon_start_again
    wait_until at a daemon_logged 'out of touch with etcd'
    stays 200 share_is a 0
    reconnect a
    wait_until at a service_is '.directors[0].share >= 4'

    at a daemon_stop
    at c daemon_stop
    wait_until limit_is b '.of == {a: 2, b: 10} and .stranded == 0'
    wait_until fleet_is b '[.members[].name] == ["a", "b"]'
    [[ ! -e /run/penstock/c.fleet ]]
    clients_start last 12 "$(front_of b)"
    wait_until server_has db open=12
    stays 200 server_has db peak=12
}

@test "the lowest limit holds, set --fleet changes it everywhere, and lowering it admits nobody" {
    etcd_start 1
    gateway_start a 'MultiMax 9'
    gateway_start b 'MultiMax 6'
    gateway_start c 'MultiMax unlimited'
    fleet_is_whole
    wait_until limit_is c '.limit == 6 and .disputed and .of == {a: 2, b: 2, c: 2}'
    wait_until at a daemon_logged 'web/db: .*disagree on MultiMax, and use the lowest: 6'
    contains "$(at c ctl fleet web)" 'a, whose limit is 9'
    clients_start first 10 "$(front_of c)"
    wait_until server_has db open=6
    stays 200 server_has db peak=6

    wait_until fails_saying 1 'shares only' at a ctl set --fleet web MaxConnection 5
    wait_until fails_saying 1 'many' at a ctl set --fleet web/db MultiMax many
    wait_until at a ctl set --fleet web/db MultiMax 10
    wait_until server_has db open=10
    wait_until at b service_is '.directors[0].multimax == 10'
    wait_until limit_is c '.limit == 10 and (.disputed | not)'

    wait_until at b ctl set --fleet web TotalMultiMax 4
    wait_until at a service_is '.total_multimax == 4 and .total_share == 0'
    clients_start second 4 "$(front_of a)"
    clients_do first finish first{1..6}
    wait_until server_has db open=4
    stays 300 server_has db accepted=10
    clients_do first finish first{7..10}
    wait_until clients_are second served=4

    at b ctl reload
    wait_until limit_is a '.limit == 6 and .disputed'
    wait_until prints '' etcd_ctl get --prefix --keys-only penstock/shop/order/
    server_has db peak=10
}

@test "a change that etcd leaves unanswered holds up no other command, and is undone" {
    etcd_start 1
    gateway_start a 'MultiMax 9'
    wait_until fleet_is a '.state == "joined"'
    signal etcd1 STOP
    spawn change a penstock --instance a set --fleet web/db MultiMax 4
    wait_until at a service_is '.directors[0].multimax == 4'
    reap change 1
    grep 'etcd did not confirm the change' change.log
    at a service_is '.directors[0].multimax == 9'
    signal etcd1 CONT
}

@test "three gateways take turns at one slot of two limits, with a health check among them" {
    crash db
    rm "$WORK/db.record"
    server_start db 8000 --deadline 600 --name 'HTTP/1.1 200'
    etcd_start 1
    gateways_start 'MultiMax 1' 'TotalMultiMax 1' 'Check http /' 'CheckInterval 500ms'
    load_start a 2
    load_start b 2
    load_start c 2
    keeps_serving a b c
    server_has db peak=1
}

@test "refusals move a sorter's share, and a removed backend drains within its own" {
    etcd_start 1
    gateways_start 'SortListen :81' 'MultiMax 30' 'Sorter reports MultiMax 6'
    TARGET=web/reports wait_until limit_is a '.of == {a: 2, b: 2, c: 2}'
    load_start a 10 81
    wait_until prints 6 open_from a
    load_stop a
    load_start b 10 81
    wait_until prints 6 open_from b
    load_stop b
    wait_until server_has db open=0
    server_has db peak=6

    clients_served held 4 "$(front_of a)"
    at a ctl add web/spare "$BACKEND:8001" MultiMax 0
    at a ctl remove web/db
    clients_start crowd 30 "$(front_of b)"
    wait_until limit_is b '.of == {a: 4, b: 26, c: 0}'
    clients_do held finish
    wait_until clients_are crowd served=30
    wait_until limit_is b '.of == {b: 30, c: 0}'
    server_has db peak=30
}

@test "a host name shares its address's limit, and what spills counts as demand for a primary" {
    server_start spare 8001
    etcd_start 1
    gateway_start b 'MultiMax 6'
    wait_until share_is b 6
    fleet_config a >a.conf <<END
Service web
    Listen :80
    Director other-name db.example:8000 MultiMax auto 6 6
    Director spare $BACKEND:8001 Spill yes
END
    echo "$BACKEND_IP db.example" >hosts
    # shellcheck disable=SC2016
    at a daemon_run unshare --mount sh -c 'mount --bind hosts /etc/hosts && exec "$@"' - \
        penstockd -c a.conf
    wait_until limit_is b '.of == {a: 3, b: 3}'
    load_start a 10
    wait_until prints 6 open_from a
    load_start b 10
    wait_until prints 3 open_from b
    server_has db peak=6
}

@test "members recover from compaction under a watch and from damaged keys, and a twin gets nothing" {
    etcd_start 3
    gateways_start 'MultiMax 12'
    wait_until limit_is a '.of == {a: 4, b: 4, c: 4}'

    # The watch of a member that starts now is lost until the keys that it has read are history.
    at c daemon_crash
    spawn proxy store "$E2E/lib/fleet_proxy.py" 203.0.113.4 203.0.113.1 "$WORK/release"
    sed -i 's|^Fleet .*|Fleet shop http://203.0.113.4:2379|' c.conf
    at c daemon_start_again
    wait_until grep held proxy.log
    wait_until etcd_ctl put penstock/shop/claim/b $'\xff'
    wait_until etcd_ctl put $'penstock/shop/member/\e[2J' x
    wait_until compact_history
    touch release
    wait_until grep compact_revision proxy.log
    fleet_is_whole
    load_start c 20
    wait_until prints 12 open_from c

    wait_until etcd_ctl put 'penstock/shop/claim/ghost web/director/198.51.100.2:8000' 'share=-1'
    wait_until limit_is a 'any(.shares[]; .member == "ghost" and .corrupt)'
    wait_until at a daemon_logged 'web/db: .*cannot be read'
    keeps_serving c
    forget a ghost
    wait_until etcd_ctl put 'penstock/shop/claim/a web/director/198.51.100.2:8000' 'share=12'
    wait_until limit_is b 'all(.shares[]; .corrupt | not)'

    at a daemon_stop
    MEMBER=c gateway_start a 'MultiMax 12'
    wait_until fleet_is a '.state == "name_taken"'
    wait_until at a daemon_logged 'another daemon is the member c'
    load_start a 4
    wait_until at a service_is '.waiting == 4'
    keeps_serving c
    prints 0 accepted_from a
    server_has db peak=12
}

@test "a change to FleetTrust holds from the next connection to etcd" {
    use_tls
    cp stranger.pem trusted.pem
    FLEET_LINES[0]="FleetTrust $WORK/trusted.pem"
    etcd_start 1
    gateway_start a 'MultiMax 12'
    wait_until fleet_is a '.etcd_error // "" | test("certificate")'
    cp ca.pem trusted.pem
    wait_until fleet_is a '.state == "joined"'

    cp stranger.pem trusted.pem
    crash etcd1
    etcd_start_member 1
    wait_until fleet_is a '.etcd_error // "" | test("certificate")'
}

@test "an etcd without its JSON API is named as such" {
    ETCD_FLAGS=(--enable-grpc-gateway=false)
    etcd_start 1
    gateway_start a 'MultiMax 12'
    wait_until at a daemon_logged 'no v3 JSON API.*--enable-grpc-gateway'
}

@test "a daemon without Fleet says so, and has not loaded libcurl" {
    at a daemon_start < <(printf '%s\n' 'Service web' 'Listen :80' "Director db $BACKEND:8000")
    fails_saying 1 'in no fleet' at a ctl fleet
    fails_saying 1 'in no fleet' at a ctl fleet forget b
    fails_saying 1 'in no fleet' at a ctl set --fleet web/db MultiMax 1
    fails_saying 2 'usage' at a ctl fleet forget
    grep -q libevent "/proc/${PIDS[a]}/maps"
    refute grep libcurl "/proc/${PIDS[a]}/maps"
}
