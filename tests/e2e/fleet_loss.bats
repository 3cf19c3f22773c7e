# etcd loses its data, or is restored from a snapshot. lib/fleet.bash draws the network.
# bats file_tags=heavy,userland

load lib/harness
load lib/lifecycle
load lib/fleet

setup() {
    harness_begin
    fleet_network
    server_start db 8000 --deadline 600
    etcd_start 1
    gateways_start 'MultiMax 6' 'Lane kernel' 'QueueTimeout unlimited'
}

etcd_lose_data() {
    crash etcd1
    rm -r "$WORK/etcd1"
}

etcd_restore() {
    local peer=http://203.0.113.1:2380
    etcd_ctl snapshot restore snapshot --name etcd1 --data-dir "$WORK/etcd1" \
        --initial-cluster "etcd1=$peer" --initial-advertise-peer-urls "$peer"
}

take_over() {
    spawn successor "$1" penstockd --instance "$1" --takeover -c "$1.conf"
    at "$1" successor_adopt successor
}

# Its daemon comes back with nothing in the run directory.
reboot_gateway() {
    at "$1" daemon_crash
    rm "/run/penstock/$1.fleet"
    at "$1" daemon_start_again
}

# Usage: awaits_only GATEWAY MEMBER. The others have waited out their 3 s, so only it holds them up.
awaits_only() {
    wait_until fleet_is "$1" ".state == \"joined\" and .awaited == [\"$2\"]" &&
        stays 500 server_has db peak=6
}

@test "after a wipe, replaced members wait for one that is cut off, and it serves on" {
    clients_served held 6 "$(front_of a)"
    clients_start wait-b 3 "$(front_of b)"
    cut_off a
    etcd_lose_data
    take_over b
    take_over a
    reboot_gateway c
    clients_start wait-c 3 "$(front_of c)"
    etcd_start_member 1
    awaits_only c a
    wait_until at b daemon_logged 'no share grows until a returns or is forgotten'
    contains "$(at b ctl fleet)" 'etcd has lost data'

    reconnect a
    wait_until limit_is b '.of == {a: 6, b: 0, c: 0}'
    clients_answer held 6
    clients_do held finish
    wait_until clients_are wait-b served=3
    wait_until clients_are wait-c served=3
    server_has db peak=6
}

@test "after a restore, nobody takes the snapshot's shares from a member that has crashed" {
    clients_served early 6 "$(front_of b)"
    etcd_ctl snapshot save snapshot
    clients_do early finish
    clients_served held 6 "$(front_of a)"
    at a daemon_crash
    etcd_lose_data
    reboot_gateway b
    take_over c
    clients_start wait-b 6 "$(front_of b)"
    etcd_restore
    etcd_start_member 1
    awaits_only b a
    clients_answer held 6

    at a ctl unload --force
    wait_until server_has db open=0
    wait_until at c ctl fleet forget a
    wait_until clients_are wait-b served=6
    server_has db peak=6
}
