/* What a backend keeps about its health. */
#pragma once

#include "core/view.h"

/* A timer so late shows that the daemon stood still, and the backend may not have had its time. */
#define LATE_TIMER_MS 250

/* How clients' connects have gone. A time is 0 if there is none. */
struct connect_history {
    uint64_t succeeded_at;
    uint64_t failing_since;
    uint64_t busy_since; /* a Unix socket's queue has been full */
    uint64_t counted_at; /* the last failure that counts towards CheckFall */
    uint64_t paused_until;
    bool loops; /* it seems to lead back here, so each new try would multiply */
};

/* What checks have shown. It holds no pointer, since a successor takes it over as it is. */
struct fitness {
    uint64_t checks_failed;
    uint32_t streak;          /* of results that speak against `down` as it is */
    uint32_t failed_connects; /* in a row */
    bool down;
    bool hung;    /* down by the evidence of its connections alone */
    bool checked; /* until then it gets no client, and one failure is enough */
    char detail[HEALTH_DETAIL_SIZE];
    uint8_t padding[5];
    struct connect_history connects;
    uint32_t method;           /* a hash of what the check asks, and where; 0 if unknown */
    uint32_t handshake_streak; /* as `streak`, of handshakes that stand in for the check */
    bool unreachable;          /* down for failed connects alone */
    bool too_full;             /* for its first result, and it shows no fault meanwhile */
};

/* What one walk over the tickets has seen of a backend that is too full to be checked. */
struct evidence {
    uint32_t walk; /* 0: none is wanted */
    uint32_t connections;
    uint32_t unanswered;
    bool has_spoken;
};
