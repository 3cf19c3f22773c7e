# The read-only HTTP server, as the gateway itself sees it.

# bats file_tags=userland

load lib/harness

# Usage: http_start [LINE...], of the service web, whose director a follows them.
http_start() {
    daemon_start < <(printf '%s\n' 'Http 127.0.0.1:9100' 'Service web' 'Listen :80' "$@" \
        "Director a $BACKEND:8000")
}

# Usage: [HTTP=ADDRESS:PORT] get PATH [CURL_OPTION...]
get() {
    on gateway curl -sS --noproxy '*' --max-time "$(scaled 8)" "${@:2}" \
        "http://${HTTP:-127.0.0.1:9100}$1"
}

code_of() {
    get "$@" -o /dev/null -w '%{http_code}'
}

# Usage: metric SERIES
metric() {
    get /metrics | awk -v series="$1" '$1 == series { print $2 }'
}

page_field() {
    get /v1/status | gojq "$1"
}

# Usage: raw <REQUEST
raw() {
    on gateway socat -t "$(scaled 8)" - TCP:127.0.0.1:9100
}

# Usage: crowd NAME COUNT TEXT
crowd() {
    spawn "$1" gateway "$E2E/lib/crowd.py" 9100 "${@:2}"
    wait_until grep connected "$WORK/$1.log"
}

# Those that the daemon holds, and not those in the listener's queue.
http_clients() {
    on gateway ss -Htnp 'sport = :9100' | grep -c penstockd || true
}

socket_count() {
    find "/proc/${PIDS[$PENSTOCK_INSTANCE]}/fd" -lname 'socket:*' | wc -l
}

reload_with() {
    sed -i "s/^Http .*/Http $1/" "$PENSTOCK_INSTANCE.conf"
    ctl reload
}

@test "the metrics pass promtool, count what happened, and hold all that the alerts use" {
    server_start a 8000
    http_start 'MultiMax 2' 'MaxQueue 1' 'SortListen :81' 'Sorter budget'
    clients_served c 2 "$GATEWAY:80"
    clients_waiting w 1 "$GATEWAY:80"
    clients_refused r 1 "$GATEWAY:80"
    prints 1 metric 'penstock_service_waiting{service="web"}'
    prints 1 metric 'penstock_service_refused_total{service="web",reason="max_queue"}'
    prints 2 metric "penstock_backend_running{service=\"web\",backend=\"a\",role=\"director\",address=\"$BACKEND:8000\"}"
    serve_in_turn a c 1
    wait_until prints 3 metric 'penstock_service_wait_seconds_count{service="web"}'
    wait_until prints 1 metric 'penstock_service_duration_seconds_bucket{service="web",le="+Inf"}'
    get /metrics >page
    promtool check metrics <page
    grep -oE 'penstock_\w+' "$E2E/../../tools/packaging/penstock.rules.yml" | sort -u >used
    grep -oE '^penstock_\w+' page | sort -u >offered
    prints '' comm -23 used offered
}

@test "each alert fires when it should, and not otherwise" {
    promtool test rules "$E2E/lib/alerts.yml"
}

@test "a batch client reads the capacity, and nothing can be written" {
    http_start 'MultiMax 0' 'MaxQueue 7' 'ListenBacklog 99' "Director b $BACKEND:8001 MultiMax 0"
    clients_waiting w 2 "$GATEWAY:80"
    json_is "$(get /v1/config)" '.services[0] | .multimax == 0 and .waiting == 2 and
        .max_queue == 7 and .listen_backlog == 99 and .max_connection == "unlimited"'
    ctl set web/a MultiMax 3
    ctl set web/b MultiMax 4
    json_is "$(get '/v1/config?service=web')" '.services[0] | .multimax == 7 and
        (.directors | map(.multimax)) == [4, 3]'
    ctl drain web/b
    json_is "$(get /v1/config)" '.services[0].multimax == 3'
    json_is "$(get /v1/status)" ".pid == ${PIDS[$PENSTOCK_INSTANCE]}"

    prints 404 code_of '/v1/config?service=other'
    prints 404 code_of /
    prints 405 code_of /v1/config -X DELETE
    printf 'HEAD /healthz HTTP/1.0\r\n\r\n' | raw >answer
    contains "$(<answer)" 'Content-Length: 3'
    prints $'\r' tail -n 1 answer
}

@test "healthz fails while the gateway drains, and not because it is full" {
    server_start a 8000
    http_start 'MultiMax 1' 'MaxConnection 1'
    clients_served c 1 "$GATEWAY:80"
    clients_refused r 1 "$GATEWAY:80"
    prints 200 code_of /healthz
    ctl drain conductor
    prints 503 code_of /healthz
    ctl enable conductor
    prints 200 code_of /healthz
}

@test "healthz fails while the scheduler stalls" {
    http_start
    spawn stall gateway "$E2E/lib/stall.py" "${PIDS[$PENSTOCK_INSTANCE]}"
    wait_until prints 'the scheduler is stalled' get /healthz
    prints 503 code_of /healthz
    prints 503 code_of /metrics
    crash stall
    wait_until prints 200 code_of /healthz
}

@test "a reload moves the server, or changes nothing if it cannot" {
    SERVER_HOST=gateway server_start taken 9101
    http_start
    fails_saying 1 'Http: cannot listen on :9101' reload_with :9101
    prints ok get /healthz
    reload_with :9100
    HTTP='[::1]:9100' prints ok get /healthz
    prints ok get /healthz
    reload_with off
    fails_saying 7 connect get /healthz
}

@test "huge requests are cut off" {
    http_start
    prints 400 code_of /healthz -H "Padding: $(printf '%09000d' 0)"
    prints 413 code_of /healthz -X GET --data body
    crowd endless 1 "GET /healthz HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n$(printf '%099000d' 0)"
    WITHIN=5 wait_until grep gone endless.log
    prints ok get /healthz
}

@test "crowds that never finish or never read hold up nobody, and are bounded" {
    local lines
    mapfile -t lines < <(seq -f "Director d%g $BACKEND:8001 MultiMax 0" 200)
    server_start a 8000
    http_start 'MultiMax 4' "${lines[@]}"
    churn_start "$GATEWAY:80" --threads 10 --count 50
    crowd silent 500 'GET /metr'
    crowd deaf 100 'GET /metrics HTTP/1.1\r\n\r\n'
    prints ok get /healthz
    prints_number -le 64 http_clients
    reap churn
    server_has a accepted=500
    prints_number -le 4 server_count a peak
    WITHIN=20 wait_until grep gone silent.log
}

@test "clients that have left take no room from a slow one, and keep no descriptor" {
    local before
    http_start
    before=$(socket_count)
    prints 'HTTP/1.0 200 OK' on gateway python3 -c '
import socket
slow = socket.create_connection(("127.0.0.1", 9100), 8)
slow.sendall(b"GET /healthz HTTP/1.0\r\n")
for request in 70 * [b"", b"nonsense\r\n", b"GET /healthz HTTP/1.0\r\n\r\n"]:
    with socket.create_connection(("127.0.0.1", 9100), 8) as other:
        other.sendall(request)
        other.shutdown(socket.SHUT_WR)
        other.makefile().read()
slow.sendall(b"\r\n")
print(slow.makefile().readline().strip())'
    WITHIN=2 wait_until prints_number -le "$before" socket_count
}

@test "a page that is costly to make comes whole, and soon shows a change" {
    local lines
    mapfile -t lines < <(seq -f "Director d%g $BACKEND:8001" 20000)
    http_start 'MultiMax 1' "${lines[@]}"
    get /v1/status -o page "http://127.0.0.1:9100/v1/status" -o again
    prints $'20001\n20001' gojq '.services[0].directors | length' page again
    ctl set web MaxQueue 77
    wait_until prints 77 page_field '.services[0].max_queue'
}
