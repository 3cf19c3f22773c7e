#include "core/reserves.h"

#include <sys/param.h>

static int32_t shortfall(const struct conductor *conductor)
{
    int64_t unused = 0;

    for (size_t i = 0; i < conductor->config->service_count; i++) {
        const struct places *places = &conductor->services[i]->state->places;

        unused += MAX((int64_t)places->reserved - READ_ONCE(places->count.open), 0);
    }
    return (int32_t)MIN(unused, INT32_MAX) - READ_ONCE(conductor->state->places.reserved);
}

void reserves_publish(struct conductor *conductor)
{
    for (uint32_t index = 0; index < SERVICES_MAX; index++) {
        const struct service *service = conductor->service_at[index];

        if (service)
            WRITE_ONCE(service->state->places.reserved, (int32_t)service->config->reserve);
    }
    __sync_fetch_and_add(&conductor->state->places.reserved, shortfall(conductor));
    conductor->reserve_drift = 0;
}

/* An error that two ticks in a row see alike is not just a count in mid-change. */
void reserves_mend(struct conductor *conductor)
{
    int32_t drift = shortfall(conductor);

    if (drift == conductor->reserve_drift) {
        __sync_fetch_and_add(&conductor->state->places.reserved, drift);
        drift = 0;
    }
    conductor->reserve_drift = drift;
}
