# What the daemon keeps in /run/penstock: live changes, and the last good configuration.
# bats file_tags=userland

load lib/harness
load lib/lifecycle

files_left() {
    find /run/penstock -name "$PENSTOCK_INSTANCE.*" -printf '%f\n'
}

# The daemon's folder becomes a small file system. Only this run of `isolate` has the same /run.
setup() {
    harness_begin
    network_standard
    mkdir -p /run/penstock
    mount -t tmpfs -o size=256k small /run/penstock
}

teardown() {
    local failed=0
    rm -f /run/penstock/filler
    harness_end || failed=1
    umount /run/penstock
    return "$failed"
}

@test "with /run full a live change is refused, and what was accepted outlasts a takeover" {
    service_start 'MultiMax 5' "Director b $BACKEND:8001"
    ctl set web/a MultiMax 2
    ctl drain web/b
    cat /dev/zero >/run/penstock/filler || true
    for command in 'set web/a MultiMax 1' 'drain web/a' 'enable web/b' 'remove web/b' \
        "add web/c $BACKEND:8002" reload; do
        # shellcheck disable=SC2086
        fails_saying 1 'No space left' ctl $command
    done
    for step in true daemon_takeover; do
        "$step"
        service_is '[.directors[] | .name, .multimax, .state] ==
            ["b", 5, "draining", "a", 2, "active"]'
    done
    rm /run/penstock/filler
    ctl set web/a MultiMax 1
    daemon_takeover
    backend_is a '.multimax == 1'
}

@test "unload leaves no file after a crash" {
    service_start
    ctl set web MaxQueue 1
    daemon_crash
    ctl unload
    prints '' files_left
}

@test "a stop with no connection open leaves no file" {
    service_start
    ctl set web MaxQueue 1
    fails_saying 1 nosuch ctl set nosuch MaxQueue 1
    daemon_stop
    prints '' files_left
}

# Usage: resumes_despite SED_SCRIPT MESSAGE
resumes_despite() {
    server_start a 8000
    service_start 'MultiMax 5'
    reload_edited 's/MultiMax 5/MultiMax 2/'
    ctl set web MaxQueue 7
    clients_served old 2 "$GATEWAY:80"
    cp "$PENSTOCK_INSTANCE.conf" good
    refute reload_edited -e 's/MultiMax 2/MultiMax 9/' -e "$1"
    for _ in 1 2; do
        daemon_crash
        daemon_start_again
        daemon_logged "$2"
        daemon_logged 'WARNING.*last good version'
    done
    status_is '.config_error | test("last good")'
    contains "$(ctl status)" 'last good configuration'
    clients_waiting new 1 "$GATEWAY:80"
    service_is '.running == 2 and .max_queue == 7'
    clients_answer old 2
    server_has a peak=2

    reload_with <good
    status_is 'has("config_error") | not'
}

@test "after a crash, the last good configuration stands in for a file with a typo" {
    resumes_despite '1i MaxQeue 1' "unknown key 'MaxQeue'"
}

@test "after a crash, it stands in for a file that loads but cannot be applied" {
    resumes_despite '1i ControlGroup no-such-group' 'no group named no-such-group'
}

@test "it stands in for no other file, no running daemon's, and not after a stop" {
    server_start a 8000
    service_start
    clients_served c 1 "$GATEWAY:80"
    config_edit '1i MaxQeue 1'
    cp "$PENSTOCK_INSTANCE.conf" other.conf
    successor_start bad
    reap bad 1
    daemon_crash
    fails_saying 1 MaxQeue on gateway timeout "$(scaled 20)" penstockd -c other.conf
    daemon_start_again
    daemon_stop
    fails_saying 1 MaxQeue on gateway timeout "$(scaled 20)" penstockd -c "$PENSTOCK_INSTANCE.conf"
}
