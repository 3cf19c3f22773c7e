# A fleet is upgraded one member at a time, so both versions share the keys in etcd.

# bats file_tags=heavy,userland

load lib/harness
load lib/lifecycle
load lib/fleet
load lib/previous

setup() {
    harness_begin
    fleet_network
}

@test "members of the previous version and of this one keep one limit" {
    server_start db 8000
    etcd_start 1
    for name in a b c; do
        printf '%s\n' 'Service web' 'Listen :80' 'Lane kernel' 'QueueTimeout unlimited' \
            "Director db $BACKEND:8000 MultiMax 6" | fleet_config "$name" >"$name.conf"
        at "$name" previous_start
    done
    fleet_is_whole
    for name in a b c; do
        clients_served "run-$name" 2 "$(front_of "$name")"
    done

    spawn successor a penstockd --takeover --instance a -c a.conf
    at a successor_adopt successor
    at b daemon_crash
    at b daemon_start_again
    fleet_is_whole
    for name in a b; do
        at "$name" is_this_version
        wait_until limit_is "$name" '.of == {a: 2, b: 2, c: 2}'
        clients_answer "run-$name" 2
    done

    # Shares pass from the previous version to this one, and back.
    clients_start wait-a 2 "$(front_of a)"
    clients_do run-c finish
    wait_until clients_are wait-a served=2
    clients_start wait-c 2 "$(front_of c)"
    clients_do run-b finish
    wait_until clients_are wait-c served=2
    server_has db peak=6 accepted=10
}
