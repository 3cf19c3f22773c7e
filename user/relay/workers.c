#include "relay/workers.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#include "base/log.h"
#include "base/memory.h"
#include "relay/spread.h"

static void lock_worker(struct worker *worker)
{
    pthread_mutex_lock(&worker->turnstile);
    pthread_mutex_lock(&worker->lock);
    pthread_mutex_unlock(&worker->turnstile);
}

/* Either queue may be NULL. The caller holds `post`. */
static void requeue(struct relay *relay, struct relay **queue)
{
    if (relay->queue)
        DL_DELETE(*relay->queue, relay);
    relay->queue = queue;
    if (queue)
        DL_APPEND(*queue, relay);
}

/* Returns true if the queue was empty: otherwise its reader has been woken, or is about to be. */
static bool post(struct workers *workers, struct relay *relay, struct relay **queue)
{
    pthread_mutex_lock(&workers->post);

    bool was_empty = queue && !*queue;

    requeue(relay, queue);
    pthread_mutex_unlock(&workers->post);
    return was_empty;
}

static struct relay *fetch(struct workers *workers, struct relay *const *queue)
{
    pthread_mutex_lock(&workers->post);

    struct relay *relay = *queue;

    if (relay)
        requeue(relay, NULL);
    pthread_mutex_unlock(&workers->post);
    return relay;
}

static void give_back(struct worker *worker, struct relay *relay)
{
    carrier_release(&worker->carrier, relay);
    worker->owes_home_a_ring |= post(worker->workers, relay, &worker->workers->returned);
}

static bool take_one(struct worker *worker)
{
    lock_worker(worker);

    struct relay *relay = fetch(worker->workers, &worker->inbox);

    if (relay && !carrier_take(&worker->carrier, relay))
        give_back(worker, relay);
    pthread_mutex_unlock(&worker->lock);
    return relay;
}

static void carry(struct worker *worker, const struct epoll_event *event)
{
    struct carrier *carrier = &worker->carrier;
    struct relay_end *end = carrier_end_of(carrier, event);

    if (!end)
        return;
    pump_end_note_events(&end->socket, event->events, carrier->supplies);
    carrier_move_bytes(carrier, end->relay);
    if (end->relay->finished || relay_is_broken(end->relay) || relay_has_news(end->relay) ||
        spread_gives_one_up(carrier))
        give_back(worker, end->relay);
}

static void work_one_turn(struct worker *worker)
{
    struct carrier *carrier = &worker->carrier;
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(carrier->epoll_fd, events, EVENTS_PER_TURN, -1);

    carrier->now = load_begin_turn(&carrier->load);
    carrier->supplies->turn++;
    for (int i = 0; i < count; i++) {
        lock_worker(worker);
        carry(worker, &events[i]);
        pthread_mutex_unlock(&worker->lock);
    }
    if (worker->owes_home_a_ring)
        eventfd_write(worker->workers->home_bell, 1);
    worker->owes_home_a_ring = false;
    if (load_end_turn(&carrier->load))
        spread_review_worker(worker);
}

static void *work(void *argument)
{
    struct worker *worker = argument;

    pthread_setname_np(pthread_self(), "penstock-relay");
    while (!worker->workers->stopping) {
        while (take_one(worker))
            continue;
        work_one_turn(worker);
    }
    return NULL;
}

static void free_worker(struct worker *worker)
{
    close_indirect(&worker->bell);
    carrier_close(&worker->carrier);
    free(worker);
}

static int start(struct worker *worker)
{
    struct workers *workers = worker->workers;
    int error = carrier_open(&worker->carrier, &worker->supplies);

    worker->bell = error ? error : carrier_open_bell(&worker->carrier);
    if (workers->home_bell < 0)
        workers->home_bell = carrier_open_bell(&workers->home);
    if (worker->bell < 0 || workers->home_bell < 0)
        return worker->bell < 0 ? worker->bell : workers->home_bell;
    return -pthread_create(&worker->thread, NULL, work, worker);
}

struct worker *workers_start_one(struct workers *workers)
{
    struct worker *worker = must_calloc(1, sizeof(*worker));

    worker->workers = workers;
    worker->supplies.pipes_left = workers->home.supplies->pipes_left;
    worker->calm_since = workers->home.now;
    pthread_mutex_init(&worker->lock, NULL);
    pthread_mutex_init(&worker->turnstile, NULL);

    int error = start(worker);

    if (error) {
        log_failure(error, "cannot start another worker");
        workers->most = workers->count;
        free_worker(worker);
        return NULL;
    }
    workers->at[workers->count] = worker;
    workers->count++;
    return worker;
}

void workers_stop(struct workers *workers)
{
    workers->stopping = true;
    for (unsigned i = 0; i < workers->count; i++) {
        eventfd_write(workers->at[i]->bell, 1);
        pthread_join(workers->at[i]->thread, NULL);
    }
    for (unsigned i = 0; i < workers->count; i++)
        free_worker(workers->at[i]);
    free(workers->at);
    close_indirect(&workers->home_bell);
    workers->at = NULL;
    workers->count = workers->most = 0;
    workers->home_bell = -1;
}

void workers_give(struct worker *worker, struct relay *relay)
{
    relay->worker = worker;
    worker->relay_count++;
    worker->workers->relay_count++;
    worker->is_owed_a_ring |= post(worker->workers, relay, &worker->inbox);
}

void workers_ring(struct workers *workers)
{
    for (unsigned i = 0; i < workers->count; i++) {
        if (workers->at[i]->is_owed_a_ring)
            eventfd_write(workers->at[i]->bell, 1);
        workers->at[i]->is_owed_a_ring = false;
    }
}

static void note_return(struct relay *relay)
{
    relay->worker->relay_count--;
    relay->worker->workers->relay_count--;
    relay->worker = NULL;
}

struct relay *workers_collect(struct workers *workers)
{
    struct relay *relay = workers->relay_count ? fetch(workers, &workers->returned) : NULL;

    if (relay)
        note_return(relay);
    return relay;
}

static bool withdraw(struct relay *relay, struct relay **queue)
{
    struct worker *worker = relay->worker;

    lock_worker(worker);
    if (!relay->queue)
        carrier_release(&worker->carrier, relay);

    bool was_empty = post(worker->workers, relay, queue);

    pthread_mutex_unlock(&worker->lock);
    return was_empty;
}

void workers_recall(struct relay *relay)
{
    struct workers *workers = relay->relays->workers;

    if (relay->worker && withdraw(relay, &workers->returned))
        eventfd_write(workers->home_bell, 1);
}

void workers_remove(struct relay *relay)
{
    if (!relay->worker)
        return;
    withdraw(relay, NULL);
    note_return(relay);
}

void workers_bring_home(struct relay *relay)
{
    if (!relay->worker)
        return;
    workers_remove(relay);
    carrier_take(&relay->relays->workers->home, relay);
}
