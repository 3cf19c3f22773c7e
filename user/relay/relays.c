/* The scheduler's thread as a carrier: what its relays' events mean, and passing relays on. */
#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/memory.h"
#include "relay/spread.h"

static void tell(const struct relay *relay, enum relay_event news)
{
    relay->relays->tell(relay->owner, news);
}

void relay_check_flushed(struct relay *relay, bool give_up)
{
    bool client_broke = relay->client.socket.broken;
    const struct relay_end *broken = client_broke ? &relay->client : &relay->backend;
    const struct relay_end *other = client_broke ? &relay->backend : &relay->client;

    /* What was sent before a reset arrives before it, as it would without a relay. */
    if (give_up || other->socket.broken ||
        (broken->socket.drained && !broken->outflow.size &&
         relay_end_queued(other, SIOCOUTQNSD) == 0)) {
        tell(relay, client_broke ? RELAY_CLIENT_RESET : RELAY_BACKEND_RESET);
    } else if (relay->stage != STAGE_FLUSHING) {
        relay->stage = STAGE_FLUSHING;
        tell(relay, RELAY_FLUSHING);
    }
}

/* Such news ends nothing. */
static void tell_of_change(struct relay *relay)
{
    if (!relay_has_news(relay))
        return;
    relay->has_news = false;
    tell(relay, RELAY_CHANGED);
}

static void absorb(struct relay *relay)
{
    struct pump_end *backend = &relay->backend.socket;

    pump_absorb(backend, relay->absorb_until - backend->bytes, &relay->relays->supplies);
    tell(relay, RELAY_ABSORBED);
}

static void move_bytes(struct relay *relay)
{
    carrier_move_bytes(&relay->relays->workers->home, relay);
    if (relay_is_broken(relay))
        relay_check_flushed(relay, false);
    else if (relay->finished)
        tell(relay, RELAY_FINISHED);
    else
        tell_of_change(relay);
}

static void carry_or_pass_on(struct relay *relay, bool just_joined)
{
    struct workers *workers = relay->relays->workers;
    struct worker *worker =
        !relay_is_broken(relay) && spread_home_offers(relay->relays, just_joined)
            ? spread_choose(workers)
            : NULL;

    if (worker) {
        carrier_release(&workers->home, relay);
        workers_give(worker, relay);
    } else {
        move_bytes(relay);
    }
}

static void on_dial_ended(struct relay *relay, int error)
{
    /* These two come from a backend that took the connection and has ended it already. */
    if (error && error != ECONNRESET && error != EPIPE) {
        relay_cancel_connect(relay);
        relay->connect_error = -error;
        tell(relay, RELAY_CONNECT_FAILED);
        return;
    }
    relay->stage = STAGE_JOINED;
    relay->active = *relay->relays->now;
    tell(relay, RELAY_CONNECTED);
    carry_or_pass_on(relay, true);
}

static void handle_events(struct relay_end *end, uint32_t events)
{
    struct relay *relay = end->relay;
    int error = pump_end_note_events(&end->socket, events, &relay->relays->supplies);

    if (relay->stage == STAGE_WAITING || relay->stage == STAGE_GREETING) {
        if (end->socket.hung_up || relay->stage == STAGE_GREETING)
            tell(relay, RELAY_WAITER_READABLE);
    } else if (relay->stage == STAGE_ABSORBING) {
        absorb(relay);
    } else if (relay->stage != STAGE_CONNECTING) {
        carry_or_pass_on(relay, false);
    } else if (end == &relay->backend) {
        on_dial_ended(relay, error);
    } else if (end->socket.broken && relay_end_queued(end, SIOCINQ) == 0) {
        tell(relay, RELAY_CLIENT_RESET);
    }
}

static void on_return(struct relay *relay)
{
    struct workers *workers = relay->relays->workers;

    if (relay->finished) {
        tell(relay, RELAY_FINISHED);
        return;
    }
    tell_of_change(relay);

    struct worker *worker = relay_is_broken(relay) ? NULL : spread_choose(workers);

    if (worker) {
        workers_give(worker, relay);
    } else {
        carrier_take(&workers->home, relay);
        move_bytes(relay);
    }
}

void relays_run(struct relays *relays)
{
    struct workers *workers = relays->workers;
    struct carrier *home = &workers->home;
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(home->epoll_fd, events, EVENTS_PER_TURN, 0);

    relays->latest_events = count;
    home->now = load_begin_turn(&home->load);
    home->supplies->turn++;
    for (int i = 0; i < count; i++) {
        struct relay_end *end = carrier_end_of(home, &events[i]);

        if (end)
            handle_events(end, events[i].events);
    }
    for (struct relay *relay; (relay = workers_collect(workers));)
        on_return(relay);
    workers_ring(workers);
    if (load_end_turn(&home->load))
        spread_review_home(workers);
}

int relays_open(struct relays *relays)
{
    struct workers *workers = relays->workers = must_calloc(1, sizeof(*workers));
    int error = carrier_open(&workers->home, &relays->supplies);

    relays->supplies.pipes_left = &relays->pipes_left;
    pthread_mutex_init(&workers->post, NULL);
    workers->home_bell = -1;
    relays->epoll_fd = workers->home.epoll_fd;
    return error;
}

void relays_allow_threads(struct relays *relays, unsigned threads)
{
    struct workers *workers = relays->workers;

    /* A worker takes as many descriptors as a pipe, and the home's bell one more. */
    workers->most = MIN(threads - 1, relays->pipes_left / 2);
    relays->pipes_left -= workers->most + (workers->most > 0);
    workers->at = must_calloc(workers->most, sizeof(struct worker *));
}

void relays_stop_threads(struct relays *relays)
{
    workers_stop(relays->workers);
}

void relays_spread_above(struct relays *relays, unsigned percent)
{
    relays->workers->spread_above = percent;
}

unsigned relays_busy_threads(const struct relays *relays)
{
    const struct workers *workers = relays->workers;
    unsigned busy = relays->count > workers->relay_count;

    for (unsigned i = 0; i < workers->count; i++)
        busy += workers->at[i]->relay_count > 0;
    return busy;
}

void relays_close(struct relays *relays)
{
    if (!relays->workers)
        return;
    workers_stop(relays->workers);
    carrier_close(&relays->workers->home);
    free(relays->workers);
}
