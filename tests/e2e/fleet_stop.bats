# A member that is stopped gives its slots back. lib/fleet.bash draws the network.
# bats file_tags=heavy,userland

load lib/harness
load lib/lifecycle
load lib/fleet

# Gateway a has all four slots, and four clients wait at the standby, b.
setup() {
    harness_begin
    fleet_network
    server_start db 8000 --deadline 600
    etcd_start 1
    gateway_start a 'MultiMax 4' 'Lane kernel'
    gateway_start b 'MultiMax 4' 'QueueTimeout unlimited'
    clients_served held 4 "$(front_of a)"
    clients_start standby 4 "$(front_of b)"
    wait_until at b service_is '.waiting == 4'
}

processes_on() {
    ip netns pids "${WORK##*/}-$1"
}

has_left() {
    wait_until fleet_is b '[.members[].name] == ["b"]' &&
        wait_until prints '' processes_on a &&
        refute compgen -G '/run/penstock/a.*' &&
        refute test -e "$(at a daemon_pins)" &&
        refute grep Sanitizer a*.log
}

@test "a stopped member's slots come back one by one, also across a start and an outage of etcd" {
    at a daemon_stop
    fails_saying 1 'has open connections (4)' at a ctl unload
    refute at a ctl status
    clients_answer held 4
    clients_do held finish held1
    wait_until clients_are standby served=1

    at a daemon_start_again
    prints "${PIDS[a]}" processes_on a
    at a service_is '.running == 3'
    cut_off a
    at a daemon_stop
    clients_do held finish
    wait_until server_has db open=1
    reconnect a
    wait_until clients_are standby served=4
    has_left
    server_has db peak=4
}

@test "a stopped member goes on repeating a reset that the backend has not confirmed" {
    at a daemon_stop
    drop backend input ip saddr 198.51.100.11
    clients_do held reset
    stays 1000 server_has db accepted=4 open=4
    drop_nothing backend
    wait_until clients_are standby served=4
    has_left
    server_has db peak=4
}

@test "unload --force, or the SIGTERM of a shutdown, resets the connections and frees the slots" {
    at a daemon_stop
    prints 'instance a unloaded; connections reset: 4' at a ctl unload --force
    wait_until clients_are held reset=4
    wait_until clients_are standby served=4
    has_left

    clients_do standby finish
    at a daemon_start_again
    clients_served again 4 "$(front_of a)"
    at a daemon_stop
    clients_start last 4 "$(front_of b)"
    kill -TERM "$(processes_on a)"
    wait_until clients_are again reset=4
    wait_until clients_are last served=4
    has_left
    server_has db peak=4
}

@test "relayed connections that outlast StopTimeout are reset before their slots move" {
    clients_do standby reset
    clients_do held finish held1 held2
    at a ctl set web Lane relay
    clients_served relayed 2 "$(front_of a)"
    at a ctl set conductor StopTimeout 0s
    clients_start last 4 "$(front_of b)"
    at a daemon_stop
    wait_until clients_are relayed reset=2
    wait_until clients_are last served=2
    clients_do held finish
    wait_until clients_are last served=4
    has_left
    server_has db peak=4
}
