# shellcheck shell=bash
# Reloads and takeovers of the daemon that daemon.bash started: `load lib/lifecycle`.

# Usage: config_edit SED_ARGUMENT...
config_edit() {
    sed -i "$@" "$WORK/$PENSTOCK_INSTANCE.conf"
}

# Usage: reload_edited SED_ARGUMENT... What the command says is kept in $WORK/reload.log.
reload_edited() {
    config_edit "$@"
    ctl reload >"$WORK/reload.log" 2>&1
}

# Usage: reload_with <CONFIGURATION
reload_with() {
    cat >"$WORK/$PENSTOCK_INSTANCE.conf"
    reload_edited ''
}

# Usage: reload_said PART...
reload_said() {
    local part
    for part; do
        contains "$(<"$WORK/reload.log")" "$part" || return
    done
}

# Usage: successor_start NAME [FILE]. Does not wait.
successor_start() {
    spawn "$1" gateway penstockd --takeover -c "${2:-$WORK/$PENSTOCK_INSTANCE.conf}"
}

successor_has_settled() {
    grep -qw ready "$WORK/$1.log" || has_ended "$1"
}

# Usage: successor_adopt NAME. Waits for the daemon to leave, and gives NAME its place.
successor_adopt() {
    wait_until successor_has_settled "$1" || return
    grep -qw ready "$WORK/$1.log" || fail "the successor ended: $(<"$WORK/$1.log")" || return
    reap "$PENSTOCK_INSTANCE" || return
    mv "$WORK/$PENSTOCK_INSTANCE.log" "$WORK/$PENSTOCK_INSTANCE.$SRANDOM.log"
    mv "$WORK/$1.log" "$WORK/$PENSTOCK_INSTANCE.log"
    PIDS["$PENSTOCK_INSTANCE"]=${PIDS[$1]}
    unset "PIDS[$1]"
}

daemon_takeover() {
    successor_start successor && successor_adopt successor
}

daemon_crash_and_start() {
    daemon_crash && daemon_start_again
}

# Usage: is_serving NAME. That process is the one that answers on the control socket.
is_serving() {
    status_is ".pid == ${PIDS[$1]}"
}

# Usage: backend_is NAME JQ_CONDITION, of the director or sorter of that name in any service.
backend_is() {
    status_is ".services[] | .directors[], .sorters[] | select(.name == \"$1\") | ($2)"
}

# Usage: sleep_up_to MILLISECONDS. For striking at a random moment.
sleep_up_to() {
    sleep "$((SRANDOM % ($1 * 1000)))e-6"
}

now_ms() {
    echo $((${EPOCHREALTIME/[.,]/} / 1000))
}

# Usage: fill_up LANE [LINE...]. Two clients, run1 and run2, take director a's two slots, and
# wait1 to wait3 stand in line: held on the kernel lane, and accepted on the others.
fill_up() {
    use_lane "$1"
    server_start a 8000
    service_start 'MultiMax 2' 'MaxConnection 5' 'QueueTimeout unlimited' "${@:2}"
    clients_served run 2 "$GATEWAY:80" --threads 1
    clients_start wait 3 "$GATEWAY:80" --threads 1
    wait_until service_is '.waiting == 3'
}

# Nothing of what fill_up made is lost: the counts, the connections and the order of the line.
is_still_full() {
    service_is '.open == 5 and .running == 2 and .waiting == 3' || return
    clients_refused surplus 1 "$GATEWAY:80" || return
    clients_answer run 2 || return
    server_has a accepted=2 || return
    clients_do run finish run1
    wait_until clients_are wait served=1 || return
    serve_in_turn a wait 2 || return
    wait_until prints 'run1 run2 wait1 wait2 wait3' server_order a || return
    clients_do run finish
    clients_do wait finish
    wait_until is_idle && server_has a peak=2
}
