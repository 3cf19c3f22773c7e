/* What has passed in a running session, on either lane. */
#pragma once

#include <stdint.h>

struct session_activity {
    uint64_t started;  /* when it got its slot */
    uint64_t sent_at;  /* the client's last datagram */
    uint64_t heard_at; /* the backend's last datagram; 0: none */
    bool client_spoke_last;
    bool owed; /* it has `Replies`, and some have not come */
};

static inline uint64_t activity_silence(const struct session_activity *activity, uint64_t now)
{
    uint64_t last = activity->sent_at > activity->heard_at ? activity->sent_at : activity->heard_at;

    return now > last ? now - last : 0;
}
