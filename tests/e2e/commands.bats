# Seeing and steering a running daemon: drain, enable, add, remove, connections, kill and the rest.

# bats file_tags=userland

load lib/harness
load lib/lifecycle

drain_and_enable() {
    use_lane "$1"
    server_start a 8000
    service_start
    clients_served old 2 "$GATEWAY:80"
    prints 'web/a: 2 connections remain' ctl drain web/a
    contains "$(ctl status)" draining
    clients_start new 1 "$GATEWAY:80"
    wait_until service_is '.waiting == 1'
    fails_saying 1 'did not drain within 100ms' ctl drain web/a --timeout 100ms
    clients_answer old 2

    spawn drain gateway penstock drain web/a --wait
    clients_do old finish old1
    wait_until backend_is a '.running == 1'
    stays 300 refute has_ended drain
    clients_do old finish
    reap drain
    server_has a open=0 accepted=2
    ctl enable web/a
    wait_until clients_are new served=1
}

@test "drain lets a backend's connections end, and enable puts it back: kernel" { drain_and_enable kernel; }
@test "drain lets a backend's connections end, and enable puts it back: relay" { drain_and_enable relay; }

@test "drain --kill resets what remains, at once or at the timeout" {
    server_start a 8000
    service_start
    clients_served first 2 "$GATEWAY:80"
    contains "$(ctl drain web/a --kill --wait)" '2 connections reset'
    wait_until clients_are first reset=2
    ctl enable web/a
    clients_served second 1 "$GATEWAY:80"
    fails_saying 1 '1 connection reset' ctl drain web/a --kill --timeout 300ms
    wait_until clients_are second reset=1
    prints_number -ge 300 clients_lifetime second
    wait_until prints 3 server_ends a reset
}

@test "drain --wait goes on across a takeover, and fails if the target is enabled" {
    server_start a 8000
    service_start
    clients_served c 1 "$GATEWAY:80"
    spawn drain gateway penstock drain web --wait
    wait_until grep remains drain.log
    daemon_takeover
    service_is '.state == "draining"'
    clients_refused late 1 "$GATEWAY:80"
    refute has_ended drain
    ctl enable web
    reap drain 1
    contains "$(<drain.log)" 'web was enabled'
    clients_served again 1 "$GATEWAY:80"
}

another_balancer_takes_over() {
    fill_up "$1"
    [[ $1 == kernel ]] || wait_until clients_are wait connected=3
    prints 'conductor: 5 connections remain' ctl drain conductor
    status_is .draining
    SERVER_HOST=gateway server_start other 80
    clients_served new 2 "$GATEWAY:80"
    server_has other accepted=2
    reload_edited ''
    fails_saying 1 :80 ctl enable conductor

    spawn drain gateway penstock drain conductor --wait
    clients_answer run 2
    clients_do run finish
    wait_until clients_are wait served=2
    serve_in_turn a wait 1
    wait_until clients_are wait served=2
    clients_do wait finish
    reap drain
    server_has a open=0 peak=2 accepted=5
    clients_answer new 2

    crash other
    ctl enable conductor
    clients_served back 1 "$GATEWAY:80"
    server_has a accepted=6
}

@test "drain conductor leaves the port to another balancer: auto" { another_balancer_takes_over auto; }
@test "drain conductor leaves the port to another balancer: kernel" { another_balancer_takes_over kernel; }
@test "drain conductor leaves the port to another balancer: relay" { another_balancer_takes_over relay; }

add_and_remove() {
    fill_up "$1"
    server_start b 8001
    ctl add web/b "$BACKEND:8001" MultiMax 1
    wait_until prints wait1 server_order b
    prints 'web/b: 1 connection remains' ctl remove web/b
    contains "$(ctl status)" removed
    ctl add web/c "$BACKEND:8001" MultiMax 2
    wait_until prints 'wait1 wait2' server_order b
    service_is '.waiting == 1'

    ctl remove web/c
    clients_do wait finish wait1
    clients_do wait finish wait2
    wait_until service_is '.waiting == 1 and [.directors[].name] == ["a"]'
    server_has b peak=2 accepted=2
}

@test "an added backend serves the queue, and a removed one drains: kernel" { add_and_remove kernel; }
@test "an added backend serves the queue, and a removed one drains: relay" { add_and_remove relay; }

@test "add makes sorters too, and mistakes change nothing" {
    server_start a 8000
    service_start 'SortListen :81' 'Sorter reports MultiMax 1'
    ctl config >before
    fails_saying 1 MultiMax ctl add web/b "$BACKEND:8001" MultiMax many
    fails_saying 1 shop ctl add shop/b "$BACKEND:8001"
    run -1 ctl add web/a "$BACKEND:8001"
    run -1 ctl add web/b
    for command in remove drain enable kill connections; do
        fails_saying 1 missing ctl "$command" web/missing
    done
    fails_saying 1 192.0.2.256 ctl kill 192.0.2.256
    ctl config | diff before -

    ctl add web/more MultiMax 1 --sorter
    clients_start heavy 3 "$GATEWAY:81"
    wait_until clients_are heavy served=2 refused=1
    server_has a accepted=2
}

# Usage: connections_are JQ_CONDITION [ARGUMENT...], of the array.
connections_are() {
    json_is "$(ctl connections --json "${@:2}")" ".connections | ($1)"
}

listed() {
    use_lane "$@"
    server_start a 8000
    service_start 'MultiMax 1'
    clients_served c 1 "$GATEWAY:80" --source "$CLIENT_IP" --source-port 4000
    clients_start waiter 1 "$GATEWAY:80"
    wait_until connections_are 'map(.state) | sort == ["running", "waiting"]'
    # So far the client has said "id c1", and the server "a".
    wait_until connections_are "length == 1, (.[0] | .backend == \"a\", .lane == \"$LANE\",
        .listen == \"$GATEWAY:80\", .backend_address == \"$BACKEND:8000\",
        .bytes_from_client == 6, .bytes_to_client == 2, .idle_ms >= 300)" web/a
    clients_answer c 1
    # The kernel lane counts bytes when they are acknowledged.
    wait_until connections_are '.[0] | .bytes_from_client == 11, .bytes_to_client == 7,
        .age_ms - .idle_ms >= 250' web/a
    ctl connections >shown
    prints 3 wc -l <shown
    grep -E ":4000 +web/a +running +$LANE .* 11 +7$" shown
}

@test "connections shows client, backend, lane, times and bytes: kernel" { listed kernel 4; }
@test "connections shows client, backend, lane, times and bytes: relay" { listed relay 6; }

@test "connections and kill cover more than one page" {
    server_start a 8000
    service_start
    clients_served c 600 "$GATEWAY:80" "${SOURCES[@]}"
    connections_are 'length == 600, (map(.id) | unique | length == 600)'
    connections_are 'length == 300' web --client 192.0.2.4/31
    prints '600 connections reset' ctl kill web
    wait_until clients_are c reset=600
    wait_until server_has a open=0
}

killed() {
    use_lane "$1"
    server_start a 8000
    service_start 'MultiMax 8'
    clients_served c 8 "$GATEWAY:80" --threads 1 --source-port 4000 "${SOURCES[@]}"
    clients_start waiter 1 "$GATEWAY:80" --source-port 5000
    wait_until service_is '.waiting == 1'
    prints '1 connection reset' ctl kill 192.0.2.2:5000
    wait_until prints 1 clients_count waiter 'refused|reset'

    id=$(ctl connections --json --client 192.0.2.2:4000 | gojq '.connections[].id')
    prints '1 connection reset' ctl kill "$id"
    wait_until prints c1 clients_in c reset
    # Its last bytes had no answer, so its slot may be held for a moment.
    wait_until connections_are 'length == 0' --client 192.0.2.2:4000
    fails_saying 1 'no open connection' ctl kill "$id"
    prints '2 connections reset' ctl kill web/a --client 192.0.2.3
    prints '4 connections reset' ctl kill 192.0.2.4/31
    prints '0 connections reset' ctl kill 192.0.2.3
    wait_until prints c5 clients_in c served
    wait_until prints 7 server_ends a reset
    clients_answer c 1
    wait_until service_is '.open == 1 and .directors[0].running == 1'
}

@test "kill resets both ends, by id, address, prefix or target: kernel" { killed kernel; }
@test "kill resets both ends, by id, address, prefix or target: relay" { killed relay; }

@test "config prints what runs, in a form that loads again" {
    service_start 'SortListen [2001:db8:1::1]:81' 'Allow 192.0.2.0/24' 'Deny 192.0.2.3' \
        'QueueTimeout 1500ms' 'MultiMax 3' 'Sorter reports MultiMax 1'
    ctl set conductor MaxConnection 99
    ctl add web/b "$BACKEND:8001" MultiMax 7 Source "$GATEWAY_BACK_IP"
    ctl config >printed
    settings=$(status_of 'del(.pid, .uptime_ms)')
    daemon_stop
    daemon_start <printed
    prints "$settings" status_of 'del(.pid, .uptime_ms)'
    ctl config | diff printed -
    clients_refused denied 1 "$GATEWAY:80" --source 192.0.2.3
}

# Usage: hears FILE NUMBER. The subscriber that writes there has seen a change made just now.
hears() {
    ctl set web MaxQueue "$2" && grep "MaxQueue.*$2" "$1"
}

@test "events tells of changes and endings, across a takeover, until the daemon stops" {
    server_start a 8000
    service_start 'MaxConnection 1'
    STDOUT=$WORK/stream spawn json gateway penstock events --json
    spawn text gateway penstock events
    wait_until hears stream 71
    wait_until hears text.log 71
    clients_served c 1 "$GATEWAY:80" --source-port 4000
    daemon_takeover
    wait_until hears stream 72
    wait_until hears text.log 72

    clients_do c reset
    wait_until grep -E 'web/a: 192.0.2.2:4000 client_reset, waited .* by kernel' text.log
    ctl drain web/a
    wait_until grep 'web/a: .*drain' text.log
    daemon_stop
    reap json 1
    reap text 1
    json_is "$(gojq -s . stream)" 'map(select(.event == "connection")) | length == 1,
        (.[0] | .outcome == "client_reset", .client == "192.0.2.2:4000", .duration_ms > 0)'
}

logged() {
    use_lane "$1"
    server_start a 8000
    service_start 'MultiMax 1' "QueueTimeout 200ms"
    transfer "$GATEWAY:80" --source-port 4000
    wait_until is_idle
    ctl set web LogConnections yes
    clients_served c 1 "$GATEWAY:80" --source-port 4001
    clients_start late 1 "$GATEWAY:80" --source-port 4002
    wait_until daemon_logged ':4002.*queue_timeout'
    clients_do c finish
    wait_until daemon_logged ':4001.*finished'
    prints 2 grep -c ':400[0-2]' "$PENSTOCK_INSTANCE.log"
}

@test "LogConnections writes a line for each connection: kernel" { logged kernel; }
@test "LogConnections writes a line for each connection: relay" { logged relay; }
