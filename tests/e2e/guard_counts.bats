# A guard counts each refused connection, although at a SYN it sees only addresses and ports.

load lib/harness
load lib/guard

@test "a client that tries again from the same port is counted each time" {
    guarded_start 'MaxConnection 0'
    on client python3 - "$GATEWAY_IP" <<'END'
import errno, socket, sys, time
for _ in range(50):
    with socket.socket() as client:
        client.bind(("", 4000))
        assert client.connect_ex((sys.argv[1], 80)) == errno.ECONNREFUSED
    time.sleep(0.001)
END
    service_is '.refused.max_connection == 50'
}

# A CPU that is held up between the two lookups counts both, and an emulated one always is.
# bats test_tags=heavy
@test "a firewall that looks up sockets does not double the count" {
    guarded_start 'MaxConnection 0'
    on gateway nft 'table inet lookups {
        chain early { type filter hook prerouting priority 0; socket transparent 1 accept; }
    }'
    clients_refused c 200 "$GATEWAY:80" --threads 1
    service_is '.refused.max_connection | . >= 200 and . < 300'
}
