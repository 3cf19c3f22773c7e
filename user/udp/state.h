/* What all UDP sessions share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "sched/answer_time.h"

/* What a backend's sessions have shown. A successor takes it over as it is. */
struct udp_history {
    uint64_t heard_at;       /* its latest datagram that the daemon knows of; 0: none */
    uint64_t answered_up_to; /* when the latest request that it has answered was sent */
    uint64_t lost_at;        /* when it last skipped a request for a whole SessionTimeout */
    uint64_t next_sample;    /* when an overdue request may next be left to run its full time */
    struct answer_times times;
};

struct sessions {
    struct session *by_client;
    struct inbox *inbox;
    size_t held_bytes;
    unsigned sockets;
    uint32_t generation;
    uint64_t refusals_spent_until;
    bool behind; /* the last read of a listener left more */
};
