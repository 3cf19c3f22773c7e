#include "core/connect_test.h"

#include <unistd.h>

#include "net/half_open.h"

/* Three SYNs go unanswered before the verdict, and no other connection's is answered meanwhile. */
#define SILENCES_BEFORE_TEST 2
#define TEST_PAUSE_MS 2000
#define RELAY_FOR_MS 300000

void connect_test_stop(struct handshake *handshake)
{
    if (handshake->has_test_socket)
        close(handshake->test_socket);
    handshake->has_test_socket = false;
}

bool connect_test_blames_lane(struct ticket *ticket)
{
    struct backend *backend = ticket_target(ticket);
    struct handshake *handshake = ticket->handshake;
    struct path *path = &backend->path;
    uint64_t now = ticket_now(ticket);
    bool lane_is_silent = path->answered_at < handshake->since;

    if (handshake->has_test_socket && lane_is_silent &&
        half_open_was_answered(handshake->test_socket)) {
        path->blocked_until = now + RELAY_FOR_MS;
        backend_announce(backend, "answers the host but not the kernel lane, so it goes by relay");
    }
    connect_test_stop(handshake);
    if (now < path->blocked_until)
        return true;
    if (handshake->resends >= SILENCES_BEFORE_TEST && lane_is_silent && now >= path->test_due) {
        path->test_due = now + TEST_PAUSE_MS;
        handshake->test_socket =
            half_open_start(&ticket->pool->key.local, &backend->config.endpoint);
        handshake->has_test_socket = handshake->test_socket >= 0;
    }
    return false;
}
