# Starts and takeovers on a host that lacks something, or where a late step fails.

load lib/harness
load lib/lifecycle
load lib/pressure
load lib/udp

deny_client() {
    config_edit "s/^Listen :80/&\nDeny $CLIENT_IP/"
}

freeze_access_rules() {
    bpftool map freeze pinned "$(daemon_pins)/access_rules"
}

@test "a daemon that cannot write Allow and Deny does not start" {
    server_start a 8000
    service_start
    clients_served old 1 "$GATEWAY:80"
    daemon_stop
    freeze_access_rules
    deny_client
    fails_saying 1 'cannot install Allow and Deny' \
        on gateway timeout "$(scaled 10)" penstockd -c "$PENSTOCK_INSTANCE.conf"
    clients_answer old 1
}

@test "a successor that cannot write Allow and Deny leaves the daemon serving" {
    fill_up auto
    freeze_access_rules
    deny_client
    successor_start late
    reap late 1
    contains "$(<late.log)" 'cannot install Allow and Deny'
    is_serving "$PENSTOCK_INSTANCE"
    is_still_full
}

@test "a successor that cannot watch the network leaves the daemon serving" {
    fill_up relay
    spawn late gateway "$E2E/lib/refuse_socket.py" AF_NETLINK NETLINK_XFRM ENOBUFS \
        penstockd --takeover -c "$PENSTOCK_INSTANCE.conf"
    reap late 1
    contains "$(<late.log)" "cannot read the host's network"
    is_serving "$PENSTOCK_INSTANCE"
    is_still_full
}

@test "without IPv6, every :PORT is every IPv4 address" {
    server_start a 8000
    udp_server_start u 8001
    daemon_start_under "$E2E/lib/refuse_socket.py" AF_INET6 any EAFNOSUPPORT <<END
Http :9100
Service web
    Listen :80
    SortListen :81
    Director a $BACKEND:8000 MultiMax 2
    Sorter s MultiMax 1
Service datagrams
    Listen udp :80
    Director u $BACKEND:8001 MultiMax 1
END
    ctl reload
    on client curl --noproxy '*' -fsS "http://$GATEWAY:9100/healthz"
    clients_served light 1 "$GATEWAY:80"
    clients_served heavy 1 "$GATEWAY:81"
    udp_ask c1
}

@test "under ip netns exec the counts outlast a crash, and unload finds the pins" {
    local inside=(ip netns exec "$(host_namespace gateway)")
    local daemon=("${inside[@]}" penstockd --listen :80 --director "$BACKEND:8000" --multimax 3)
    server_start a 8000
    daemon_run "${daemon[@]}"
    clients_served old 3 "$GATEWAY:80"
    served_only_by kernel
    daemon_crash
    daemon_run "${daemon[@]}"
    clients_waiting new 3 "$GATEWAY:80"
    clients_answer old 3
    server_has a peak=3
    daemon_crash
    "${inside[@]}" penstock unload --force
    wait_until clients_are old reset=3
}

# Usage: start_without_bpffs SCRIPT, which runs as process 1 of a host that has none. It gets the
# daemon's command as its arguments.
start_without_bpffs() {
    server_start a 8000
    spawn init gateway unshare --mount --pid --kill-child --mount-proc sh -c \
        "mount -t tmpfs none /sys/fs/bpf && $1" - \
        penstockd --listen :80 --director "$BACKEND:8000" --multimax 1
    wait_until grep -w ready init.log
    clients_served c 1 "$GATEWAY:80"
}

@test "with no BPF file system, the daemon mounts one for the host and says so" {
    start_without_bpffs '{ "$@" & wait; }'
    contains "$(<init.log)" 'mounted a BPF file system'
    served_only_by kernel
}

@test "so it does where it may not inspect process 1" {
    start_without_bpffs '{ setpriv --bounding-set -sys_ptrace "$@" & wait; }'
    contains "$(<init.log)" 'mounted a BPF file system'
    served_only_by kernel
}

# Usage: relays_for_want_of_bpffs SCRIPT
relays_for_want_of_bpffs() {
    start_without_bpffs "$1"
    contains "$(<init.log)" 'by relay: no BPF file system is mounted'
    status_is '.ebpf_error | test("no BPF file system")'
    served_only_by relay
}

@test "it relays rather than mount one in a namespace of its own" {
    relays_for_want_of_bpffs '{ unshare --mount "$@" & wait; }'
}

@test "it relays rather than mount one as process 1" { relays_for_want_of_bpffs 'exec "$@"'; }
