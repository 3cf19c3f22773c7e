# Each command of the README, on a minimal Debian 12 that has only what the command installs itself.

setup_file() {
    MACHINE=$(mktemp -d /var/tmp/penstock-fresh.XXXXXX)
    export MACHINE
    "$BATS_TEST_DIRNAME/bootstrap" "$MACHINE/base"
}

teardown_file() {
    rm -rf --one-file-system "$MACHINE"
}

setup() {
    CGROUP=$(mktemp -d "$(findmnt -fnt cgroup2 -o TARGET)/penstock-test.XXXXXX")
    ENTER=("$BATS_TEST_DIRNAME/enter" "$MACHINE" "$CGROUP")
}

teardown() {
    rm -rf --one-file-system "$MACHINE/layer"
    find "$CGROUP" -depth -type d -delete
}

@test "list: every make command of the README is tried here" {
    targets=$(grep -oP '(^|`)make \K[a-z-]+' "$BATS_TEST_DIRNAME/../../README.md")
    for target in $targets; do
        echo "make $target"
        grep -qE "^@test \"$target:" "$BATS_TEST_FILENAME"
    done
}

@test "demo: make demo" {
    "${ENTER[@]}" make demo
}

@test "demo-fleet: make demo-fleet" {
    "${ENTER[@]}" make demo-fleet
}

@test "deps: make deps && make, and the examples" {
    "${ENTER[@]}" sh -c 'make deps && make' >/dev/null
    # shellcheck disable=SC2016
    unshare --net sh -ec 'ip link set lo up; ip address add 10.0.0.1/24 dev lo; exec "$@"' sh \
        "${ENTER[@]}" tests/fresh/try-examples
}

@test "bench: make bench, with one short trial of each kind" {
    "${ENTER[@]}" make bench BENCH='--rounds 1 --seconds 0.2 --open 1000'
}

@test "test: make test" {
    "${ENTER[@]}" make test
}
