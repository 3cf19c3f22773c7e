# penstockd --takeover replaces the daemon, and no connection notices.

load lib/harness
load lib/lifecycle

keeps_everything() {
    use_family "$2"
    fill_up "$1"
    daemon_takeover
    is_serving "$PENSTOCK_INSTANCE"
    is_still_full
}

# bats test_tags=smoke
@test "a takeover keeps connections, counts and the waiters' order: auto" { keeps_everything auto 4; }
@test "a takeover keeps connections, counts and the waiters' order: kernel" { keeps_everything kernel 6; }
@test "a takeover keeps connections, counts and the waiters' order: relay" { keeps_everything relay 6; }

# Usage: stuck_across_takeover LANE HOST input|output NFT_MATCH... They are lost until afterwards.
stuck_across_takeover() {
    use_lane "$1"
    server_start a 8000
    service_start 'MultiMax 2' 'ConnectTimeout 600s'
    drop "${@:2}"
    clients_start c 2 "$GATEWAY:80"
    wait_until prints_number -ge 2 dropped "$2"
    daemon_takeover
    drop_nothing "$2"
    wait_until clients_are c served=2
    clients_answer c 2
    clients_start more 1 "$GATEWAY:80"
    wait_until service_is '.open == 3 and .running == 2'
    clients_do c finish
    wait_until clients_are more served=1
    server_has a peak=2 accepted=3
}

# A handshake has 5 seconds, which emulation would spend on the takeover.
# bats test_tags=heavy
@test "a takeover keeps handshakes: kernel" { stuck_across_takeover kernel client input; }
# bats test_tags=heavy
@test "a takeover keeps handshakes: relay" { stuck_across_takeover relay client input; }
@test "a takeover keeps connects to the backend: kernel" { stuck_across_takeover kernel backend input; }
@test "a takeover keeps connects to the backend: relay" { stuck_across_takeover relay backend input; }

half_closed() {
    use_lane "$1"
    server_start a 8000
    service_start 'MultiMax 2'
    clients_served c 2 "$GATEWAY:80" --threads 1
    clients_do c server-keep c1
    clients_do c finish c1
    clients_do c keep c2
    clients_do c server-finish c2
    wait_until clients_are c eof=1
    wait_until grep half-close a.record
    daemon_takeover

    clients_start more 2 "$GATEWAY:80"
    wait_until service_is '.running == 2 and .waiting == 2'
    signal a USR1
    wait_until clients_are c eof=2
    wait_until clients_are more served=1
    clients_do c close c2
    wait_until clients_are more served=2
    prints 0 server_ends a reset
    server_has a peak=2
}

@test "a takeover keeps half-closed connections: kernel" { half_closed kernel; }
@test "a takeover keeps half-closed connections: relay" { half_closed relay; }

is_backed_up() {
    on "$1" ss -Htno | grep -q persist
}

# The client pauses, so the download backs up; then the server does, and the upload.
back_pressured() {
    use_lane "$1"
    for host in client gateway backend; do
        host_sysctl "$host" ipv4.tcp_{r,w}mem='4096 65536 262144'
    done
    server_start a 8000
    service_start
    transfer_start down "$GATEWAY:80" --down 10000000
    transfer_start up "$GATEWAY:80" --up 10000000
    wait_until is_backed_up backend
    signal a STOP
    transfer_resume up
    wait_until is_backed_up client
    daemon_takeover
    daemon_takeover
    signal a CONT
    transfer_finish down
    transfer_finish up
    wait_until prints 2 server_ends a intact
    wait_until is_idle
}

@test "a takeover keeps the bytes of streams that are backed up: kernel" { back_pressured kernel; }
@test "a takeover keeps the bytes of streams that are backed up: relay" { back_pressured relay; }

forwarder_ids() {
    for device in lo front back; do
        on gateway tc filter show dev "$device" ingress | grep -oP ' id \K\d+'
    done | sort -u
}

@test "a takeover replaces the programs, and applies the file as it is now" {
    fill_up auto
    forwarder_ids >old
    config_edit -e "s/^Listen :80/Listen $GATEWAY:80\nListen :81\nMaxQueue 7/" \
        -e 's/Director a/Director first/'
    daemon_takeover
    prints_number -eq "$(wc -l <old)" grep -cvxFf old <(forwarder_ids)
    while read -r id; do
        wait_until refute bpftool prog show id "$id"
    done <old
    service_is '.max_queue == 7 and [.directors[].name] == ["first"]'
    is_still_full
    clients_served new 1 "$GATEWAY:81"
    clients_served narrowed 1 "$GATEWAY:80"
}

@test "a service that the successor's file lacks drains" {
    fill_up relay
    config_edit -e 's/Service web/Service other/' -e 's/:80$/:81/' -e 's/:8000/:8009/'
    daemon_takeover
    service_is '.state == "removed" and .running == 2' web
    clients_refused late 1 "$GATEWAY:80"
    clients_answer run 2
}

@test "with no daemon running, --takeover simply starts" {
    server_start a 8000
    daemon_run penstockd --takeover --listen :80 --director "$BACKEND:8000"
    clients_served c 1 "$GATEWAY:80"
}

@test "a successor with a bad file or a taken port leaves the daemon serving" {
    fill_up auto
    SERVER_HOST=gateway server_start squatter 82
    for line in 'MaxQeue 1' 'Listen :82'; do
        sed -e "s/^Listen :80/&\n$line/" -e 's/MultiMax 2/MultiMax 9/' \
            -e 's/MaxConnection 5/MaxConnection 9/' "$PENSTOCK_INSTANCE.conf" >bad.conf
        successor_start bad bad.conf
        reap bad 1
    done
    contains "$(<bad.log)" MaxQeue
    contains "$(<bad.log)" :82
    is_serving "$PENSTOCK_INSTANCE"
    is_still_full
}

# What the process has sent on a Unix socket lies unread.
has_sent() {
    on gateway ss -Hxp state established | awk '$3 > 0' | grep "pid=${PIDS[$1]},"
}

# The daemon is kept from answering until the successor has asked for its state.
successor_frozen_midway() {
    daemon_signal STOP
    successor_start frozen
    wait_until has_sent frozen
    signal frozen STOP
    daemon_signal CONT
    wait_until refute has_sent frozen
}

@test "a successor that is killed midway leaves the daemon serving" {
    fill_up relay
    successor_frozen_midway
    crash frozen
    wait_until is_serving "$PENSTOCK_INSTANCE"
    daemon_takeover
    is_still_full
}

@test "a successor that hangs midway is given up, and never becomes a second scheduler" {
    fill_up auto
    successor_frozen_midway
    WITHIN=30 wait_until is_serving "$PENSTOCK_INSTANCE"
    clients_answer run 2
    signal frozen CONT
    reap frozen 1
    is_still_full
}

# A kill after the acknowledgement is a crash, which only running kernel-lane connections outlive.
@test "successors killed at random moments break no kernel-lane connection and no count" {
    use_lane kernel
    server_start a 8000
    service_start 'MultiMax 2'
    clients_served c 2 "$GATEWAY:80"
    began=$(now_ms)
    daemon_takeover
    took=$(($(now_ms) - began))
    for round in {1..6}; do
        successor_start doomed
        sleep_up_to "$took"
        crash doomed
        if ! is_serving "$PENSTOCK_INSTANCE"; then
            reap "$PENSTOCK_INSTANCE"
            daemon_start_again
        fi
        clients_answer c 2 || fail "in round $round"
    done
    clients_start more 1 "$GATEWAY:80"
    wait_until service_is '.running == 2 and .waiting == 1'
    clients_do c finish c1
    wait_until clients_are more served=1
    server_has a peak=2
}

one_has_ended() {
    has_ended one || has_ended two
}

@test "of two successors at once, one is left" {
    fill_up auto
    successor_start one
    successor_start two
    WITHIN=30 wait_until one_has_ended
    if has_ended one; then successor_adopt two; else successor_adopt one; fi
    is_serving "$PENSTOCK_INSTANCE"
    is_still_full
}

@test "a takeover needs no privilege" {
    server_start a 8000
    install -d -o nobody runtime
    install "$(command -v penstockd)" .
    export XDG_RUNTIME_DIR=$WORK/runtime
    daemon=(setpriv --reuid nobody --regid nogroup --clear-groups
        ./penstockd --listen :8080 --director "$BACKEND:8000" --multimax 1)
    daemon_run "${daemon[@]}"
    clients_served first 1 "$GATEWAY:8080"
    clients_waiting c 2 "$GATEWAY:8080"
    spawn successor gateway "${daemon[@]}" --takeover
    successor_adopt successor
    clients_answer first 1
    clients_do first finish
    wait_until clients_are c served=1
    serve_in_turn a c 1
    wait_until prints 'first1 c1 c2' server_order a
    server_has a peak=1
    clients_do c finish
    wait_until clients_are c eof=2
}

@test "SIGUSR2 hands over to the binary that is now at the daemon's path" {
    fill_up auto
    install "$(command -v penstockd)" installed
    spawn successor gateway ./installed --takeover -c "$PENSTOCK_INSTANCE.conf"
    successor_adopt successor
    mv installed replaced
    daemon_signal USR2
    wait_until daemon_logged 'installed'
    is_serving "$PENSTOCK_INSTANCE"

    install replaced installed
    daemon_signal USR2
    reap "$PENSTOCK_INSTANCE"
    heir=$(status_of .pid)
    prints "$WORK/installed" readlink "/proc/$heir/exe"
    is_still_full
    kill "$heir"
    wait_until ctl unload
}

# flock stands for a daemon that is stopping. The variables are those that systemd gives its unit.
@test "a successor whose unit stops meanwhile does not start alone" {
    local lock=/run/penstock/$PENSTOCK_INSTANCE.lock
    mkdir -p /run/penstock
    spawn holder gateway flock --no-fork "$lock" sh -c 'touch locked && exec sleep 60'
    wait_until test -e locked
    spawn successor gateway env "NOTIFY_SOCKET=$WORK/notify" SYSTEMD_EXEC_PID=1 \
        penstockd --takeover --listen :80 --director "$BACKEND:8000" --multimax 1
    reap successor
    crash holder
    wait_until grep 'nothing to take over' successor.log
    wait_until prints '' ip netns pids "${WORK##*/}-gateway"
    refute test -e "$lock" -o -e "$(daemon_pins)"
}

@test "QueueTimeout and AbortHold run on across a takeover" {
    server_start a 8000
    service_start 'MultiMax 1' 'AbortHold 3600s' "QueueTimeout $(scaled 2)s"
    clients_served first 1 "$GATEWAY:80"
    clients_do first reset
    wait_until service_is '.closing == 1'
    clients_waiting c 1 "$GATEWAY:80"
    daemon_takeover
    wait_until clients_are c reset=1
    service_is '.refused.queue_timeout == 1 and .closing == 1'
    server_has a accepted=1
}
