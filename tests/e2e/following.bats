#!/usr/bin/env bats
# Under light load the daemon sleeps on the CPU that the SYNs come on, and a chime wakes it.

load lib/harness

setup() {
    harness_begin
    network_standard
    server_start a 8000
    ALL=$(cpus_of self)
    CPU=${ALL%%[-,]*}
    [[ $CPU != "$ALL" ]] || skip 'there is one CPU'
}

cpus_of() {
    awk '/^Cpus_allowed_list/ { print $2 }' "/proc/$1/status"
}

daemon_cpus() {
    cpus_of "${PIDS[$PENSTOCK_INSTANCE]}"
}

# Usage: watch_chimes accept|drop
watch_chimes() {
    on gateway nft -f - <<END
table netdev watch {
    counter chimes {}
    chain loopback {
        type filter hook ingress device lo priority 0
        meta protocol 0x88b5 counter name chimes $1
    }
}
END
}

chimes() {
    on gateway nft --json list counter netdev watch chimes | gojq '.nftables[1].counter.packets'
}

lone_client() {
    on client taskset -c "$CPU" peer churn --threads 1 "$@" "$GATEWAY:80" >"$WORK/churn.json"
}

@test "the daemon follows a lone client to its CPU, and leaves when the client does" {
    service_start
    watch_chimes accept
    spawn churn client taskset -c "$CPU" peer churn --threads 1 --seconds 100 "$GATEWAY:80"
    # A busy machine makes each stay short, so this looks without a pause.
    timeout 60 sh -c "until grep -q '^Cpus_allowed_list:.$CPU\$' \"\$0\"; do :; done" \
        "/proc/${PIDS[$PENSTOCK_INSTANCE]}/status"
    wait_until prints_number -gt 0 chimes
    crash churn
    wait_until prints "$ALL" daemon_cpus
}

@test "lost chimes lose no connection" {
    service_start
    watch_chimes drop
    lone_client --count 2000
    churn_is '.served == 2000'
    prints_number -gt 0 chimes
    prints_number -lt 20 chimes
}

@test "it keeps to the CPUs that it was given, and to a pinned Mode" {
    service_start 'MultiMax unlimited'
    watch_chimes accept
    ctl set conductor Mode sleep
    lone_client --count 500
    churn_is '.served == 500'
    taskset -pc "${ALL##*[-,]}" "${PIDS[$PENSTOCK_INSTANCE]}"
    ctl set conductor Mode auto
    lone_client --count 500
    churn_is '.served == 500'
    prints 0 chimes
    prints "${ALL##*[-,]}" daemon_cpus
}
