# The Debian package under real systemd. It needs `make deb` first.

load machine

# Holds a connection on each lane.
both_lanes_start() {
    server_start a 8000
    write_inside /etc/penstock/penstock.conf <<END
StopTimeout 0
Service web
    Listen :80
    QueueTimeout unlimited
    Director a $BACKEND:8000 MultiMax 1
Service relayed
    Listen :81
    Lane relay
    Director a $BACKEND:8000 MultiMax 1
END
    inside systemctl start penstock
    clients_served kernel 1 "$GATEWAY:80"
    clients_served relay 1 "$GATEWAY:81"
    served_only_by kernel web
    served_only_by relay relayed
}

# Usage: serves_anew OLD_PID [UNIT]
serves_anew() {
    local pid
    pid=$(unit_property MainPID "${@:2}")
    ((pid != $1)) && prints "$pid" status_of .pid && prints active unit_property ActiveState "${@:2}"
}

@test "the package waits for a file, then holds its limits without root" {
    package_install
    prints disabled unit_property UnitFileState
    fails_saying 1 'Assertion failed' inside systemctl start penstock
    limits_hold

    run -0 inside cat "/proc/$(unit_property MainPID)/status"
    contains "$output" $'Uid:\t'"$(inside id -u penstock)"$'\t'
    contains "$output" $'CapEff:\t000000c000003400'
    contains "$output" $'Seccomp:\t2'
    prints 1700 inside stat -c %a /sys/fs/bpf
    inside systemd-analyze verify --man=no penstock.service

    inside sed -i 's/MultiMax 2/MultiMax 3/; 1i ControlGroup penstock' /etc/penstock/penstock.conf
    inside systemctl reload penstock
    service_is '.directors[0].multimax == 3 and .running == 2'
    inside setpriv --reuid nobody --regid penstock --clear-groups penstock status
    inside sed -i '1i Nonsense 1' /etc/penstock/penstock.conf
    refute inside systemctl reload penstock
    prints active unit_property ActiveState
    clients_answer second 2
}

@test "an upgrade loses nothing, a crash is restarted, and removal unloads" {
    package_install
    both_lanes_start
    clients_waiting waiter 1 "$GATEWAY:80"
    ctl set web MaxQueue 7
    pid=$(unit_property MainPID)

    package_reinstall
    wait_until serves_anew "$pid"
    prints 0 unit_property NRestarts
    pid=$(unit_property MainPID)
    prints /usr/sbin/penstockd inside readlink "/proc/$pid/exe"
    clients_answer kernel 1
    clients_answer relay 1
    service_is '.running == 1 and .waiting == 1' web

    inside kill -KILL "$pid"
    wait_until serves_anew "$pid"
    clients_answer kernel 1
    service_is '.running == 1 and .max_queue == 7' web

    inside systemctl restart penstock
    clients_answer kernel 1
    service_is '.running == 1 and .max_queue == 7' web

    inside dpkg --no-triggers --remove penstock
    wait_until clients_are kernel reset=1
    wait_until server_has a open=0
    wait_until refute inside pgrep penstockd
    wait_until prints '' inside find /sys/fs/bpf /run -name 'penstock*'
    prints '' on gateway tc filter show dev front ingress
    inside dpkg --no-triggers --purge penstock
    prints penstock.conf inside ls /etc/penstock
}

@test "an upgrade that cannot take over says so, and the old daemon carries on" {
    package_install
    both_lanes_start
    pid=$(unit_property MainPID)
    inside sed -i '1i Nonsense 1' /etc/penstock/penstock.conf
    run -0 package_reinstall
    contains "$output" 'penstock.service did not hand over'
    prints "$pid" unit_property MainPID
    clients_answer kernel 1
    clients_answer relay 1
}

@test "an instance has a unit of its own, which an upgrade and a removal reach too" {
    export PENSTOCK_INSTANCE=side-door
    package_install
    server_start a 8000
    write_inside /etc/penstock/side-door.conf <<END
Service web
    Listen :80
    Director a $BACKEND:8000 MultiMax 1
END
    ctl unload
    inside systemctl start penstock@side-door
    clients_served c 1 "$GATEWAY:80"
    served_only_by kernel
    pid=$(status_of .pid)
    package_reinstall
    wait_until serves_anew "$pid" penstock@side-door
    clients_answer c 1
    inside dpkg --no-triggers --remove penstock
    wait_until clients_are c reset=1
}

stops_in_order_after_upgrade() {
    both_lanes_start
    pid=$(unit_property MainPID)
    package_reinstall
    wait_until serves_anew "$pid"
    ctl set conductor StopTimeout 60s
    clients_do kernel finish
    wait_until service_is '.open == 0' web

    inside systemctl stop --no-block penstock
    wait_until status_is .draining
    clients_answer relay 1
    clients_do relay finish
    wait_until prints inactive unit_property ActiveState
    prints '' inside ls /sys/fs/bpf/penstock
    prints '' inside ls /run/penstock
    prints '' on gateway tc filter show dev front ingress
    refute inside journalctl --grep 'not our child'
}

@test "after an upgrade, a stop waits for the daemon" {
    package_install
    stops_in_order_after_upgrade
}

@test "after an upgrade from the previous version too" {
    package_install
    write_inside /usr/sbin/penstockd <"${PENSTOCK_PREVIOUS:-$PENSTOCK_BUILD/previous}/penstockd"
    stops_in_order_after_upgrade
}

@test "a crash is restarted with the last good configuration, even if the file is gone" {
    package_install
    both_lanes_start
    pid=$(unit_property MainPID)
    inside rm /etc/penstock/penstock.conf
    inside kill -KILL "$pid"
    wait_until serves_anew "$pid"
    clients_answer kernel 1
    contains "$(unit_property StatusText)" 'last good configuration'
}
