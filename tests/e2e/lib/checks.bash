# shellcheck shell=bash
# Assertions. Each says what it saw when it fails.

fail() {
    echo "$*" >&2
    return 1
}

# Usage: scaled NUMBER. A time that must be long enough on a slow machine too.
scaled() {
    echo $(($1 * PENSTOCK_TIME_SCALE))
}

# Usage: prints EXPECTED COMMAND...
prints() {
    local expected=$1 seen
    shift
    seen=$("$@") || fail "$*: failed, printing '$seen'" || return
    [[ $seen == "$expected" ]] || fail "$*: expected '$expected', saw '$seen'"
}

# Usage: prints_number OPERATOR NUMBER COMMAND..., with an operator of test(1) such as -ge.
prints_number() {
    local operator=$1 bound=$2 seen
    shift 2
    seen=$("$@") || fail "$*: failed, printing '$seen'" || return
    test "$seen" "$operator" "$bound" || fail "$*: expected $operator $bound, saw '$seen'"
}

# Usage: contains TEXT PART
contains() {
    [[ $1 == *"$2"* ]] || fail "expected '$2' in: $1"
}

# Usage: fails_saying STATUS PART COMMAND...
fails_saying() {
    local said code=0
    said=$("${@:3}" 2>&1) || code=$?
    ((code == $1)) || fail "${*:3}: expected status $1, saw $code: $said" || return
    contains "$said" "$2"
}

# Bash ignores the failure of `! COMMAND`.
refute() {
    ! "$@" || fail "$*: expected a failure"
}

# Usage: json_is JSON JQ_CONDITION. Every result must be true, and there must be one.
json_is() {
    [[ $(gojq "[$2] | length > 0 and all(. == true)" <<<"$1") == true ]] ||
        fail "expected $2 of: $(tr -s ' \n' ' ' <<<"$1")"
}

# Usage: [WITHIN=SECONDS] wait_until COMMAND... Repeats it until it succeeds, for 20 s, scaled.
wait_until() {
    local deadline=$((SECONDS + ${WITHIN:-20} * PENSTOCK_TIME_SCALE)) said=$WORK/wait.$BASHPID
    local pause=$((20 * PENSTOCK_TIME_SCALE)) tries=0
    until "$@" >"$said" 2>&1; do
        ((SECONDS <= deadline)) || fail "gave up waiting for $*: $(<"$said")" || return
        # Asking costs CPU, so a long wait asks less often.
        sleep "$((++tries < 10 ? pause : 5 * pause))e-3"
    done
}

# Usage: stays MILLISECONDS COMMAND... For what must not happen: it succeeds all that time.
stays() {
    local end=$((${EPOCHREALTIME/[.,]/} + $1 * 1000)) pause=$(($1 > 500 ? 200 : 50))
    shift
    while ((${EPOCHREALTIME/[.,]/} < end)); do
        "$@" || return
        sleep "${pause}e-3"
    done
    "$@"
}
