/* `penstock plan`: measuring the load, drawing up the plan as JSON, and putting that in words. */
#pragma once

#include <jansson.h>

#include "base/instance.h"
#include "config/config.h"

#define NOT_KNOWN (-1.0)

struct load {
    double service_time; /* how long a connection keeps its slot, in milliseconds */
    double rate;         /* arrivals per second */
};

/*
 * The running configuration, in which a host name's MultiMax counts once for each of its addresses.
 * Returns NULL after printing why.
 */
struct config *plan_fetch_config(const struct instance *instance);
/* Fills in what is not known, with a load for each service. Returns false after printing why. */
bool plan_measure(const struct instance *instance, const struct config *config, struct load *loads);

json_t *plan_describe(const struct config *config, const struct load *loads);
void plan_print(const json_t *plan);
