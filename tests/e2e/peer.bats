# The judges themselves, with no daemon: each verdict that other tests rely on can go both ways.

# bats file_tags=userland

load lib/harness

setup() {
    harness_begin
    network_standard
    host_forwards gateway
    server_start a 8000
}

@test "the server records each connection, its order, its source and its end" {
    use_family 6
    # SYNs that wait for neighbour discovery are overtaken by later ones.
    clients_refused early 1 "$BACKEND:8001"
    clients_served c 4 "$BACKEND:8000" --threads 1
    clients_answer c 4
    server_has a open=4 peak=4 accepted=4
    prints 'c1 c2 c3 c4' server_order a
    prints "$CLIENT_IP" server_sources a

    clients_do c finish c1
    clients_do c reset c2
    clients_do c server-close c3
    clients_do c server-reset c4
    wait_until clients_are c eof=2 left=1 reset=1
    wait_until server_has a open=0 peak=4
    for how in eof reset closed aborted; do
        prints 1 server_ends a "$how"
    done
}

@test "the server does not count a reset connection beside a later one" {
    clients_served old 1 "$BACKEND:8000"
    signal a STOP
    clients_waiting brief 1 "$BACKEND:8000"
    clients_do brief reset
    clients_do old reset
    reap brief
    reap old
    clients_waiting new 1 "$BACKEND:8000"
    signal a CONT
    wait_until server_has a accepted=3 open=1 peak=1
}

@test "a killed server closes cleanly, unless it is told to reset" {
    server_start b 8001 --reset-if-killed
    clients_served plain 1 "$BACKEND:8000"
    clients_served c 2 "$BACKEND:8001"
    clients_answer plain 1
    clients_answer c 2
    clients_do c server-close c1
    wait_until clients_are c eof=1
    crash a
    crash b
    wait_until clients_are plain eof=1
    wait_until clients_are c eof=1 reset=1
}

@test "clients tell a refusal from silence" {
    clients_refused closed 2 "$BACKEND:8001"
    drop backend input
    clients_start ignored 2 "$BACKEND:8000" --timeout-ms 50
    wait_until clients_are ignored timeout=2
    churn "$BACKEND:8000" --threads 1 --timeout-ms 50
    churn_is '.served == 0 and .errors == 1 and .outcomes.timeout == 1'
}

@test "a transfer notices one changed byte in either direction" {
    transfer "$BACKEND:8000" --up 300001 --down 300003
    wait_until prints 1 server_ends a intact

    on gateway nft -f - <<END
add table inet damage
add chain inet damage forward { type filter hook forward priority 0; }
add rule inet damage forward meta l4proto tcp meta length > 1000 @th,1600,32 set 0
END
    run -1 transfer "$BACKEND:8000" --down 300003
    prints corrupt echo "$output"
    run transfer "$BACKEND:8000" --up 300001
    wait_until prints 1 server_ends a corrupt
}

@test "churn accounts for every connection" {
    churn "$BACKEND:8000" --threads 4 --count 50 --reset-percent 20 --up 5000 "${SOURCES[@]}"
    churn_is '.connections == 200 and .served == 200'
    wait_until server_has a accepted=200 open=0
    prints_number -gt 0 server_ends a reset
    prints_number -gt 0 server_ends a intact
    prints '192.0.2.2 192.0.2.3 192.0.2.4 192.0.2.5' server_sources a
}

@test "a crafted segment is valid in both families" {
    for family in 4 6; do
        use_family "$family"
        prints 'RA 0 1002' segment_answer 40000 S --seq 1000 --options 020405b4 --payload x
    done
}
