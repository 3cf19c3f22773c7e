# Two instances that reach one backend never use the same source port.

load lib/harness
load lib/lifecycle

# Usage: instance_start PORT SOURCE_PORTS
instance_start() {
    daemon_start < <(printf '%s\n' "SourcePorts $2" 'Service web' "Listen :$1" \
        "Director a $BACKEND:8000 MultiMax 100")
}

claims() {
    on gateway ss -Hxa | grep -oP '@penstock/ports/\K[\d-]+' | sort
}

# Usage: claim_is_renewed STEP...
claim_is_renewed() {
    server_start a 8000
    instance_start 80 1024-32767
    clients_served c 1 "$GATEWAY:80"
    claim=$(claims)
    # One block in 31 is claimed afresh, which may be this one by chance.
    for _ in 1 2; do
        for step; do "$step"; done
        contains "$(claims)" "$claim"
        prints_number -le 2 grep -c . <(claims)
    done
    clients_answer c 1
}

@test "a restart claims the ports of adopted connections" {
    claim_is_renewed daemon_crash daemon_start_again
}

@test "a takeover claims the ports of inherited connections" { claim_is_renewed daemon_takeover; }

# Usage: second_keeps_off SOURCE_PORTS
second_keeps_off() {
    PENSTOCK_INSTANCE=second instance_start 81 "$1"
    PENSTOCK_INSTANCE=second daemon_logged 'no source port is free'
    clients_served new 4 "$GATEWAY:81"
    PENSTOCK_INSTANCE=second served_only_by relay
    clients_answer old 4
}

fill_four_ports() {
    server_start a 8000
    instance_start 80 20001-20004
    clients_served old 4 "$GATEWAY:80"
}

@test "an instance's ports stay its own while its daemon is away" {
    fill_four_ports
    daemon_crash
    second_keeps_off 20001-20004
    daemon_start_again
    clients_do old finish
    wait_until is_idle
    wait_until prints 20001-20004 claims
}

@test "ranges that overlap in part are not shared either" {
    fill_four_ports
    second_keeps_off 20001-20005
}
