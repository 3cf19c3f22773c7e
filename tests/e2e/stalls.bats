# Whatever the daemon has to wait for, it answers commands and /healthz, and stops when told to.
# bats file_tags=userland

load lib/harness
load lib/lifecycle
load lib/pressure

configuration() {
    printf '%s\n' 'Http 127.0.0.1:9100' 'Service web' 'Listen :80' 'LogConnections yes' \
        "Director a $BACKEND:8000 MultiMax 8"
}

is_responsive() {
    ctl set web MaxQueue 5 &&
        on gateway curl --noproxy '*' -fsS -m "$(scaled 10)" http://127.0.0.1:9100/healthz
}

# Usage: hold FILE
hold() {
    spawn holder gateway "$E2E/lib/hold_file.py" "$1"
    wait_until grep held holder.log
}

# Usage: reload_start NAME. Returns when the daemon has taken the request in.
reload_start() {
    spawn "$1" gateway penstock reload
    wait_until request_is_read "$1"
}

request_is_read() {
    [[ $(<"/proc/${PIDS[$1]}/stat") == *'(penstock) S'* ]] &&
        on gateway ss -Hxp state established | awk '$3 == 0' | grep "pid=${PIDS[$1]},"
}

# The pipe is full from the start, and this shell keeps it open without reading.
start_with_stalled_log() {
    server_start a 8000
    configuration >"$PENSTOCK_INSTANCE.conf"
    mkfifo pipe
    exec {PIPE}<>pipe
    yes | dd of=pipe bs=4096 iflag=fullblock oflag=nonblock 2>/dev/null || true
    # shellcheck disable=SC2034
    DAEMON_HOSTS["$PENSTOCK_INSTANCE"]=gateway
    spawn "$PENSTOCK_INSTANCE" gateway sh -c "exec penstockd -c $PENSTOCK_INSTANCE.conf 2>pipe"
    wait_until ctl status
}

@test "a log that nobody reads stops no start, command, takeover or stop" {
    start_with_stalled_log
    churn "$GATEWAY:80" --threads 2 --count 50
    churn_is '.served == 100'
    is_responsive
    spawn successor gateway sh -c "exec penstockd --takeover -c $PENSTOCK_INSTANCE.conf 2>pipe"
    reap "$PENSTOCK_INSTANCE"
    is_serving successor
    signal successor TERM
    reap successor
}

lines_accounted_for() {
    awk '/: connection id=/ { n++ } /lines of the log were dropped/ { n += $2 } END { print n }' \
        reader.log
}

# bats test_tags=heavy
@test "a log that is read again says how many lines it has lost" {
    start_with_stalled_log
    churn "$GATEWAY:80" --threads 4 --count 2500
    churn_is '.served == 10000'
    wait_until is_idle
    spawn reader gateway cat "/dev/fd/$PIPE"
    wait_until prints 10000 lines_accounted_for
    grep 'dropped, since its reader fell behind' reader.log
}

@test "a file that hangs holds up only the reloads, and each gets its answer" {
    daemon_start < <(configuration)
    hold "$PENSTOCK_INSTANCE.conf"
    reload_start first
    wait_until grep wanted holder.log
    is_responsive

    # The first reload is still opening the old file.
    configuration | sed 's/MultiMax 8/MultiMax 3/' >new
    mv new "$PENSTOCK_INSTANCE.conf"
    reload_start second
    daemon_signal HUP
    is_responsive
    refute has_ended first
    crash holder
    reap first
    reap second
    backend_is a '.multimax == 3'

    hold "$PENSTOCK_INSTANCE.conf"
    daemon_signal HUP
    wait_until grep wanted holder.log
    daemon_stop
}

@test "a group look-up that hangs holds up only the reload" {
    cp /etc/group group
    daemon_start_under unshare --mount sh -c 'mount --bind group /etc/group && exec "$@"' - \
        < <(configuration)
    config_edit '1i ControlGroup nogroup'
    hold group
    reload_start reload
    wait_until grep wanted holder.log
    is_responsive
    crash holder
    reap reload
    prints nogroup stat -c %G "/run/penstock/$PENSTOCK_INSTANCE.sock"
}

@test "a successor's program that hangs holds up nothing" {
    install "$(command -v penstockd)" installed
    configuration >"$PENSTOCK_INSTANCE.conf"
    daemon_run ./installed -c "$PENSTOCK_INSTANCE.conf"
    rm installed
    install /bin/false installed
    hold installed
    daemon_signal USR2
    wait_until grep wanted holder.log
    is_responsive
    crash holder
}

@test "a service manager that does not listen holds up nothing, and misses no message" {
    host_sysctl gateway unix.max_dgram_qlen=1
    spawn manager gateway socat -u UNIX-RECV:notify STDOUT
    wait_until test -S notify
    signal manager STOP
    NOTIFY_SOCKET=$WORK/notify daemon_start < <(configuration)
    for _ in 1 2 3; do
        ctl reload
    done
    is_responsive
    signal manager CONT
    wait_until prints 4 awk -v RS=READY=1 'END { print NR - 1 }' manager.log
}
