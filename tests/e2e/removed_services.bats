# A service that has left the configuration serves its connections out, on no other's settings.

load lib/harness
load lib/lifecycle

# Usage: remove_web LINE... The service that stays resets whatever is idle.
remove_web() {
    server_start a 8000
    LANE=kernel service_start "$@"
    clients_served c 1 "$GATEWAY:80"
    clients_start next 1 "$GATEWAY:80"
    wait_until service_is '.open == 2'
    reload_with <<END
Service other
    Listen :81
    IdleTimeout 100ms
    QueueTimeout 100ms
    Director a $BACKEND:8001
END
}

@test "it keeps its own timeouts and TotalMultiMax through a takeover" {
    remove_web 'TotalMultiMax 1' 'LogConnections yes' 'ProbeAfter 1s'
    daemon_takeover
    stays 1500 service_is '.running == 1 and .waiting == 1' web
    server_has a accepted=1
    clients_answer c 1
    clients_do c finish
    wait_until daemon_logged 'service=web .*outcome=finished'
    wait_until clients_are next served=1
}

@test "after a crash it has the defaults" {
    remove_web
    daemon_crash
    daemon_start_again
    ctl set other IdleTimeout 90ms
    stays 1000 service_is '.running == 2' web
    clients_answer c 1
}
