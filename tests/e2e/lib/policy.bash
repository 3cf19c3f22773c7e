# shellcheck shell=bash
# For the tests of scheduling: `load lib/policy`, after lib/lifecycle.

# shellcheck disable=SC2034
QUICK_CHECKS=('CheckInterval 50ms' "CheckTimeout $(scaled 2)s")

# Usage: directors_start 'LINE;LINE...' 'NAME KEY VALUE...'... Service "web" with those lines, and a
# recording server for each director, on ports from 8000.
directors_start() {
    local port=8000 director lines=()
    for director in "${@:2}"; do
        server_start "${director%% *}" "$port"
        lines+=("Director ${director%% *} $BACKEND:$((port++)) $(cut -s -d ' ' -f 2- <<<"$director")")
    done
    daemon_start < <(printf '%s\n' 'Service web' 'Listen :80' "Lane ${LANE:-auto}" \
        "${1//;/$'\n'}" "${lines[@]}")
}

# Usage: served_by GROUP. Prints the servers' names, in the order of the clients' ids.
served_by() {
    awk '$2 == "served" { print $1, $3 }' "$WORK/$1.clients" | sort -V | cut -d ' ' -f 2 |
        paste -s -d ' '
}

# Usage: answers NAME PORT. A server that sends the file $WORK/NAME.says to whoever connects, and
# adds what it was sent to $WORK/NAME.heard.
answers() {
    touch "$WORK/$1.says"
    spawn "$1" backend socat -t "$(scaled 10)" "TCP-LISTEN:$2,fork,reuseaddr" \
        "SYSTEM:cat $WORK/$1.says; cat >>$WORK/$1.heard"
    wait_until is_listening backend "$2"
}

# Usage: says NAME TEXT
says() {
    printf '%s\r\n' "$2" >"$WORK/$1.next"
    mv "$WORK/$1.next" "$WORK/$1.says"
}

# Usage: http_server_start NAME PORT [STATUS]. A recording server whose greeting does for an HTTP check.
http_server_start() {
    server_start "$1" "$2" --name "HTTP/1.1 ${3:-200}"
}

# Usage: refuse_syns PORT. The backend host answers them with resets, until `drop_nothing backend`.
refuse_syns() {
    counting_rule loss 'reject with tcp reset' backend input tcp dport "$1" tcp flags syn
}
