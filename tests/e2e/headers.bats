# Checksums and offloads, IP options and fragments, TCP options and flags.

load lib/harness
load lib/layouts

# Usage: offloads_everywhere 'AT THE ENDS' 'AT THE GATEWAY'
# shellcheck disable=SC2086
offloads_everywhere() {
    offloads client eth0 $1
    offloads backend eth0 $1
    offloads gateway front $2
    offloads gateway back $2
}

ALL_OFF='tx off rx off tso off gso off gro off'
ALL_ON='tx on rx on tso on gso on gro on'

# A veth checks no partial sum. With `tx off` the sender completes it, and the receiver checks.
@test "checksums are right under every mix of offloads" {
    serve_both
    local ends gateway
    for ends in "$ALL_OFF" "$ALL_ON"; do
        for gateway in "$ALL_OFF" "$ALL_ON" 'tx off rx on gro on'; do
            offloads_everywhere "$ends" "$gateway"
            transfers
        done
    done
    all_by_kernel
    prints '' checksum_errors client
    prints '' checksum_errors backend
}

@test "checksums are right between a device and a backend on the gateway" {
    offloads_everywhere "$ALL_OFF" "$ALL_OFF"
    servers_on_gateway 198.51.100.1 2001:db8:2::1
    serve_both
    kernel_lane_carries
    offloads gateway front gro on
    kernel_lane_carries
    prints '' checksum_errors client
    prints '' checksum_errors gateway
}

# Usage: echoes OPTION... Twice in each family, with those options of echo.py at both ends.
echoes() {
    local family
    for family in 4 6; do
        spawn "echo$family" backend "$E2E/lib/echo.py" serve "${BACK[family]}:8000" "$@"
    done
    services_start
    for family in 4 6; do
        wait_until grep listening "echo$family.log"
        on client "$E2E/lib/echo.py" ask "${FRONT[family]}:80" "$@"
        on client "$E2E/lib/echo.py" ask "${FRONT[family]}:80" "$@"
        prints $'listening\n100000\n100000' cat "echo$family.log"
    done
    all_by_kernel
}

@test "IP options and extension headers pass in both directions" {
    offloads_everywhere "$ALL_OFF" "$ALL_OFF"
    tally backend input ip hdrlength gt 5
    counting_rule extensions accept backend input exthdr dst exists
    echoes --ip-options
    prints_number -ge 100 tallied backend
    prints_number -ge 100 rule_count extensions backend
}

@test "data on a SYN is dropped, and the request arrives once" {
    # The client sends data even without a cookie, and every listener would take it.
    host_sysctl client ipv4.tcp_fastopen=5
    host_sysctl backend ipv4.tcp_fastopen=$((0x602))
    tally backend input tcp flags == syn meta length gt 100
    counting_rule sent accept client output tcp flags == syn meta length gt 100
    echoes --fast-open
    prints_number -ge 2 rule_count sent client
    prints 0 tallied backend
}

@test "a client gets no Fast Open cookie from the backend" {
    host_sysctl client ipv4.tcp_fastopen=1
    host_sysctl backend ipv4.tcp_fastopen=$((0x402))
    tally client output tcp option 34 exists
    echoes --fast-open
    prints_number -ge 2 tallied client
    prints 0 kernel_counter backend TcpExtTCPFastOpenCookieReqd
}

@test "MPTCP falls back to plain TCP" {
    host_sysctl client mptcp.enabled=1
    host_sysctl backend mptcp.enabled=1
    echoes --mptcp
    prints 4 kernel_counter client MPTcpExtMPCapableFallbackSYNACK
    prints 0 kernel_counter backend MPTcpExtMPCapableSYNRX
}

@test "ECN is negotiated from end to end" {
    host_sysctl client ipv4.tcp_ecn=1
    host_sysctl backend ipv4.tcp_ecn=1
    serve_both
    kernel_lane_carries
    prints_number -ge 1 kernel_counter client IpExtInECT0Pkts
    prints_number -ge 1 kernel_counter backend Ip6InECT0Pkts
}

@test "a SYN with FIN takes no place" {
    tally backend input tcp flags '&' fin == fin
    serve_both 'MaxConnection 1'
    local family
    for family in 4 6; do
        use_family "$family"
        segment 40000 SF
        clients_served "c$family" 1 "${FRONT[family]}:80"
    done
    services_are '.open == 1 and .abandoned + .unanswered == 0'
    prints 0 tallied backend
}

@test "segments that routers cut into fragments arrive whole" {
    clients_behind_router
    servers_behind_router
    host_sysctl remote ipv4.ip_no_pmtu_disc=1
    host_sysctl far ipv4.ip_no_pmtu_disc=1
    host_ip client 'route add 192.0.2.1 dev eth0 mtu lock 600'
    host_ip backend 'route add 198.51.100.1 dev eth0 mtu lock 600'
    serve_both
    kernel_lane_carries
    prints_number -ge 100 kernel_counter remote IpReasmOKs
    prints_number -ge 100 kernel_counter far IpReasmOKs
}

# Usage: send_fragments SOURCE_PORT FLAGS SEQ ACK ID. About 5000 bytes that end with the id.
send_fragments() {
    { printf 'id %097d\n' {1..50} && echo "id $5"; } |
        on client "$E2E/lib/fragments.py" "$CLIENT_IP" "$1" "$GATEWAY_IP" 80 "${@:2:3}"
}

greeting_is_out() {
    on backend ss -Htni state established | grep bytes_sent
}

large_segment() {
    use_family "$1"
    drop client input tcp dport '{ 40000, 40001 }'
    tally client prerouting tcp flags '&' fin == fin
    serve_both
    local seq
    read -r _ seq _ < <(segment_answer 40000 S --seq 100)
    segment 40000 A --seq 101 --ack $((seq + 1))
    status_is '[.services[].lanes.kernel] | add == 1'
    # It acknowledges the greeting, whose timeout would otherwise hold the server's FIN back.
    wait_until greeting_is_out
    send_fragments 40000 FA 101 $((seq + 3)) whole
    wait_until grep '^id .* whole ' a.record
    wait_until prints_number -ge 1 tallied client

    # The client has sent 5059 bytes and a FIN, the server its name and a FIN. This frees the slot
    # only if the forwarder has found the first FIN among the fragments.
    segment 40000 A --seq $((101 + 5060)) --ack $((seq + 4))
    wait_until is_idle

    # Only the stack can put a SYN together.
    send_fragments 40001 S 100 0 early
    wait_until prints 1 sockets gateway state syn-recv
}

# The daemon gives up a handshake after 5 s, which this one by hand can take under emulation.
# bats test_tags=heavy
@test "a segment in four fragments is forwarded, and such a SYN is relayed: IPv4" { large_segment 4; }
# bats test_tags=heavy
@test "a segment in four fragments is forwarded, and such a SYN is relayed: IPv6" { large_segment 6; }

# bats test_tags=guest
@test "transfers survive delay, reordering and duplicates on every link" {
    local place
    for place in client:eth0 gateway:front gateway:back backend:eth0; do
        on "${place%:*}" tc qdisc add dev "${place#*:}" root \
            netem delay 10ms 5ms reorder 25% duplicate 2%
    done
    serve_both 'Lane kernel'
    transfers --first client
    transfers --first server
    churn "${FRONT[4]}:80" --threads 4 --count 5 --up 20000 --down 20000
    churn_is '.served == 20'
    all_by_kernel
    wait_until server_has a open=0 accepted=24
}
