/* A cmocka fixture: a conductor without eBPF or listeners, and with one removed service. */
#pragma once

#include "base/memory.h"
#include "core/conductor.h"
#include "datapath/fallback.h"

static inline int bare_conductor_open(void **state)
{
    const struct config config = {.pools = {{10, UNLIMITED, 10}, {10, 1000, 10}}};
    const struct service_config settings = config_default_service();
    struct conductor *conductor = *state = must_calloc(1, sizeof(*conductor));
    int error = conductor_open(conductor, &config);

    fallback_open(&conductor->datapath.programs);
    conductor->services.places = &conductor->datapath.programs.conductor->places;
    service_new(&conductor->services, 0, "bare", &settings);
    return error;
}

static inline int bare_conductor_close(void **state)
{
    conductor_release_connections(*state);
    conductor_close(*state);
    free(*state);
    return 0;
}
