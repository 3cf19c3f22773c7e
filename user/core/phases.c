#include "core/phases.h"

#include "base/memory.h"
#include "core/absorb.h"
#include "core/admission.h"
#include "core/confirm.h"
#include "core/flow_watch.h"
#include "core/hold.h"
#include "core/kernel_lane.h"
#include "core/proxied.h"
#include "core/relay_lane.h"
#include "core/relay_watch.h"
#include "core/ticket.h"
#include "core/udp_session.h"

void phases_on_timer(struct timer *timer)
{
    static void (*const handlers[])(struct ticket *) = {
        [PHASE_HELD] = admission_on_wait_timer,
        [PHASE_HANDSHAKE] = admission_on_handshake_timer,
        [PHASE_GREETING] = proxied_on_timer,
        [PHASE_WAITING] = admission_on_wait_timer,
        [PHASE_CONNECTING] = kernel_lane_on_connect_timer,
        [PHASE_ANSWERED] = flow_watch_on_answered_timer,
        [PHASE_FORWARDED] = flow_watch_on_idle_timer,
        [PHASE_DIALING] = relay_lane_on_dial_timer,
        [PHASE_RELAYING] = relay_watch_on_timer,
        [PHASE_CONFIRMING] = confirm_on_timer,
        [PHASE_HOLDING] = hold_release,
        [PHASE_ABSORBING] = absorb_on_timer,
    };
    struct ticket *ticket = CONTAINER_OF(timer, struct ticket, timer);
    struct conductor *conductor = ticket->service->conductor;
    uint32_t id = ticket->id;

    if (ticket_is_session(ticket) && ticket_is_open(ticket))
        session_on_timer(ticket);
    else
        handlers[ticket->phase](ticket);
    doze_if_settled(conductor, id);
}
