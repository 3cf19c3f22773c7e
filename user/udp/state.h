/* What all UDP sessions share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct sessions {
    struct session *by_client;
    struct inbox *inbox;
    size_t held_bytes;
    unsigned sockets;
    uint32_t generation;
    uint64_t refusals_spent_until;
    bool behind; /* the last read of a listener left more */
};
