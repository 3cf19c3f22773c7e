/* What a backend or a service keeps of the fleet. The scheduler's thread owns it. */
#pragma once

#include <stdint.h>

struct share {
    struct shared_limit *limit; /* NULL until the first sample */
    uint64_t picks;             /* as of the last sample */
    uint32_t cap;
    uint32_t stranded;
};

struct service_share {
    struct share total;
    uint64_t queue_refusals; /* as of the last sample */
    uint64_t sorter_refusals;
};
