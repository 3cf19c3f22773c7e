/* The main thread's I/O loop: what a socket's events mean at each stage, and using the workers. */
#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/memory.h"
#include "relay/spread.h"

static void notify(const struct relay *relay, enum relay_event event)
{
    relay->relays->on_event(relay->owner, event);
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
        notify(relay, client_broke ? RELAY_CLIENT_RESET : RELAY_BACKEND_RESET);
    } else if (relay->stage != STAGE_FLUSHING) {
        relay->stage = STAGE_FLUSHING;
        notify(relay, RELAY_FLUSHING);
    }
}

/* The owner does not close the relay on this event, so the caller may go on using it. */
static void report_change(struct relay *relay)
{
    if (!relay_has_change(relay))
        return;
    relay->changed = false;
    notify(relay, RELAY_CHANGED);
}

static void absorb(struct relay *relay)
{
    struct pump_end *backend = &relay->backend.socket;

    pump_absorb(backend, relay->absorb_until - backend->bytes, &relay->relays->supplies);
    notify(relay, RELAY_ABSORBED);
}

static void move_bytes(struct relay *relay)
{
    io_loop_move_bytes(&relay->relays->workers->main_loop, relay);
    if (relay_is_broken(relay))
        relay_check_flushed(relay, false);
    else if (relay->finished)
        notify(relay, RELAY_FINISHED);
    else
        report_change(relay);
}

static void run_or_pass_on(struct relay *relay, bool just_joined)
{
    struct workers *workers = relay->relays->workers;
    struct worker *worker =
        !relay_is_broken(relay) && spread_main_offers(relay->relays, just_joined)
            ? spread_choose(workers)
            : NULL;

    if (worker) {
        io_loop_release(&workers->main_loop, relay);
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
        notify(relay, RELAY_CONNECT_FAILED);
        return;
    }
    relay->stage = STAGE_JOINED;
    relay->active = *relay->relays->now;
    notify(relay, RELAY_CONNECTED);
    run_or_pass_on(relay, true);
}

static void handle_events(struct relay_end *end, uint32_t events)
{
    struct relay *relay = end->relay;
    int error = pump_end_note_events(&end->socket, events, &relay->relays->supplies);

    if (relay->stage == STAGE_WAITING || relay->stage == STAGE_PROXY_HEADER) {
        if (end->socket.hung_up || relay->stage == STAGE_PROXY_HEADER)
            notify(relay, RELAY_WAITER_READABLE);
    } else if (relay->stage == STAGE_ABSORBING) {
        absorb(relay);
    } else if (relay->stage != STAGE_CONNECTING) {
        run_or_pass_on(relay, false);
    } else if (end == &relay->backend) {
        on_dial_ended(relay, error);
    } else if (end->socket.broken && relay_end_queued(end, SIOCINQ) == 0) {
        notify(relay, RELAY_CLIENT_RESET);
    }
}

static void on_return(struct relay *relay)
{
    struct workers *workers = relay->relays->workers;

    if (relay->finished) {
        notify(relay, RELAY_FINISHED);
        return;
    }
    report_change(relay);

    struct worker *worker = relay_is_broken(relay) ? NULL : spread_choose(workers);

    if (worker) {
        workers_give(worker, relay);
    } else {
        io_loop_take(&workers->main_loop, relay);
        move_bytes(relay);
    }
}

void relays_run(struct relays *relays)
{
    struct workers *workers = relays->workers;
    struct io_loop *main_loop = &workers->main_loop;
    struct epoll_event events[EVENTS_PER_TURN];
    int count = io_loop_wait(main_loop, events, 0);

    relays->latest_events = count;
    for (int i = 0; i < count; i++) {
        struct relay_end *end = io_loop_end_of(main_loop, &events[i]);

        if (end)
            handle_events(end, events[i].events);
    }
    for (struct relay *relay; (relay = workers_collect(workers));)
        on_return(relay);
    workers_wake(workers);
    spread_end_turn(workers, main_loop);
}

int relays_open(struct relays *relays)
{
    struct workers *workers = relays->workers = must_calloc(1, sizeof(*workers));
    int error = io_loop_open(&workers->main_loop, &relays->supplies);

    relays->supplies.pipes_left = &relays->pipes_left;
    pthread_mutex_init(&workers->queue_lock, NULL);
    workers->main_wake_fd = -1;
    relays->epoll_fd = workers->main_loop.epoll_fd;
    return error;
}

void relays_allow_threads(struct relays *relays, unsigned threads)
{
    struct workers *workers = relays->workers;

    /* A worker takes as many descriptors as a pipe, and the main thread's eventfd one more. */
    workers->most = MIN(threads - 1, relays->pipes_left / 2);
    relays->pipes_left -= workers->most + (workers->most > 0);
    workers->at = must_calloc(workers->most, sizeof(struct worker *));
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
    relays_stop_threads(relays);
    io_loop_close(&relays->workers->main_loop);
    free(relays->workers);
}
