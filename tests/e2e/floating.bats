# Floating addresses, moved by keepalived between two gateways.
#
#                 +--- gateway (1) ---+
#   client (2) ---+                   +--- backend (2)       number 100 floats on both sides
#      subnet 5   +--- standby (3) ---+   subnet 6

load lib/harness
load lib/layouts

# Usage: lan_add SUBNET DEVICE END
lan_add() {
    local host number=1
    for host in gateway "$3" standby; do
        link_add "$host" "$2" switch "$host$1"
        subnet_join "$1" $((number++)) "$host" "$2"
    done
    bridge_add switch "br$1" {gateway,"$3",standby}"$1"
}

setup() {
    harness_begin
    host_add client gateway standby backend switch
    lan_add 5 front client
    lan_add 6 back backend
    front_at 5 100
    back_at 6 2
    server_start a 8000
}

# Usage: keepalived_start HOST PRIORITY. One IPv4 election moves all four addresses.
keepalived_start() {
    cat >"keepalived-$1.conf" <<END
vrrp_instance floating {
    version 3
    interface front
    virtual_router_id 1
    priority $2
    nopreempt
    advert_int $(scaled 30 | sed 's/..$/.&/; s/^\./0./')
    virtual_ipaddress {
        10.0.5.100/24
    }
    virtual_ipaddress_excluded {
        2001:db8:5::100/64 nodad
        10.0.6.100/24 dev back
        2001:db8:6::100/64 dev back nodad
    }
}
END
    spawn "keepalived-$1" "$1" keepalived --dont-fork --log-console --no-syslog --vrrp \
        --use-file "$WORK/keepalived-$1.conf" --pid "$WORK/$1.pid" --vrrp_pid "$WORK/$1-vrrp.pid"
}

is_master() {
    contains "$(on "$1" ip address show back)" 2001:db8:6::100
}

# Usage: gateway_start HOST LANE
gateway_start() {
    DAEMON_HOST=$1 daemon_start <<END
Service four
    Listen ${FRONT[4]}:80
    Lane $2
    Director a ${BACK[4]}:8000 MultiMax 1
Service six
    Listen ${FRONT[6]}:80
    Lane $2
    Director a ${BACK[6]}:8000 MultiMax 1
END
}

# Usage: failover auto|relay LANE
failover() {
    gateway_start gateway "$1"
    PENSTOCK_INSTANCE=standby$PENSTOCK_INSTANCE gateway_start standby "$1"
    keepalived_start gateway 200
    wait_until is_master gateway
    keepalived_start standby 100
    hold_both before
    clients_waiting waiter 1 "${FRONT[4]}:80"
    wait_until service_is '.waiting == 1'
    services_are ".lanes.$2 == 1"

    signal keepalived-gateway TERM
    wait_until prints 2 server_ends a reset
    wait_until is_idle
    wait_until is_master standby
    PENSTOCK_INSTANCE=standby$PENSTOCK_INSTANCE wait_until services_are ".directors[0].lane == \"$2\""
    hold_both after
    PENSTOCK_INSTANCE=standby$PENSTOCK_INSTANCE services_are ".lanes.$2 == 1"
    server_has a open=2 peak=2 accepted=4
    prints '10.0.6.1 10.0.6.3 2001:db8:6::1 2001:db8:6::3' server_sources a
}

@test "a failover resets the old master's connections toward the backend: kernel" { failover auto kernel; }
@test "a failover resets the old master's connections toward the backend: relay" { failover relay relay; }

@test "Source may name a floating address, which is used only while the host has it" {
    daemon_start <<END
Service web
    Listen :80
    Director a ${BACK[4]}:8000 Source 10.0.6.100
END
    clients_start early 1 10.0.5.1:80
    wait_until daemon_logged 'clients wait.*no Source address'
    service_is '.waiting == 1 and .directors[0].failures == 0'
    address_add gateway back 10.0.6.100/24
    wait_until clients_are early served=1
    clients_do early finish
    wait_until service_is '.directors[0].lane == "kernel"'
    clients_served c 1 10.0.5.1:80
    prints 10.0.6.100 server_sources a

    host_ip gateway 'address delete 10.0.6.100/24 dev back'
    wait_until clients_are c reset=1
    wait_until server_has a open=0
}

@test "an address that leaves while the daemon is down takes its connections along at the restart" {
    address_add gateway front 10.0.5.100/24 2001:db8:5::100/64
    gateway_start gateway auto
    hold_both c
    daemon_crash
    host_ip gateway 'address delete 10.0.5.100/24 dev front' \
        'address delete 2001:db8:5::100/64 dev front'
    daemon_start_again
    wait_until prints 2 server_ends a reset
    wait_until is_idle
}
