# PostgreSQL, with no setting of its own, goes on with a query whose client has gone.

# bats file_tags=heavy

load lib/harness
load lib/postgresql

# Usage: begin LANE FAMILY [LINE...]. The server's log is its record of sessions.
begin() {
    export PGPORT=80
    use_lane "$1" "$2"
    postgres_start -p 8000 -c log_connections=on -c log_disconnections=on
    service_start 'MultiMax 3' "${@:3}"
}

sessions_peak() {
    awk '/connection authorized: user=shop/ && ++open > peak { peak = open }
        /disconnection.*user=shop/ { open-- } END { print peak }' postgres.log
}

sessions_asleep() {
    on gateway psql -XAt -U postgres -h "$BACKEND_IP" -p 8000 \
        -c "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
}

queries_start() {
    local number
    for number in 1 2 3; do
        spawn "psql$number" client psql -X -h "$GATEWAY_IP" -c "$1"
    done
    wait_until prints 3 sessions_asleep
}

clients_are_killed() {
    crash psql1 && crash psql2 && crash psql3
}

others_wait_for_the_queries() {
    echo 'SELECT 1;' >query.sql
    on client pgbench -n -C -c 3 -j 3 -t 2 -f query.sql -h "$GATEWAY_IP"
    prints 0 sessions_asleep
    prints 3 sessions_peak
}

notice() {
    begin "$@"
    queries_start "DO 'BEGIN PERFORM pg_sleep(2); RAISE NOTICE ''half''; PERFORM pg_sleep(1); END'"
    clients_are_killed
    others_wait_for_the_queries
}

@test "psql is killed in a query that later emits a notice: kernel" { notice kernel 4; }
@test "psql is killed in a query that later emits a notice: relay" { notice relay 6; }

@test "psql is killed in a silent query that outlasts its socket" {
    host_sysctl client ipv4.tcp_fin_timeout=1
    begin auto 4 'ProbeAfter 2s'
    queries_start 'SELECT pg_sleep(5)'
    clients_are_killed
    others_wait_for_the_queries
}

@test "kill cuts a query like one that the server has answered before" {
    begin auto 4
    on client psql -X -h "$GATEWAY_IP" -c 'SELECT pg_sleep(2.5)'
    queries_start 'SELECT pg_sleep(2.5)'
    ctl kill web
    others_wait_for_the_queries
}

@test "IdleTimeout cuts a query" {
    begin auto 6 'IdleTimeout 2s'
    queries_start 'SELECT pg_sleep(3)'
    others_wait_for_the_queries
}

@test "the slots of sessions that the server has terminated come back" {
    begin auto 4
    local number
    mkfifo input
    for number in 1 2 3; do
        spawn "psql$number" client psql -X -h "$GATEWAY_IP" -c '\! cat input' >/dev/null
    done
    wait_until prints 3 grep -c 'connection authorized: user=shop' postgres.log
    on gateway psql -XAt -U postgres -h "$BACKEND_IP" -p 8000 \
        -c "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'shop'"
    PGCONNECT_TIMEOUT=$(scaled 10) others_wait_for_the_queries
    : >input
}
