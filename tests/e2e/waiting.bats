# Reserve, Priority, FairShare and IdleTimeout.

load lib/harness
load lib/lifecycle
load lib/policy

reserve_holds() {
    use_lane "$@"
    server_start a 8000
    server_start b 8001
    daemon_start <<END
MaxConnection 10
Service greedy
    Listen :80
    Lane $LANE
    Director a $BACKEND:8000
Service modest
    Listen :81
    Lane $LANE
    Reserve 3
    Director b $BACKEND:8001
END
    clients_start crowd 100 "$GATEWAY:80"
    wait_until clients_are crowd served=7 'refused|reset=93'
    clients_served few 3 "$GATEWAY:81"
    clients_refused extra 1 "$GATEWAY:81"

    clients_do few finish
    wait_until status_is '.open == 7'
    clients_refused more 5 "$GATEWAY:80"
    ctl set modest Reserve 1
    clients_start rest 5 "$GATEWAY:80" --threads 1
    wait_until clients_are rest served=2 refused=3
    clients_served last 1 "$GATEWAY:81"
    server_has a peak=9
}

@test "Reserve keeps places from a service that would take them all: kernel" { reserve_holds kernel 4; }
@test "Reserve keeps places from a service that would take them all: relay" { reserve_holds relay 6; }

@test "a reserved place is there every time, while another service churns at the limit" {
    server_start a 8000
    daemon_start <<END
MaxConnection 5
Service greedy
    Listen :80
    Director a $BACKEND:8000
Service modest
    Listen :81
    Reserve 2
    Director a $BACKEND:8000
END
    churn_start "$GATEWAY:80" --seconds "$(scaled 100)" --threads 8 --hold-ms 5
    wait_until service_is '.refused.conductor_max_connection > 0' greedy
    on client peer churn --threads 1 --count 500 "$GATEWAY:81" >modest.json
    crash churn
    service_is '.served.kernel == 500 and (.refused | add) == 0' modest
    prints_number -le 5 server_count a peak
}

# Usage: line_up GROUP COUNT LAST_OCTET
line_up() {
    clients_waiting "$1" "$2" "$GATEWAY:80" --source "192.0.2.$3"
}

# Usage: are_served_in_order ID... Each is finished as soon as it runs.
are_served_in_order() {
    local id
    ctl set web/a MultiMax 1
    for id; do
        wait_until prints "$id" clients_in "${id%?}" served || return
        clients_do "${id%?}" finish "$id"
    done
    wait_until prints "$*" server_order a
}

@test "a lower Priority goes first, the unlisted last, and each in its order" {
    server_start a 8000
    service_start 'MultiMax 0' 'PriorityAging 1h' 'Priority 20 192.0.2.2/31' 'Priority 10 192.0.2.3'
    line_up other 1 4
    line_up low 2 2
    line_up high 2 3
    daemon_takeover
    are_served_in_order high1 high2 low1 low2 other1
}

@test "a waiter that has aged goes ahead of a higher Priority" {
    server_start a 8000
    service_start 'MultiMax 0' 'PriorityAging 50ms'
    ctl set web Priority 1 192.0.2.3
    line_up old 1 2
    line_up high 1 3
    are_served_in_order old1 high1
}

@test "with FairShare, clients take turns" {
    server_start a 8000
    service_start 'MultiMax 0' 'FairShare yes'
    line_up hog 4 2
    line_up other 2 3
    are_served_in_order hog1 other1 hog2 other2 hog3 hog4
}

idle_ones_go() {
    local timeout=$((1000 + $(scaled 1000)))
    use_lane "$@"
    server_start a 8000
    service_start "IdleTimeout ${timeout}ms"
    clients_served busy 1 "$GATEWAY:80"
    clients_served quiet 1 "$GATEWAY:80"
    wait_until busy_outlives_quiet
    prints_number -ge "$timeout" clients_lifetime quiet
    clients_answer busy 1
    wait_until prints 1 server_ends a reset
}

busy_outlives_quiet() {
    clients_answer busy 1 && clients_are quiet reset=1
}

@test "IdleTimeout resets both ends of an idle connection only: kernel" { idle_ones_go kernel 6; }
@test "IdleTimeout resets both ends of an idle connection only: relay" { idle_ones_go relay 4; }

pressure_shortens() {
    use_lane "$@"
    server_start a 8000
    service_start 'MultiMax 3'
    clients_served old 2 "$GATEWAY:80"
    # Their ids get no answer, and a client that awaits one is spared.
    clients_answer old 2
    ctl set web IdleTimeout 1h 200ms
    stays 600 clients_are old served=2
    clients_start new 2 "$GATEWAY:80"
    wait_until prints_number -ge 1 clients_count old reset
    wait_until server_has a accepted=4
    prints_number -le 3 server_count a peak
}

@test "a full service's idle holders give way: kernel" { pressure_shortens kernel 4; }
@test "a full service's idle holders give way: relay" { pressure_shortens relay 6; }
