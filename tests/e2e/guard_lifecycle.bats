# A guard while its server, its cgroup, its configuration and its daemon come and go.

load lib/harness
load lib/guard
load lib/lifecycle
load lib/pressure

@test "the server may restart, and its cgroup be made anew" {
    guarded_start 'MaxConnection 2'
    admits 2 of 3 first
    crash a
    wait_until is_idle
    joined server_start b 80
    admits 2 of 3 second

    crash b
    wait_until rmdir "$CGROUP"
    wait_until daemon_logged 'web: waiting for the cgroup'
    ctl reload
    daemon_crash
    daemon_start_again
    mkdir "$CGROUP"
    wait_until daemon_logged 'web: attached to the new cgroup'
    joined server_start c 80
    admits 2 of 3 third
    server_has c peak=2
}

# Usage: holds_without_daemon COMMAND, which ends it.
holds_without_daemon() {
    joined server_start a 80
    clients_served old 1 "$GATEWAY:80"
    guard_start 'MaxConnection 9' 'MaxPerClient 9'
    ctl set web MaxConnection 3
    admits 2 of 2 first
    "$1"
    clients_refused surplus 2 "$GATEWAY:80"

    clients_do old finish
    clients_do first finish first1
    wait_until prints 1 sockets gateway state connected exclude time-wait sport 80
    admits 2 of 2 second --threads 1
    server_has a peak=3
    crash a
    joined server_start b 80
    admits 3 of 3 third --threads 1
    clients_refused more 1 "$GATEWAY:80"

    daemon_start_again
    service_is '.open == 3 and .max_connection == 3 and .refused.max_connection >= 3'
    clients_do third finish
    wait_until is_idle
    prints 0 map_size clients
    prints 3 attached
}

@test "the cap holds, and places come back, after SIGKILL" { holds_without_daemon daemon_crash; }

# bats test_tags=userland
@test "the cap holds, and places come back, after a clean stop" { holds_without_daemon daemon_stop; }

@test "without the daemon, handshakes in flight stay out, and get their reset when it is back" {
    guard_start 'MaxConnection 2'
    daemon_crash
    joined server_start a 80
    hold_handshakes
    clients_start c 6 "$GATEWAY:80"
    wait_until clients_are c connected=6
    drop_nothing client
    WITHIN=60 wait_until clients_are c served=2
    daemon_start_again
    WITHIN=60 wait_until clients_are c served=2 reset=4
    server_has a accepted=2
}

@test "a takeover keeps the counts and the cap, and puts its own programs in place" {
    guarded_start 'MaxConnection 3'
    admits 3 of 4 first
    before=$(bpftool cgroup show "$CGROUP")
    churn_start "$GATEWAY:80" --threads 1 --seconds 100
    wait_until service_is '.refused.max_connection > 1'
    daemon_takeover
    crash churn
    server_has a accepted=3
    prints 3 attached
    refute prints "$before" bpftool cgroup show "$CGROUP"
    service_is '.open == 3 and .peak == 3'
    clients_do first finish first1
    counts 2
    admits 1 of 3 second
    server_has a peak=3
}

has_no_guard_pins() {
    prints '' find "$(daemon_pins)" -name 'guard_*'
}

# bats test_tags=userland
@test "a reload adds, renames and removes a guard, and cuts nothing" {
    joined server_start a 80
    service=("Service balanced" "Listen :81" "Director b $BACKEND:8000 MultiMax 1")
    daemon_start < <(printf '%s\n' "${service[@]}")
    has_no_guard_pins
    clients_served old 3 "$GATEWAY:80"

    reload_with < <(guard_lines web :80 'MaxConnection 4' "${service[@]}")
    admits 1 of 3 first
    reload_edited 's/Service web/Service renamed/'
    service_is '.open == 4 and .refused.max_connection == 2' renamed
    clients_refused surplus 1 "$GATEWAY:80"
    reload_edited 's/MaxConnection 4/MaxPerClient 4/'
    clients_refused greedy 1 "$GATEWAY:80"

    reload_with < <(printf '%s\n' "${service[@]}")
    prints 0 attached
    admits 3 of 3 free
    clients_answer old 3
    wait_until status_is '.open == 0 and (.services | length == 1)'
    wait_until has_no_guard_pins

    reload_with < <(guard_lines web :80 'MaxConnection 8')
    admits 1 of 3 last
    server_has a peak=8
}

# bats test_tags=userland
@test "a reload that fails for a port in use takes back the guard that it had attached" {
    joined server_start a 80
    service=("Service balanced" "Listen :81" "Director b $BACKEND:8000 MultiMax 1")
    daemon_start < <(printf '%s\n' "${service[@]}")
    refute reload_with < <(guard_lines web :82 'MaxConnection 1' "${service[@]/:81/:80}")
    reload_said 'in use'
    wait_until has_no_guard_pins
    prints 0 attached
}

# bats test_tags=userland
@test "a service that becomes a guard again starts with fresh counters" {
    joined server_start a 80
    # It keeps the guards' maps in place throughout.
    mapfile -t other < <(guard_lines other :81 'MaxConnection 1')
    guard_start 'MaxConnection 2' "${other[@]}"
    admits 2 of 2 c
    service_is '.peak == 2' web
    crash a
    counts 0 web
    reload_with < <(printf '%s\n' 'Service web' 'Listen :82' "Director b $BACKEND:8000 MultiMax 1" \
        "${other[@]}")
    reload_with < <(guard_lines web :80 'MaxConnection 2' "${other[@]}")
    service_is '.peak == 0' web
}

# bats test_tags=userland
@test "guards alone put nothing on a device, and a reload can add a balanced service" {
    guarded_start 'MaxConnection 1'
    prints '' on gateway tc filter show dev front ingress
    SERVER_HOST=backend server_start b 8000
    reload_with < <(guard_lines web :80 'MaxConnection 1' 'Service balanced' 'Listen :81' \
        'Lane kernel' "Director b $BACKEND:8000 MultiMax 1")
    clients_served balanced 1 "$GATEWAY:81"
    served_only_by kernel balanced
    admits 1 of 2 c
}

# bats test_tags=userland
@test "a start without the guard lifts it" {
    guarded_start 'MaxConnection 1'
    admits 1 of 2 first
    daemon_stop
    service_lines=("Service balanced" "Listen :81" "Director b $BACKEND:8000 MultiMax 1")
    daemon_start < <(printf '%s\n' "${service_lines[@]}")
    admits 2 of 2 second
    wait_until is_idle
    daemon_stop
    [[ ! -e $(daemon_pins) ]]
}

@test "unload lifts a guard at once, and even with --force cuts none of its connections" {
    joined server_start a 80
    SERVER_HOST=backend server_start b 8000
    guard_start 'MaxConnection 2'
    admits 2 of 3 first
    daemon_stop
    daemon_logged 'the guards stay in force'
    prints "instance $PENSTOCK_INSTANCE unloaded" ctl unload
    prints 0 attached
    admits 2 of 2 second

    daemon_start < <(guard_lines web :80 'MaxConnection 2' 'Service balanced' 'Listen :81' \
        'Lane kernel' "Director b $BACKEND:8000 MultiMax 1")
    clients_served balanced 1 "$GATEWAY:81"
    daemon_stop
    fails_saying 1 'open connections (1)' ctl unload
    clients_refused surplus 1 "$GATEWAY:80"
    ctl unload --force
    wait_until clients_are balanced reset=1
    clients_answer first 2
    clients_answer second 2
}

# bats test_tags=userland
@test "drain refuses new clients until enable, and the conductor's ends with the daemon" {
    guarded_start 'MaxConnection 5'
    clients_served c 2 "$GATEWAY:80"
    prints 'web: 2 connections remain' ctl drain web
    clients_refused drained 1 "$GATEWAY:80"
    clients_answer c 2
    clients_do c finish
    ctl drain web --wait
    ctl enable web
    clients_served enabled 1 "$GATEWAY:80"

    ctl drain conductor
    clients_refused all_drained 1 "$GATEWAY:80"
    daemon_stop
    clients_served stopped 1 "$GATEWAY:80"
}

# Usage: listed JQ_CONDITION [ARGUMENT...]
listed() {
    json_is "$(ctl connections --json "${@:2}")" ".connections | ($1)"
}

@test "connections lists a guard's connections, and kill resets them" {
    joined server_start a 80
    clients_served old 1 "$GATEWAY:80" --source-port 4000
    guard_start 'MaxConnection 400'
    use_family 6
    clients_served c 300 "$GATEWAY:80"
    listed 'length == 301, (map(.id) | unique | length == 301)'
    wait_until listed '.[] | .service == "web", .client == "192.0.2.2:4000", .state == "running",
        .bytes_from_client == 8, .bytes_to_client == 2' --client 192.0.2.2

    prints '1 connection reset' ctl kill 192.0.2.2:4000
    wait_until clients_are old reset=1
    service_is '.open == 300'
    prints '300 connections reset' ctl kill web
    wait_until clients_are c reset=300
    wait_until server_has a open=0
    is_idle
    clients_served next 1 "$GATEWAY:80"
}

# bats test_tags=userland
@test "an older connection that no hook sees end is found out" {
    joined server_start a 80
    signal a STOP
    clients_start old 2 "$GATEWAY:80"
    wait_until clients_are old connected=2
    guard_start 'MaxConnection 2'
    service_is '.open == 2'
    clients_do old reset
    WITHIN=60 wait_until is_idle
}

@test "without Cgroup, a guard watches the root of the hierarchy that the daemon sees" {
    mkdir "$CGROUP/below" hierarchy
    CGROUP=$CGROUP/below joined server_start a 80
    clients_served old 1 "$GATEWAY:80"
    # Each daemon starts only once it is certain not to see the machine's own root.
    cat >confined <<END
findmnt -nt cgroup2 -o TARGET | xargs umount --lazy
[ -z "\$(findmnt -nt cgroup2)" ]
penstockd --instance bare --guard :80 --max-connection 2 2>unmounted.out && exit 1
mount -t cgroup2 confined hierarchy
[ "\$(findmnt -nt cgroup2 -o TARGET | xargs stat -c %i)" = $(stat -c %i "$CGROUP") ]
exec penstockd --guard :80 --max-connection 2
END
    daemon_run env "PATH=$WORK/joined:$PATH" unshare --cgroup --mount sh -e confined
    grep 'a guard needs cgroup2, which is not mounted' unmounted.out
    prints 3 attached
    admits 1 of 3 c
}

# bats test_tags=userland
@test "a guard that cannot work is an error, and changes nothing" {
    flags=(penstockd --guard :80 --max-connection 1 --cgroup)
    fails_saying 1 "the cgroup $CGROUP/typo: No such file" on gateway "${flags[@]}" "$CGROUP/typo"
    fails_saying 1 'not a directory of cgroup2' on gateway "${flags[@]}" "$WORK"
    fails_saying 1 'a guard needs eBPF' on gateway setpriv --bounding-set=-all "${flags[@]}" "$CGROUP"
    [[ ! -e $(daemon_pins) ]]

    guarded_start 'MaxConnection 1'
    refute reload_edited 's/^Cgroup .*/&-typo/; s/MaxConnection 1/MaxConnection 5/'
    reload_said 'cannot attach to the cgroup'
    admits 1 of 2 c
}
