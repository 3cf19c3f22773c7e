/* Resets for handshakes that were in flight when the last place went. */
#include <bpf/libbpf.h>
#include <errno.h>

#include "guard/state.h"
#include "net/wire.h"

#define RESETS_PER_TURN 256

/* Only the client is reset. It resets the server's request socket when the SYN-ACK is resent. */
static int on_reset(void *context, void *data, size_t)
{
    struct guards *guards = context;
    const struct guard_reset *reset = data;

    if (clock_now() * NS_PER_MS < reset->refused_at + GUARD_RESET_WITHIN_NS)
        wire_send_segment(&reset->tuple, reset->ifindex,
                          (struct bare_segment){.seq = reset->seq, .flags = FLAG_RST});
    return ++guards->resets_this_turn < RESETS_PER_TURN ? 0 : -EAGAIN;
}

static void on_readable(evutil_socket_t, short, void *context)
{
    struct guards *guards = context;

    guards->resets_this_turn = 0;
    ring_buffer__consume(guards->resets);
}

int resets_open(struct guards *guards)
{
    int ring = guards->programs.map.resets;

    guards->resets = ring_buffer__new(ring, on_reset, guards, NULL);
    if (!guards->resets)
        return -errno;
    guards->resets_event =
        event_new(guards->setup.loop->base, ring, EV_READ | EV_PERSIST, on_readable, guards);
    return guards->resets_event && event_add(guards->resets_event, NULL) == 0 ? 0 : -ENOMEM;
}

void resets_close(struct guards *guards)
{
    if (guards->resets_event)
        event_free(guards->resets_event);
    ring_buffer__free(guards->resets);
}
