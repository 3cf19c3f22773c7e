# Connects, resets, packet loss, limit changes and backend failures, for $PENSTOCK_SOAK_SECONDS (600).
#
# A service for each Lane setting has two directors. "flaky" keeps its MultiMax and fails in every
# way; "tuned" stays up, and its MultiMax changes. Each accept in a server's record is judged by the
# limit of its time.

load ../e2e/lib/harness
load ../e2e/lib/pressure

LANES=(auto kernel relay)
FLAKY_MULTIMAX=5
TUNED_MULTIMAX=8

# Usage: serve NAME PORT. A name is never used twice, so every record is kept. A killed server
# resets its connections, so a stream that ends early and cleanly can only be the gateway's fault.
serve() {
    server_start "$1" "$2" --deadline "$DEADLINE" --reset-if-killed
}

# Service I listens on port 80 + I. Its backends are on 8000 + I over IPv4 and 9000 + I over IPv6,
# so each client family finds both the kernel lane and the relay.
start_services() {
    local i
    for i in "${!LANES[@]}"; do
        serve "flaky$i" $((8000 + i))
        serve "tuned$i" $((9000 + i))
        FLAKY[i]=flaky$i
        echo "0 $TUNED_MULTIMAX" >"tuned$i.limits"
        cat <<END
Service ${LANES[i]}
    Listen :$((80 + i))
    Lane ${LANES[i]}
    ProbeAfter 6s
    ConnectTimeout 2s
    QueueTimeout 3s
    Director flaky 198.51.100.2:$((8000 + i)) MultiMax $FLAKY_MULTIMAX
    Director tuned [2001:db8:2::2]:$((9000 + i)) MultiMax $TUNED_MULTIMAX
END
    done >services
    daemon_start <services
}

start_clients() {
    local i family first=(client server both)
    for i in "${!LANES[@]}"; do
        for family in 4 6; do
            use_family "$family"
            STDOUT=$WORK/churn$i-$family.json spawn "churn$i-$family" client peer churn \
                --seconds "$SOAK_SECONDS" --deadline "$DEADLINE" --timeout-ms 10000 --threads 6 \
                --hold-ms 20 --reset-percent 10 --abandon-percent 10 --up 9000 --down 20000 \
                --first "${first[(i + family) % 3]}" "${SOURCES[@]}" "$GATEWAY:$((80 + i))"
        done
    done
}

# Usage: tune I. A lower MultiMax binds once the connections above it have ended.
tune() {
    local limit=$((1 + RANDOM % TUNED_MULTIMAX))
    echo "$(server_count "tuned$1" accepted) $TUNED_MULTIMAX" >>"tuned$1.limits"
    ctl set "${LANES[$1]}/tuned" MultiMax "$limit"
    WITHIN=60 wait_until service_is ".directors[1].running <= $limit" "${LANES[$1]}"
    echo "$(server_count "tuned$1" accepted) $limit" >>"tuned$1.limits"
}

one_of() {
    local choices=("$@")
    CHOICE=${choices[RANDOM % $#]}
}

# The caps are loose, since a refused client comes straight back.
change_cap() {
    one_of "${LANES[$1]} MaxConnection "{13,20,unlimited} "${LANES[$1]} MaxPerClient "{7,12,unlimited} \
        "${LANES[$1]} MaxQueue "{6,unlimited} "conductor MaxConnection "{40,unlimited}
    # shellcheck disable=SC2086
    ctl set $CHOICE
}

# Usage: set_chain HOST HOOK CHAIN RULE. Replaces the rule of that name.
set_chain() {
    on "$1" nft -f - <<END
add table inet soak
add chain inet soak $3 { type filter hook $2 priority 0; }
flush chain inet soak $3
${4:+add rule inet soak $3 $4}
END
}

# Usage: lose_packets PERMILLE. In both directions of both links.
lose_packets() {
    local host hook
    for host in client backend; do
        for hook in input output; do
            set_chain "$host" "$hook" "loss_$hook" "meta l4proto tcp numgen random mod 1000 < $1 drop"
        done
    done
}

change_loss() {
    one_of 0 0 5 20
    lose_packets "$CHOICE"
}

fail_backend() {
    local syn="tcp dport $((8000 + $1)) tcp flags syn"
    one_of '' '' "$syn drop" "$syn reject with tcp reset" "$syn reject"
    set_chain backend input "failure$1" "$CHOICE"
}

restart_backend() {
    crash "${FLAKY[$1]}"
    FLAKY[$1]=flaky$1-$((++RESTARTS))
    serve "${FLAKY[$1]}" $((8000 + $1))
}

# Usage: within_limits RECORD LIMITS, where each line "ACCEPTED LIMIT" binds the accepts after it.
within_limits() {
    awk 'NR == FNR { from[++count] = $1; limit[count] = $2; next }
        $1 != "accept" || $NF != "." { next }
        { while (now < count && from[now + 1] < $3) now++ }
        $8 > limit[now] { print FILENAME ": over " limit[now] ": " $0; over = 1 }
        END { exit over }' "$2" "$1"
}

judge_records() {
    local i record
    for i in "${!LANES[@]}"; do
        within_limits "tuned$i.record" "tuned$i.limits"
        for record in "flaky$i"*.record; do
            within_limits "$record" <(echo "0 $FLAKY_MULTIMAX")
        done
    done
    refute grep '^end corrupt' ./*.record
    json_is "$(gojq -s . churn*.json)" \
        '.[] | .outcomes.corrupt == null and .outcomes.eof == null and .served > 0'
}

all_counts_are_zero() {
    local i
    is_idle && maps_are_empty && status_is '.flows == 0' || return
    for i in "${!LANES[@]}"; do
        server_has "tuned$i" open=0 && server_has "${FLAKY[i]}" open=0 || return
    done
}

show_totals() {
    gojq -sc '{connections: map(.connections) | add, served: map(.served) | add,
        errors: map(.outcomes | to_entries[]) | group_by(.key) |
            map({(.[0].key): map(.value) | add}) | add}' churn*.json
    status_of '.services[] | "\(.name): served \(.served), \(.directors[0].failures) failures, " +
        "relayed for \(.relayed | map_values(select(. > 0)))"'
    echo "$(cat ./*.record | grep -c '^end intact') uploads intact, $EVENTS disturbances," \
        "$(daemon_resident_kb) kB resident"
}

@test "limits, hashes and counts hold through every disturbance" {
    SOAK_SECONDS=${PENSTOCK_SOAK_SECONDS:-600} RESTARTS=0 EVENTS=0 RANDOM=${PENSTOCK_SEED:-0}
    DEADLINE=$((SOAK_SECONDS + 300))
    start_services
    start_clients

    local end=$((SECONDS + SOAK_SECONDS)) i
    for (( ; SECONDS < end; EVENTS++)); do
        one_of tune tune tune change_cap change_loss fail_backend fail_backend restart_backend
        "$CHOICE" $((RANDOM % ${#LANES[@]}))
        sleep 0.5
    done
    lose_packets 0
    for i in "${!LANES[@]}"; do
        WITHIN=60 reap "churn$i-4"
        WITHIN=60 reap "churn$i-6"
    done

    # A closed socket that has lost packets can take this long to give up.
    WITHIN=150 wait_until all_counts_are_zero
    show_totals | sed 's/^/# /' >&3
    judge_records
    service_is '.served.kernel > 0 and .served.relay > 0 and .directors[0].failures > 0' auto
}
