# shellcheck shell=bash
# Boots systemd on the gateway, so that tests can install things there. The harness's `ctl` then
# runs the installed penstock.

load ../e2e/lib/harness

CHECKOUT=$(realpath "$E2E/../..")

setup() {
    harness_begin
    export PENSTOCK_INSTANCE=default
    network_standard
    machine_boot
}

teardown() {
    [[ -n ${BATS_TEST_COMPLETED:-} ]] || inside journalctl --no-pager --lines 40 || true
    kill -KILL "$INIT"
    wait_until has_ended machine
    wait_until find "$CGROUP" -depth -type d -delete
    harness_end
}

machine_boot() {
    CGROUP=$(findmnt -nfo TARGET -t cgroup2) || fail 'systemd needs a mounted cgroup2' || return
    CGROUP+=$(sed -n 's/^0:://p' /proc/self/cgroup)/penstock-$SRANDOM
    mkdir "$CGROUP"
    spawn machine gateway "$CHECKOUT/tests/package/boot" "$CGROUP" "$WORK/machine" "$CHECKOUT"
    wait_until pgrep --parent "${PIDS[machine]}" --exact systemd
    INIT=$(pgrep --parent "${PIDS[machine]}" --exact systemd)
    wait_until inside systemctl is-active basic.target
}

# Usage: inside COMMAND...
inside() {
    nsenter --target "$INIT" --all --root --wd \
        env -i PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@" 3>&-
}

# Usage: write_inside PATH <CONTENT
write_inside() {
    inside tee "$1" >/dev/null
}

ctl() {
    inside penstock --instance "$PENSTOCK_INSTANCE" "$@"
}

package_install() {
    write_inside /root/penstock.deb <"$(echo "$PENSTOCK_BUILD/penstock_$(penstock --version |
        cut -d ' ' -f 2)"_*.deb)"
    package_reinstall
}

# dpkg treats this as an upgrade. The triggers of other packages only take time.
package_reinstall() {
    inside dpkg --no-triggers --install /root/penstock.deb
}

# Usage: unit_property NAME [UNIT]
unit_property() {
    inside systemctl show --value --property "$1" "${2:-penstock}"
}

# The main job: two clients run in the kernel, two wait and get their turn, and a fifth is refused.
limits_hold() {
    server_start limited 8000
    write_inside /etc/penstock/penstock.conf <<END
Service web
    Listen :80
    MaxConnection 4
    QueueTimeout unlimited
    Director a $BACKEND:8000 MultiMax 2
END
    inside systemctl enable --now penstock
    clients_served first 2 "$GATEWAY:80"
    served_only_by kernel
    clients_waiting second 2 "$GATEWAY:80"
    clients_refused third 1 "$GATEWAY:80"
    clients_do first finish
    wait_until clients_are second served=2
    server_has limited accepted=4 peak=2
}
