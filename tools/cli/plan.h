/* `penstock plan`: drawing up the plan as JSON, and putting that in words. */
#pragma once

#include <jansson.h>

#include "config/config.h"

#define NOT_KNOWN (-1.0)

struct load {
    double service_time; /* how long a connection keeps its slot, in milliseconds */
    double rate;         /* arrivals per second */
};

json_t *plan_describe(const struct config *config, const struct load *loads);
void plan_print(const json_t *plan);
