# A fleet member under real systemd, with etcd on the backend's host. It needs `make deb` first.

load machine

member_keys() {
    on backend env -i "PATH=$PATH" etcdctl "--endpoints=$ETCD" get --prefix --keys-only \
        penstock/shop/ | grep -c /gw || true
}

# As `systemctl poweroff` would, but systemd itself stays.
stop_all_units() {
    printf '%s\n' '[Unit]' DefaultDependencies=no Requires=shutdown.target After=shutdown.target |
        write_inside /etc/systemd/system/stopped.target
    inside systemctl start stopped.target
}

@test "a member's connections outlast a restart and a stop, and a shutdown frees their slots" {
    ETCD=http://$BACKEND:2379
    spawn etcd backend etcd --data-dir "$WORK/etcd" --listen-client-urls "$ETCD" \
        --advertise-client-urls "$ETCD" --listen-peer-urls http://127.0.0.1:2380
    server_start db 8000
    package_install
    printf '%s\n' "Fleet shop $ETCD" 'FleetMember gw' 'Service web' 'Listen :80' 'Lane kernel' \
        "Director db $BACKEND:8000 MultiMax 2" | write_inside /etc/penstock/penstock.conf
    inside systemctl start penstock
    clients_served first 2 "$GATEWAY:80"
    inside systemctl restart penstock
    service_is '.running == 2'
    inside systemctl stop penstock
    prints inactive unit_property ActiveState
    clients_answer first 2
    prints_number -gt 0 member_keys
    clients_do first finish
    wait_until prints 0 member_keys

    inside systemctl start penstock
    clients_served second 2 "$GATEWAY:80"
    stop_all_units
    prints 0 member_keys
    wait_until server_has db open=0 peak=2
    wait_until clients_are second reset=2
}
