#include "core/reports.h"

#include <bpf/libbpf.h>
#include <errno.h>

#include "core/absorb.h"
#include "core/admission.h"
#include "core/confirm.h"
#include "core/flow_watch.h"
#include "core/half_closed.h"
#include "core/hold.h"
#include "core/kernel_lane.h"
#include "core/ticket.h"
#include "core/udp_forwarded.h"

/* More than the ring holds: a drain sees all that was there when it began, and ends in a flood. */
#define DRAIN_MAX (1 << 15)

static void on_gave_up(struct conductor *conductor, const struct report *report)
{
    struct ticket *ticket = ticket_in_handshake(conductor, &report->tuple);

    if (ticket && ticket->generation == report->generation)
        admission_abandon(ticket);
}

static void on_ticket_report(struct conductor *conductor, const struct report *report)
{
    struct ticket *ticket = ticket_find(conductor, report->ticket, report->generation);

    if (!ticket)
        return;
    if (report->kind == REPORT_ANSWER && ticket->phase == PHASE_CONNECTING)
        kernel_lane_on_answer(ticket, &report->tuple, &report->answer);
    else if (report->kind == REPORT_ANSWER && ticket->phase == PHASE_CONFIRMING)
        confirm_on_answer(ticket, &report->answer);
    else if (report->kind == REPORT_ANSWER && ticket->phase == PHASE_ABSORBING)
        absorb_on_segment(ticket, &report->answer);
    else if (report->kind == REPORT_SLOW_ANSWER && ticket_on_kernel_lane(ticket))
        hold_note_answer(ticket, report->flow.longest_answer);
    else if (report->kind == REPORT_HALF_CLOSED && ticket->phase == PHASE_FORWARDED)
        half_closed_retime(ticket, &report->flow);
    else if (report->kind == REPORT_PROBE_REQUEST && ticket_on_kernel_lane(ticket))
        flow_watch_on_doubt(ticket, &report->flow);
    else if (report->kind == REPORT_CLOSED && ticket_on_kernel_lane(ticket))
        flow_watch_on_closed(ticket, &report->flow);
    doze_if_settled(conductor, report->ticket);
}

static int on_report(void *context, void *data, size_t)
{
    struct conductor *conductor = context;
    const struct report *report = data;

    if (conductor->discarding_reports)
        return 0;
    if (report->kind == REPORT_ARRIVAL)
        admission_on_arrival(conductor, report);
    else if (report->kind == REPORT_LOST_RACE)
        admission_on_lost_race(conductor, report);
    else if (report->kind == REPORT_GAVE_UP)
        on_gave_up(conductor, report);
    else if (report->kind == REPORT_OVERSIZE)
        forwarded_on_oversize(conductor, report);
    else
        on_ticket_report(conductor, report);
    conductor->events += report->kind <= REPORT_CLOSED;
    return ++conductor->reports_drained < DRAIN_MAX ? 0 : -EAGAIN;
}

int reports_open(struct conductor *conductor)
{
    conductor->ring = ring_buffer__new(conductor->programs.map.reports, on_report, conductor, NULL);
    return conductor->ring ? 0 : -errno;
}

void reports_close(struct conductor *conductor)
{
    ring_buffer__free(conductor->ring);
}

void reports_discard(struct conductor *conductor)
{
    conductor->discarding_reports = true;
    reports_drain(conductor);
    conductor->discarding_reports = false;
}

bool reports_drain(struct conductor *conductor)
{
    /* A report must not be dated before it was made, or its timeouts would be early. */
    conductor->loop.now = clock_now();
    conductor->reports_drained = 0;
    return conductor->ring && ring_buffer__consume(conductor->ring) != 0;
}

bool reports_prepare_to_sleep(struct conductor *conductor)
{
    if (!conductor->ring)
        return true;
    perch_prepare_to_sleep(conductor);
    __atomic_store_n(&conductor->programs.doorbell->wake,
                     conductor->services_with_waiters ? WAKE_ALWAYS : WAKE_URGENT,
                     __ATOMIC_SEQ_CST);
    if (reports_drain(conductor))
        return false;
    conductor->perch.had_arrival = false;
    return true;
}

void reports_note_awake(struct conductor *conductor)
{
    if (conductor->ring)
        WRITE_ONCE(conductor->programs.doorbell->wake, WAKE_NEVER);
}
