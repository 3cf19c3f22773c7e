# Packets are lost around open and close. A bystander stays open throughout, so that a slot which
# is freed twice shows as well as one which is not freed.

load lib/harness

declare -gA OTHER=([client]=backend [backend]=client)

start_with_bystander() {
    use_lane "$@"
    server_start a 8000
    service_start
    clients_served bystander 1 "$GATEWAY:80"
    tally client input tcp flags rst
}

# Usage: lose SENDER before|after NFT_MATCH... The next such packet, before or after the gateway.
lose() {
    if [[ $2 == before ]]; then
        LOSER=$1
        drop_once "$LOSER" output "${@:3}"
    else
        LOSER=${OTHER[$1]}
        drop_once "$LOSER" input "${@:3}"
    fi
}

it_was_lost() {
    wait_until prints 1 dropped "$LOSER"
    drop_nothing "$LOSER"
}

only_the_bystander_is_left() {
    for host in client backend; do
        wait_until prints 1 sockets "$host" state connected exclude time-wait
    done
    prints 0 tallied client
    wait_until status_is '.open == 1 and (.services[0] | .open == 1 and .directors[0].running == 1)'
    server_has a open=1 peak=2
}

# The client is silent, so that no data makes up for its lost ACK.
handshake_losses() {
    start_with_bystander "$1" "$2"
    local packet group
    for packet in 'client syn' 'backend syn|ack' 'client ack'; do
        group=c$SRANDOM-
        lose "${packet% *}" "$3" "tcp flags & (syn|ack) == ${packet#* }"
        clients_served "$group" 1 "$GATEWAY:80" --silent
        it_was_lost
        clients_do "$group" finish
        only_the_bystander_is_left
    done
    server_has a accepted=4
    served_only_by "$LANE"
}

@test "each handshake packet is lost before the gateway: kernel" { handshake_losses kernel 6 before; }
@test "each handshake packet is lost after the gateway: kernel" { handshake_losses kernel 4 after; }
@test "each handshake packet is lost before the gateway: relay" { handshake_losses relay 4 before; }

half_closes_seen() {
    server_events a half-close | wc -l
}

# Usage: send_fin GROUP client|backend first|second. After the first, the other end stays open.
send_fin() {
    case "$2 $3" in
    'client first')
        local seen
        seen=$(half_closes_seen)
        clients_do "$1" server-keep
        clients_do "$1" finish
        wait_until prints $((seen + 1)) half_closes_seen
        ;;
    'backend first')
        clients_do "$1" keep
        clients_do "$1" server-finish
        wait_until clients_are "$1" eof=1
        ;;
    'client second') clients_do "$1" finish ;;
    'backend second') signal a USR1 ;;
    esac
}

# Usage: lose_in_close CLOSER before|after first|second fin|ack
lose_in_close() {
    local group=c$SRANDOM- sender=$1 turn
    clients_served "$group" 1 "$GATEWAY:80"
    for turn in first second; do
        case "$turn $4" in
        "$3 fin") lose "$sender" "$2" tcp flags fin ;;
        "$3 ack") lose "${OTHER[$sender]}" "$2" 'tcp flags == ack' ;;
        esac
        send_fin "$group" "$sender" "$turn"
        [[ $turn != "$3" ]] || it_was_lost
        sender=${OTHER[$sender]}
    done
    only_the_bystander_is_left
}

closing_losses() {
    start_with_bystander kernel "$1"
    tally backend input tcp flags rst
    for place in before after; do
        for turn in first second; do
            lose_in_close "$2" "$place" "$turn" fin
            lose_in_close "$2" "$place" "$turn" ack
        done
    done
    wait_until prints 8 grep -cE '^end (eof|closed)' a.record
    prints 0 tallied backend
    served_only_by kernel
}

@test "each closing packet is lost on each side: the client closes first" { closing_losses 4 client; }
@test "each closing packet is lost on each side: the server closes first" { closing_losses 6 backend; }

missed_reset() {
    use_lane "$@"
    server_start a 8000
    service_start 'MultiMax 1'
    clients_served first 1 "$GATEWAY:80"
    clients_start next 1 "$GATEWAY:80"
    lose client after tcp flags rst
    clients_do first reset
    wait_until clients_are next served=1
    it_was_lost
    server_has a open=1 peak=1
}

@test "a reset that the backend missed is repeated before its slot is reused: kernel" { missed_reset kernel 4; }
@test "a reset that the backend missed is repeated before its slot is reused: relay" { missed_reset relay 6; }

@test "the entries of closed flows go away" {
    server_start a 8000
    service_start
    churn "$GATEWAY:80" --threads 2 --count 20 --reset-percent 50
    churn_is '.served == 40'
    wait_until status_is '.flows == 0'
    for map in flows returns; do
        prints '[]' bpftool --json map dump pinned "$(daemon_pins)/$map"
    done
}

# A run of losses doubles a timeout that a held SYN has made long already, hence the deadlines.
random_loss() {
    use_lane "$@"
    server_start a 8000 --deadline 500
    service_start 'MultiMax 24' "ConnectTimeout $(scaled 120)s" 'QueueTimeout unlimited'
    drop client input numgen random mod 100 '<' 5
    drop backend input numgen random mod 100 '<' 5
    churn "$GATEWAY:80" --threads 32 --count 2 --up 20000 --down 20000 --timeout-ms 200000 \
        --deadline 300
    churn_is '.served == 64'
    prints_number -ge 1 dropped client
    prints_number -ge 1 dropped backend
    WITHIN=120 wait_until prints 64 server_ends a intact
    WITHIN=120 wait_until is_idle
    prints_number -le 24 server_count a peak
}

@test "5% loss each way harms no stream and leaks no slot: Lane kernel" { random_loss kernel 4; }
@test "5% loss each way harms no stream and leaks no slot: Lane auto" { random_loss auto 6; }

lost_data_then_reset() {
    use_lane "$@"
    server_start a 8000
    service_start 'MultiMax 1'
    clients_served first 1 "$GATEWAY:80"
    clients_start second 1 "$GATEWAY:80"
    drop backend input tcp flags '&' psh == psh
    drop backend output tcp flags == ack
    clients_do first ping
    wait_until prints_number -ge 1 dropped backend
    clients_do first reset
    wait_until server_has a accepted=2
    server_has a peak=1
}

@test "a reset behind lost data needs no answer: kernel" {
    lost_data_then_reset kernel 4
}
@test "a reset behind lost data needs no answer: relay" {
    lost_data_then_reset relay 6
}
