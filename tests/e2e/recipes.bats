# The configurations of docs/recipes.md do what the page says.

# bats file_tags=heavy,userland

load lib/harness
load lib/pages
load lib/postgresql

# Usage: database_start [SERVER_OPTION...]
database_start() {
    page_file recipes.md postgresql.conf >settings
    postgres_start -c "config_file=$WORK/settings" "$@"
    daemon_start < <(page_file recipes.md 'penstock.conf for PostgreSQL')
}

sessions_sleeping() {
    on gateway psql -XAt -U postgres -h "$BACKEND_IP" \
        -c "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
}

# Usage: sleepers_start NAME COUNT
sleepers_start() {
    spawn "$1" client "$E2E/lib/sleepers.py" "$GATEWAY_IP" "$2"
}

reset_all_before_a_full_queue() {
    sleepers_start first 20
    wait_until prints 20 sessions_sleeping
    sleepers_start second 20
    wait_until service_is '.waiting == 20'
    crash first
    wait_until service_is '.waiting == 0'
}

@test "PostgreSQL: more clients than max_connections see no error" {
    database_start
    echo 'SELECT pg_sleep(0.02);' >query.sql
    run -0 on client pgbench -n -C -c 40 -j 40 -t 4 -f query.sql -h "$GATEWAY_IP"
    contains "$output" 'actually processed: 160/160'
    refute grep FATAL postgres.log
    prints 1 on client psql -XAt -h "$GATEWAY_IP" -p 5433 -c 'SELECT 1'
}

@test "PostgreSQL: sessions that were reset end before the waiters get in" {
    database_start -c client_connection_check_interval=1s
    ctl set shop AbortHold 2s
    reset_all_before_a_full_queue
    wait_until prints 20 grep -c 'connection to client lost' postgres.log
    wait_until prints 20 sessions_sleeping
    refute grep -E 'too many clients|remaining connection slots' postgres.log
}

@test "PostgreSQL: with no hold, the waiters behind those sessions are rejected" {
    database_start
    ctl set shop AbortHold 0
    reset_all_before_a_full_queue
    wait_until grep -E 'too many clients|remaining connection slots' postgres.log
}

@test "PostgreSQL: a cancel request waits for a slot" {
    database_start
    sleepers_start others 19
    spawn psql client psql -X -h "$GATEWAY_IP" -c 'SELECT pg_sleep(300)'
    wait_until prints 20 sessions_sleeping
    signal psql INT
    wait_until service_is '.waiting == 1'
    stays 300 prints 20 sessions_sleeping
    ctl set shop AbortHold 0
    crash others
    reap psql 1
    grep 'canceling statement due to user request' psql.log
}

@test "slow workers: 8 run, 8 wait, the next is refused, and one that gave up is never served" {
    server_start a 8001
    server_start b 8002
    daemon_start < <(page_file recipes.md 'penstock.conf for slow HTTP workers')
    clients_served running 8 "$GATEWAY:80"
    run -28 on client curl --silent --noproxy '*' --max-time "$(scaled 1)" "http://$GATEWAY/"
    wait_until service_is '.abandoned == 1 and .waiting == 0'

    clients_waiting waiters 8 "$GATEWAY:80"
    run -7 on client curl --silent --noproxy '*' "http://$GATEWAY/"
    clients_do running finish
    wait_until clients_are waiters served=8
    server_has a accepted=8 peak=4
    server_has b accepted=8 peak=4
}
