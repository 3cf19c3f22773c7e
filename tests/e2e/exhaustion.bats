# Whatever runs out, the result is a counted refusal or the relay, no busy loop, and full recovery.

load lib/harness
load lib/pressure

# Usage: web_with CONDUCTOR_LINE [SERVICE_LINE...]. Prints a configuration.
web_with() {
    printf '%s\n' "$1" 'Service web' 'Listen :80' "${@:2}" "Director a $BACKEND:8000"
}

# Usage: all_leave GROUP...
all_leave() {
    local group
    for group; do
        clients_do "$group" finish
    done
    wait_until is_idle
}

@test "past MaxFlows clients go by relay, and no flow is evicted" {
    server_start a 8000
    daemon_start < <(web_with 'MaxFlows 64' 'MultiMax 100' 'MaxConnection 100' 'Lane kernel')
    clients_served first 64 "$GATEWAY:80" --threads 1
    clients_start more 40 "$GATEWAY:80"
    wait_until clients_are more served=36 'refused|reset=4'
    service_is '.lanes == {kernel: 64, relay: 36} and .relayed.table_full == 36'
    clients_answer first 64
    daemon_rests
    server_has a peak=100

    all_leave first more
    wait_until status_is '.flows < .max_flows'
    serves_on kernel 200
}

source_ports() {
    server_events a accept | cut -d ' ' -f 6 | sort -n | paste -s -d ' '
}

@test "source ports avoid the host's own, and without one clients go by relay" {
    host_sysctl gateway 'ipv4.ip_local_port_range=3000 3007'
    server_start a 8000
    daemon_start < <(web_with 'SourcePorts 3000-3015' 'Lane kernel')
    CLIENT_HOST=gateway clients_served own 2 "$BACKEND:8000"
    clients_served c 12 "$GATEWAY:80"
    service_is '.lanes == {kernel: 8, relay: 4} and .relayed.no_source_port == 4'
    CLIENT_HOST=gateway clients_served later 2 "$BACKEND:8000"
    prints "$(seq -s ' ' 3000 3015)" source_ports
    clients_answer own 2
    clients_answer c 12

    # Now the relay has no port either, which is not the backend's fault.
    clients_waiting none 1 "$GATEWAY:80"
    wait_until daemon_logged 'web/a: clients wait.*no free source port'
    daemon_rests
    service_is '.directors[0] | .health == "up" and .failures == 0'
    clients_do own reset
    wait_until clients_are none served=1

    all_leave c none
    serves_on kernel 30
}

@test "the host can use a flow's source port toward another server" {
    use_family 6
    server_start a 8000
    server_start b 8001
    daemon_start < <(web_with 'SourcePorts 3000-3000')
    clients_served c 1 "$GATEWAY:80"
    CLIENT_HOST=gateway clients_served own 1 "$BACKEND:8001" --source-port 3000
    prints 3000 source_ports
    clients_answer own 1
    clients_do own reset
    clients_answer c 1
    served_only_by kernel
}

@test "source ports follow a change of ip_local_port_range" {
    server_start a 8000
    daemon_start < <(web_with 'SourcePorts 3000-3015')
    serves_on kernel 20
    host_sysctl gateway 'ipv4.ip_local_port_range=3000 9000'
    goes_by_relay() {
        churn "$GATEWAY:80" --threads 1 && service_is '.relayed.no_source_port > 0'
    }
    wait_until goes_by_relay
    serves_on relay 20
}

@test "with few descriptors the excess is refused, and every waiter is served" {
    server_start a 8000
    daemon_start_under prlimit --nofile=128 < <(web_with '' 'Lane relay' 'MultiMax 4')
    clients_start c 150 "$GATEWAY:80"
    local refused
    all_accounted_for() {
        refused=$(clients_count c reset)
        service_is ".refused.no_descriptors == $refused and .open == 150 - $refused and
            .open < 64 and .waiting > 0"
    }
    wait_until all_accounted_for
    daemon_rests

    ctl set web/a MultiMax unlimited
    wait_until clients_are c served=$((150 - refused))
    all_leave c
    serves_on relay 200
}

# Usage: leave_descriptors COUNT
leave_descriptors() {
    local limit=0 free=0 pid
    pid=$(daemon_pid)
    while [[ -L /proc/$pid/fd/$limit ]] || ((free++ < $1)); do
        limit=$((limit + 1))
    done
    prlimit --pid "$pid" "--nofile=$limit:"
}

@test "a descriptor limit that is lowered live stops only the relay, and only for that long" {
    server_start a 8000
    daemon_start < <(web_with '' 'Lane relay' && web_with '' | sed 's/web/fast/; s/:80$/:81/')
    clients_served old 2 "$GATEWAY:80"
    clients_served warm 1 "$GATEWAY:81"
    leave_descriptors 1
    clients_waiting half 3 "$GATEWAY:80"
    wait_until daemon_logged 'web/a: clients wait.*Too many open files'

    leave_descriptors 0
    clients_waiting late 5 "$GATEWAY:80"
    clients_answer old 2
    clients_served fast 5 "$GATEWAY:81"
    # It gives up after 5 s, so nothing slow comes between here and the new limit.
    spawn question gateway penstock status
    daemon_rests

    prlimit --pid "$(daemon_pid)" --nofile=1024:
    wait_until clients_are late served=5
    reap question
    wait_until clients_are half served=3
    service_is '(.refused | add) == 0 and .directors[0].failures == 0'
    all_leave half old warm late fast
    serves_on relay 20
}

@test "a port that is reused while the daemon is stopped belongs to its new connection" {
    server_start a 8000
    LANE=kernel service_start 'MultiMax 1'
    clients_served old 1 "$GATEWAY:80" --source-port 40000
    daemon_signal STOP
    clients_do old reset
    wait_until server_has a open=0
    clients_start new 1 "$GATEWAY:80" --source-port 40000
    daemon_signal CONT
    wait_until clients_are new served=1
    clients_answer new 1
    service_is '.open == 1 and .directors[0].running == 1'
    all_leave new
}

# The ring holds some 20,000 reports, and arrivals may take half of it.
# bats test_tags=heavy
@test "a full ring sends arrivals to the listener, and closes that it lost are found" {
    server_start a 8000
    LANE=kernel service_start 'MultiMax 11000'
    for group in {1..11}; do
        clients_start "group$group-" 1000 "$GATEWAY:80" "${SOURCES[@]}"
        wait_until server_has a open=$((group * 1000))
    done
    wait_until service_is '.lanes.kernel == 11000'

    daemon_signal STOP
    flood_start 12000 1
    reap flood
    clients_waiting late 3 "$GATEWAY:80"
    for group in {1..11}; do
        clients_do "group$group-" finish
    done
    wait_until server_has a open=0
    daemon_signal CONT

    wait_until clients_are late served=3
    status_is '.events_lost > 0 and (.services[0].relayed | .ring_full + .flood == 3)'
    all_leave late
    wait_until service_is '.proving == false'
    wait_until maps_are_empty
    serves_on kernel 20
}
