#include "core/flood.h"

#include <sys/param.h>
#include <utlist.h>

#include "core/arrival.h"
#include "core/flow_watch.h"

#define CHECK_MS 50

/* Time for a lost SYN-ACK to be sent again and answered, even over a slow link. */
#define OVERDUE_MS 1500

/* A handshake that began so much later has finished, so the link is not just slow. */
#define OVERTAKEN_MS 300

/* Until a handshake is late, only its size tells a flood from a burst. */
#define TORRENT_REFUSALS 600
#define TORRENT_CHECK_MS 2

#define CROWD_MAX 1024
#define UNANSWERED_MAX 4096
#define UNPROVEN_MIN 3

/* So many unanswered tickets take a quarter of the service's scarcest limit. */
static uint64_t crowd_size(const struct service *service)
{
    const struct sched_service *sched = &service->sched;
    uint64_t scarcest = MIN(service->config->max_connection, sched->directors.slots);

    scarcest = MIN(scarcest, service->all->config->max_connection);
    if (sched->sorters.slots)
        scarcest = MIN(scarcest, sched->sorters.slots);
    return MAX(1, MIN(scarcest / 4, CROWD_MAX));
}

static bool is_overdue(const struct handshake *handshake)
{
    return handshake && handshake->since + OVERDUE_MS <= ticket_now(handshake->ticket);
}

static bool crowd_began_before(const struct service *service, uint64_t time, uint64_t margin)
{
    uint64_t wanted = crowd_size(service);

    for (const struct handshake *handshake = service->flood.unanswered;
         handshake && handshake->since + margin <= time; handshake = handshake->next_unanswered)
        if (--wanted == 0)
            return true;
    return false;
}

static bool is_over_half(uint64_t count, uint64_t limit)
{
    return count * 2 > limit;
}

static bool room_is_running_out(const struct service *service)
{
    const struct places *all = service->all->places;
    const struct places *own = &service->state->places;

    return is_over_half(READ_ONCE(own->count.open), own->max_connection) ||
           is_over_half(READ_ONCE(all->count.open), all->max_connection) ||
           is_over_half(service->sched.waiting, service->sched.max_queue);
}

/* A slow flood holds only the slots. It is the real clients behind it that fill the places. */
static bool proven_clients_pile_up(const struct service *service)
{
    if (!service->flood.unanswered || !room_is_running_out(service))
        return false;

    const struct handshake *newest = service->handshakes->prev;
    const struct handshake *handshake = newest;

    for (int looked = 0; looked < CROWD_MAX; looked++) {
        if (handshake->ticket->phase == PHASE_WAITING)
            return crowd_began_before(service, handshake->since, OVERTAKEN_MS);
        handshake = handshake->prev;
        if (handshake == newest)
            break;
    }
    return false;
}

static uint64_t refusals_for_room(const struct service *service)
{
    const volatile __u64 *refused = service->state->refused;

    return refused[REFUSAL_CONDUCTOR_FULL] + refused[REFUSAL_SERVICE_FULL] +
           refused[REFUSAL_QUEUE_FULL];
}

static bool has_just_filled(const struct service *service)
{
    return service->loop->now < service->flood.filled_at + HANDSHAKE_PROMPT_MS;
}

/* Refusals pour in, and the handshakes that were under way before them have not finished. */
static bool is_torrent(struct service *service)
{
    struct flood_guard *flood = &service->flood;
    struct handshake *handshake;
    struct handshake *next;
    uint64_t silent = 0;

    if (!has_just_filled(service) ||
        refusals_for_room(service) < flood->refusals_when_filled + TORRENT_REFUSALS)
        return false;
    DL_FOREACH_SAFE(service->handshakes, handshake, next) {
        struct ticket *ticket = handshake->ticket;
        bool was_there = ticket->sched.arrived <= flood->filled_at;

        if (ticket_is(ticket, ON_KERNEL_LANE))
            flow_watch_review(ticket, &(struct flow){});
        silent +=
            was_there && (ticket->phase == PHASE_ANSWERED || ticket->phase == PHASE_HANDSHAKE);
    }
    flood->refusals_when_filled = refusals_for_room(service);
    return is_over_half(silent, service->sched.running + service->arriving);
}

/* A burst over a slow link also fills the places with unanswered tickets, but then it is over. */
static bool is_flooded(struct service *service)
{
    struct flood_guard *flood = &service->flood;
    uint64_t refusals = refusals_for_room(service);
    bool still_refusing = refusals != flood->refusals_seen;

    flood->refusals_seen = refusals;
    return (still_refusing &&
            is_over_half(flood->unanswered_count, READ_ONCE(service->state->places.count.open))) ||
           flood->unanswered_count >= UNANSWERED_MAX ||
           crowd_began_before(service, service->loop->now, OVERDUE_MS) ||
           proven_clients_pile_up(service) || is_torrent(service);
}

static void begin_window(struct service *service)
{
    service->flood.window_end = service->loop->now + HANDSHAKE_TIMEOUT_MS;
    service->flood.syns_at_window_start = READ_ONCE(service->state->unticketed_syns);
    service->flood.proven_in_window = 0;
}

static void set_proving(struct service *service, bool proving)
{
    struct handshake *handshake;

    service->flood.proving = proving;
    service_publish_relay_reason(service);
    announce(service->events, "flood", service->config->name, "%s",
             proving ? "SYN flood: clients go by relay, and must finish the handshake first"
                     : "the SYN flood is over");
    begin_window(service);
    DL_FOREACH(service->handshakes, handshake) {
        if (proving && handshake->ticket->phase == PHASE_HELD)
            arrival_hand_back(handshake->ticket, RELAY_REASON_FLOOD);
    }
}

/* A window lasts as long as a forged ticket would, so its unproven SYNs are the crowd to expect. */
static void review_window(struct service *service)
{
    const struct flood_guard *flood = &service->flood;
    uint64_t syns = READ_ONCE(service->state->unticketed_syns) - flood->syns_at_window_start;

    if (syns >= flood->proven_in_window + MAX(crowd_size(service), UNPROVEN_MIN))
        begin_window(service);
    else
        set_proving(service, false);
}

static void on_check(struct timer *timer)
{
    struct service *service = CONTAINER_OF(timer, struct service, flood.timer);
    struct flood_guard *flood = &service->flood;

    if (!flood->proving && is_flooded(service))
        set_proving(service, true);
    while (flood->proving && is_overdue(flood->unanswered))
        flood_give_up(flood->unanswered->ticket);
    if (flood->proving && service->loop->now >= flood->window_end)
        review_window(service);
    if (!flood->proving && has_just_filled(service))
        timer_set(service->loop, timer, service->loop->now + TORRENT_CHECK_MS);
    else if (flood->proving || flood->unanswered)
        timer_set(service->loop, timer, service->loop->now + CHECK_MS);
}

void flood_init(struct service *service)
{
    service->flood.timer.fire = on_check;
}

void flood_go_on_proving(struct service *service)
{
    service->flood.proving = true;
    begin_window(service);
    timer_set(service->loop, &service->flood.timer, service->loop->now);
}

/* With no cap to stop it, a flood keeps the daemon from its timers. Such waiters go by relay
 * anyway. */
static bool queue_has_swelled(const struct service *service)
{
    const struct sched_service *sched = &service->sched;
    const struct handshake *handshake = service->handshakes;

    if (service->config->lane != LANE_AUTO || sched->waiting % UNANSWERED_MAX ||
        sched->waiting < service->session_count + UNANSWERED_MAX / 2 ||
        sched->waiting <= group_free_slots(&sched->directors, false) + UNANSWERED_MAX / 2)
        return false;
    for (int young = 0; young < UNANSWERED_MAX; young++) {
        handshake = handshake->prev;
        if (handshake->ticket->sched.arrived + HANDSHAKE_PROMPT_MS < service->loop->now)
            return false;
    }
    return true;
}

void flood_on_arrival(struct service *service)
{
    struct flood_guard *flood = &service->flood;

    if (!flood->proving && queue_has_swelled(service)) {
        set_proving(service, true);
        timer_set(service->loop, &flood->timer, service->loop->now + CHECK_MS);
    }
    if (flood->proving || has_just_filled(service) ||
        !(places_full(&service->state->places) || places_full(service->all->places)))
        return;
    flood->filled_at = service->loop->now;
    flood->refusals_when_filled = refusals_for_room(service);
    timer_set(service->loop, &flood->timer, service->loop->now + TORRENT_CHECK_MS);
}

void flood_watch(struct ticket *ticket)
{
    struct service *service = ticket->service;
    struct flood_guard *flood = &service->flood;

    if (!flood->unanswered)
        flood->refusals_seen = refusals_for_room(service);
    DL_APPEND2(flood->unanswered, ticket->handshake, prev_unanswered, next_unanswered);
    flood->unanswered_count++;
    if (!timer_is_set(&flood->timer))
        timer_set(service->loop, &flood->timer, service->loop->now + CHECK_MS);
}

void flood_unwatch(struct ticket *ticket)
{
    struct flood_guard *flood = &ticket->service->flood;

    if (!ticket->handshake->prev_unanswered)
        return;
    DL_DELETE2(flood->unanswered, ticket->handshake, prev_unanswered, next_unanswered);
    ticket->handshake->prev_unanswered = NULL;
    flood->unanswered_count--;
}

void flood_give_up(struct ticket *ticket)
{
    struct service *service = ticket->service;

    flood_unwatch(ticket);
    if (ticket->phase == PHASE_HANDSHAKE)
        ticket_end(ticket, ENDING_UNANSWERED);
    else if (!flow_watch_give_up(ticket))
        return;
    service->totals.unanswered++;
}

bool flood_make_room(struct service *service)
{
    if (!service->flood.proving || !service->flood.unanswered)
        return false;
    flood_give_up(service->flood.unanswered->ticket);
    return true;
}
