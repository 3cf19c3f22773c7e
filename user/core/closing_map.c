#include "core/closing_map.h"

#include <bpf/bpf.h>

#include "core/backend.h"

static enum closing_step step_of(const struct ticket *ticket)
{
    /* A relay's socket dies with the daemon, which resets the backend. */
    if (ticket->phase == PHASE_ABSORBING && !ticket->relay)
        return CLOSING_ABSORB;
    return ticket->phase == PHASE_CONFIRMING ? CLOSING_CONFIRM : CLOSING_HOLD;
}

void closing_map_save(struct ticket *ticket)
{
    const struct conductor *conductor = ticket->service->conductor;
    const struct backend *sorter = backend_of_sched(ticket->sched.sorter);
    const struct closing_key key = {ticket->client, ticket->generation};

    if (!conductor->ebpf)
        return;
    ticket->closing->pinned = true;

    const struct closing_slot slot = {.closing = *ticket->closing,
                                      .director = backend_of_sched(ticket->sched.director)->key,
                                      .sorter =
                                          sorter ? sorter->key : (struct backend_key){.tag = 0},
                                      .service = ticket->service->index,
                                      .arrived = (uint32_t)(ticket->sched.arrived / 1000),
                                      .step = step_of(ticket),
                                      .heavy = sorter != NULL,
                                      .kernel_lane = ticket->pool != NULL};

    bpf_map_update_elem(conductor->programs.map.closing, &key, &slot, BPF_ANY);
}

void closing_map_remove(const struct ticket *ticket)
{
    const struct closing_key key = {ticket->client, ticket->generation};

    if (ticket->closing->pinned)
        bpf_map_delete_elem(ticket->service->conductor->programs.map.closing, &key);
}
