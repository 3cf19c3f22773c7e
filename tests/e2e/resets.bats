# A reset frees its slot once the backend has it, and has had the time to finish what it was doing.

load lib/harness
load lib/lifecycle
load lib/scripted

others_get_in_without_overlap() {
    call 2 ask:say line
    wait_until server_has a open=0
    server_has a peak=2
}

reset_in_mid_work() {
    two_slots "$@"
    call 1 'ask:work:1.5 say' line
    call 2 'ask:work:1 say' work:0.1 reset
    others_get_in_without_overlap
    served_only_by "$LANE"
}

@test "a reset in mid-work keeps the slot as long as answers take: kernel" { reset_in_mid_work kernel 4; }
@test "a reset in mid-work keeps the slot as long as answers take: relay" { reset_in_mid_work relay 6; }

# The lesson comes from a connection that stays open, and lasts through a takeover.
killed_in_mid_work() {
    two_slots "$@"
    callers_start pooled 1 work:1 'ask:work:2 say' line touch:taught until:never
    wait_until test -e taught
    ctl status >/dev/null
    daemon_takeover
    callers_start c 1 'ask:touch:started work:1.5 say' line
    wait_until test -e started
    ctl kill "$(connections_of 'min_by(.age_ms).id')"
    callers_start next 1 ask:say line
    wait_until callers_ended next 'done' 1
    callers_ended c reset 1
    server_has a peak=2
}

@test "kill in mid-work keeps the slot as long as answers take: kernel" { killed_in_mid_work kernel 6; }
@test "kill in mid-work keeps the slot as long as answers take: relay" { killed_in_mid_work relay 4; }

idle_in_mid_work() {
    two_slots "$@" 'IdleTimeout 1500ms'
    callers_start c 2 ask:say line 'ask:work:2 say' line
    wait_until callers_ended c reset 2
    others_get_in_without_overlap
}

@test "a request that outlasts every answer so far gets as long again: kernel" { idle_in_mid_work kernel 4; }
@test "a request that outlasts every answer so far gets as long again: relay" { idle_in_mid_work relay 4; }

# With answers known to take a second, one hold would show.
habitual_resets() {
    two_slots "$@"
    call 1 'ask:work:1 say' line
    call 2x20 ask:say line reset
    connections_are closing=0
    call 1 ask:say line ask: reset
    connections_are closing=0
    wait_until is_idle
}

@test "a reset after the answer, or after a goodbye, keeps no slot: kernel" { habitual_resets kernel 4; }
@test "a reset after the answer, or after a goodbye, keeps no slot: relay" { habitual_resets relay 4; }

@test "a reset keeps no slot of a backend that only receives" {
    two_slots kernel 4
    call 2 ask: work:1 reset
    connections_are closing=0
}

shrinking_timeout() {
    two_slots "$@" 'IdleTimeout 1h 200ms'
    callers_start asking 1 'ask:touch:started until:over say' line
    wait_until test -e started
    callers_start idle 1 ask:say line line
    wait_until callers_ended idle reset 1
    touch over
    wait_until callers_ended asking 'done' 1
}

@test "a shrunken IdleTimeout spares a client that awaits an answer: kernel" { shrinking_timeout kernel 4; }
@test "a shrunken IdleTimeout spares a client that awaits an answer: relay" { shrinking_timeout relay 4; }

# Usage: reset_in_an_outage LANE FAMILY [COMMAND...], which runs during the outage.
reset_in_an_outage() {
    two_slots "$1" "$2"
    callers_start c 2 ask:say line touch:served until:outage reset
    wait_until prints 2 grep -c x served
    drop backend input tcp dport 8000
    touch outage
    wait_until connections_are closing=2
    "${@:3}"
    stays 1000 connections_are closing=2
    drop_nothing backend
    others_get_in_without_overlap
    prints 2 server_ends a reset
}

@test "a reset that is lost in an outage is repeated after it: kernel" { reset_in_an_outage kernel 4; }
@test "a reset that is lost in an outage is repeated after it: relay" { reset_in_an_outage relay 6; }
@test "an unconfirmed reset outlasts a takeover" { reset_in_an_outage kernel 6 daemon_takeover; }
@test "an unconfirmed reset outlasts a crash: kernel" { reset_in_an_outage kernel 6 daemon_crash_and_start; }
@test "an unconfirmed reset outlasts a crash: relay" { reset_in_an_outage relay 4 daemon_crash_and_start; }

@test "a backend that stays silent for twice ProbeAfter loses the slot" {
    two_slots kernel 4 'ProbeAfter 1s'
    callers_start c 1 ask:say line touch:served until:outage reset
    wait_until test -e served
    drop backend input tcp dport 8000
    touch outage
    wait_until connections_are closing=1
    wait_until is_idle
}

behind_a_stateful_firewall() {
    host_sysctl backend netfilter.nf_conntrack_tcp_loose=0
    drop backend input ct state invalid
    drop backend output tcp flags rst
    two_slots "$@" 'ProbeAfter 1h'
    call 2 ask:say line reset
    wait_until is_idle
    wait_until prints 0 sockets backend state syn-recv
    server_has a accepted=2 open=0
}

@test "a reset is confirmed where the probes get no answer: kernel" { behind_a_stateful_firewall kernel 4; }
@test "a reset is confirmed where the probes get no answer: relay" { behind_a_stateful_firewall relay 6; }

hold_outlasts_a_crash() {
    two_slots "$@" "AbortHold $(scaled 4)s"
    call 2 'ask:say until:over' line reset
    wait_until connections_are closing=2
    daemon_crash_and_start
    callers_start next 2 ask:say line
    wait_until service_is '.waiting == 2'
    server_has a accepted=2
    touch over
    wait_until callers_ended next 'done' 2
    server_has a peak=2
    wait_until is_idle
    prints '[]' bpftool --json map dump pinned "$(daemon_pins)/closing"
}

@test "a hold outlasts a crash: kernel" { hold_outlasts_a_crash kernel 4; }
@test "a hold outlasts a crash: relay" { hold_outlasts_a_crash relay 4; }

# Usage: relayed_at_a_stop STEP... The clients take those steps in mid-request.
relayed_at_a_stop() {
    two_slots relay 4
    ctl set conductor StopTimeout 0s
    callers_start c 2 ask:say line 'ask:touch:started until:over say' "$@"
    wait_until prints 2 grep -c x started
    stays "$(scaled 4000)" server_has a open=2
    daemon_stop
    daemon_start_again
    connections_are closing=2
    touch over
    others_get_in_without_overlap
}

@test "a request that StopTimeout cuts keeps its slot for the next daemon" { relayed_at_a_stop line; }
@test "so does one whose client has gone" { relayed_at_a_stop; }

@test "a reset that comes while no daemon runs is held" {
    two_slots kernel 4 'AbortHold 1h'
    callers_start c 2 ask:say line touch:served until:crashed reset
    wait_until prints 2 grep -c x served
    daemon_crash
    touch crashed
    wait_until server_has a open=0
    daemon_start_again
    connections_are closing=2
}
