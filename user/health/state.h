/* What a backend keeps about its health. */
#pragma once

#include "conductor/view.h"

/* What checks have shown. It holds no pointer, since a successor takes it over as it is. */
struct fitness {
    uint64_t checks_failed;
    uint32_t streak;          /* of results that speak against `down` as it is */
    uint32_t failed_connects; /* in a row */
    bool down;
    bool hung;    /* down by the evidence of its connections alone */
    bool checked; /* until then, one failure is enough */
    char detail[HEALTH_DETAIL_SIZE];
};

/* What one walk over the tickets has seen of a backend that is too full to be checked. */
struct evidence {
    uint32_t walk; /* 0: none is wanted */
    uint32_t connections;
    uint32_t unanswered;
    bool has_spoken;
};
