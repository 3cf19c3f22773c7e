# MaxConnection and MultiMax hold exactly, by the backend's own record.

load lib/harness

# Each thread sends its SYNs in the order of their ids, so its waiters must arrive in that order.
waiters_kept_their_order() {
    server_order a | awk -v first="$1" '
        FILENAME != "-" { if ($2 == "connecting") thread[$1] = $3; next }
        { for (i = first; i <= NF; i++) {
            number = substr($i, 2) + 0
            if (number < latest[thread[$i]]) { print $i " was overtaken: " $0; exit 1 }
            latest[thread[$i]] = number
        } }' c.clients -
}

burst_of_200() {
    use_lane "$@"
    server_start a 8000
    service_start 'MaxConnection 60' 'MultiMax 30'
    # SYNs that wait for ARP are overtaken by later ones, so the gateway is resolved first.
    clients_refused early 1 "$GATEWAY:81"
    clients_start c 200 "$GATEWAY:80"

    local waiting=connected
    [[ $LANE != kernel ]] || waiting=connecting
    wait_until clients_are c served=30 "$waiting=30" 'refused|reset=140'
    wait_until service_is '.open == 60 and .running == 30 and .waiting == 30'
    service_is '.refused | .max_connection == 140 and add == 140'
    server_has a open=30 accepted=30
    clients_refused late 1 "$GATEWAY:80"

    serve_in_turn a c 30
    wait_until clients_are c served=30 eof=30
    clients_do c finish
    wait_until server_has a open=0 peak=30 accepted=60
    waiters_kept_their_order 31
    wait_until is_idle
}

# bats test_tags=smoke
@test "of 200 clients 30 run, 30 wait and 140 are refused: Lane auto, IPv4" { burst_of_200 auto 4; }
@test "of 200 clients 30 run, 30 wait and 140 are refused: Lane auto, IPv6" { burst_of_200 auto 6; }
@test "of 200 clients 30 run, 30 wait and 140 are refused: Lane kernel" { burst_of_200 kernel 6; }
@test "of 200 clients 30 run, 30 wait and 140 are refused: Lane relay" { burst_of_200 relay 4; }

race_for_one_place() {
    use_lane "$@"
    server_start a 8000
    service_start 'MaxConnection 1'
    for round in 1 2 3; do
        clients_start "round$round-" 500 "$GATEWAY:80" "${SOURCES[@]}"
        wait_until clients_are "round$round-" served=1 'refused|reset=499'
        server_has a accepted="$round" peak=1
        clients_do "round$round-" finish
        wait_until is_idle
    done
    service_is '.refused.max_connection == 3 * 499'
    served_only_by "$LANE"
}

@test "of 500 connects from every CPU one gets the place: kernel, IPv4" { race_for_one_place kernel 4; }
# bats test_tags=smoke
@test "of 500 connects from every CPU one gets the place: kernel, IPv6" { race_for_one_place kernel 6; }
@test "of 500 connects from every CPU one gets the place: relay" { race_for_one_place relay 6; }

@test "the conductor's MaxConnection bounds two services on two lanes together" {
    server_start a 8000
    daemon_start <<END
MaxConnection 10
Service one
    Listen :80
    MaxConnection 7
    Director a $BACKEND:8000
Service two
    Listen :81
    Lane relay
    Director a $BACKEND:8000
END
    clients_start one 9 "$GATEWAY:80" --threads 1
    wait_until clients_are one served=7 refused=2
    clients_start two 9 "$GATEWAY:81" --threads 1
    wait_until clients_are two served=3 refused=6
    status_is '.open == 10 and [.services[].open] == [7, 3]'
    service_is '.refused.max_connection == 2' one
    service_is '.refused.conductor_max_connection == 6' two

    clients_do one finish one1
    wait_until status_is '.open == 9'
    clients_served next 1 "$GATEWAY:81"
    clients_refused over 1 "$GATEWAY:80"
    server_has a open=10 peak=10
}

@test "a limit of 0 admits none, and unlimited admits all" {
    server_start a 8000
    service_start 'MaxConnection 0' 'MultiMax 0'
    clients_refused none 3 "$GATEWAY:80"

    ctl set web MaxConnection unlimited
    ctl set conductor MaxConnection 0
    clients_refused still 3 "$GATEWAY:80"

    ctl set conductor MaxConnection unlimited
    clients_waiting c 50 "$GATEWAY:80"
    server_has a accepted=0

    ctl set web/a MultiMax unlimited
    wait_until clients_are c served=50
}

change_limits_live() {
    use_lane "$@"
    server_start a 8000
    service_start 'MaxConnection 6' 'MultiMax 2'
    clients_start c 6 "$GATEWAY:80" --threads 1
    wait_until clients_are c served=2
    wait_until service_is '.waiting == 4'

    ctl set web/a MultiMax 5
    service_is '.running == 5 and .waiting == 1'
    wait_until clients_are c served=5

    ctl set web/a MultiMax 2
    ctl set web MaxConnection 3
    clients_refused late 1 "$GATEWAY:80"
    clients_do c ping c{1..5}
    wait_until prints 5 clients_pongs c

    clients_do c finish c1 c2 c3
    wait_until service_is '.running == 2 and .waiting == 1'
    server_has a open=2 accepted=5
    clients_refused later 1 "$GATEWAY:80"
    clients_do c finish c4
    wait_until server_has a open=2 accepted=6
}

@test "a raised limit serves waiters, a lowered one ends nothing: kernel" { change_limits_live kernel 4; }
@test "a raised limit serves waiters, a lowered one ends nothing: relay" { change_limits_live relay 6; }

@test "the director with the least load for its MultiMax is picked" {
    server_start small 8000
    server_start large 8001
    daemon_start <<END
Service web
    Listen :80
    Director small $BACKEND:8000 MultiMax 10
    Director large $BACKEND:8001 MultiMax 30
END
    clients_served c 20 "$GATEWAY:80"
    server_has small open=5
    server_has large open=15

    mapfile -t on_small < <(awk '$3 == "small" { print $1 }' c.clients)
    clients_do c finish "${on_small[@]}"
    wait_until service_is '.running == 15'
    clients_served more 5 "$GATEWAY:80"
    server_has small open=5
    server_has large open=15
}
