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

/* Either queue may be NULL. The caller holds `queue_lock`. */
static void requeue(struct relay *relay, struct relay **queue)
{
    if (relay->queue)
        DL_DELETE(*relay->queue, relay);
    relay->queue = queue;
    if (queue)
        DL_APPEND(*queue, relay);
}

/* Returns true if the queue was empty: otherwise its reader has been woken, or is about to be. */
static bool enqueue(struct workers *workers, struct relay *relay, struct relay **queue)
{
    pthread_mutex_lock(&workers->queue_lock);

    bool was_empty = queue && !*queue;

    requeue(relay, queue);
    pthread_mutex_unlock(&workers->queue_lock);
    return was_empty;
}

static struct relay *dequeue(struct workers *workers, struct relay *const *queue)
{
    pthread_mutex_lock(&workers->queue_lock);

    struct relay *relay = *queue;

    if (relay)
        requeue(relay, NULL);
    pthread_mutex_unlock(&workers->queue_lock);
    return relay;
}

static void give_back(struct worker *worker, struct relay *relay)
{
    io_loop_release(&worker->loop, relay);
    worker->must_wake_main |= enqueue(worker->workers, relay, &worker->workers->returned);
}

static bool take_one(struct worker *worker)
{
    lock_worker(worker);

    struct relay *relay = dequeue(worker->workers, &worker->incoming);

    if (relay && !io_loop_take(&worker->loop, relay))
        give_back(worker, relay);
    pthread_mutex_unlock(&worker->lock);
    return relay;
}

static void handle_event(struct worker *worker, const struct epoll_event *event)
{
    struct io_loop *loop = &worker->loop;
    struct relay_end *end = io_loop_end_of(loop, event);

    if (!end)
        return;
    pump_end_note_events(&end->socket, event->events, loop->supplies);
    io_loop_move_bytes(loop, end->relay);
    if (end->relay->finished || relay_is_broken(end->relay) || relay_has_change(end->relay) ||
        spread_gives_one_up(loop))
        give_back(worker, end->relay);
}

static void work_one_turn(struct worker *worker)
{
    struct io_loop *loop = &worker->loop;
    struct epoll_event events[EVENTS_PER_TURN];
    int count = io_loop_wait(loop, events, -1);

    for (int i = 0; i < count; i++) {
        lock_worker(worker);
        handle_event(worker, &events[i]);
        pthread_mutex_unlock(&worker->lock);
    }
    if (worker->must_wake_main)
        eventfd_write(worker->workers->main_wake_fd, 1);
    worker->must_wake_main = false;
    spread_end_worker_turn(worker);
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
    close_indirect(&worker->wake_fd);
    io_loop_close(&worker->loop);
    free(worker);
}

static int start(struct worker *worker)
{
    struct workers *workers = worker->workers;
    int error = io_loop_open(&worker->loop, &worker->supplies);

    worker->wake_fd = error ?: io_loop_open_eventfd(&worker->loop);
    if (workers->main_wake_fd < 0)
        workers->main_wake_fd = io_loop_open_eventfd(&workers->main_loop);
    if (worker->wake_fd < 0 || workers->main_wake_fd < 0)
        return worker->wake_fd < 0 ? worker->wake_fd : workers->main_wake_fd;
    return -pthread_create(&worker->thread, NULL, work, worker);
}

struct worker *workers_start_one(struct workers *workers)
{
    struct worker *worker = must_calloc(1, sizeof(*worker));

    worker->workers = workers;
    worker->supplies.pipes_left = workers->main_loop.supplies->pipes_left;
    worker->light_since = workers->main_loop.now;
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

void relays_stop_threads(struct relays *relays)
{
    struct workers *workers = relays->workers;

    workers->stopping = true;
    for (unsigned i = 0; i < workers->count; i++) {
        eventfd_write(workers->at[i]->wake_fd, 1);
        pthread_join(workers->at[i]->thread, NULL);
    }
    for (unsigned i = 0; i < workers->count; i++)
        free_worker(workers->at[i]);
    free(workers->at);
    close_indirect(&workers->main_wake_fd);
    workers->at = NULL;
    workers->count = workers->most = 0;
    workers->main_wake_fd = -1;
}

void workers_give(struct worker *worker, struct relay *relay)
{
    relay->worker = worker;
    worker->relay_count++;
    worker->workers->relay_count++;
    worker->needs_waking |= enqueue(worker->workers, relay, &worker->incoming);
}

void workers_wake(struct workers *workers)
{
    for (unsigned i = 0; i < workers->count; i++) {
        if (workers->at[i]->needs_waking)
            eventfd_write(workers->at[i]->wake_fd, 1);
        workers->at[i]->needs_waking = false;
    }
}

static void count_return(struct relay *relay)
{
    relay->worker->relay_count--;
    relay->worker->workers->relay_count--;
    relay->worker = NULL;
}

struct relay *workers_collect(struct workers *workers)
{
    struct relay *relay = workers->relay_count ? dequeue(workers, &workers->returned) : NULL;

    if (relay)
        count_return(relay);
    return relay;
}

static bool withdraw(struct relay *relay, struct relay **queue)
{
    struct worker *worker = relay->worker;

    lock_worker(worker);
    if (!relay->queue)
        io_loop_release(&worker->loop, relay);

    bool was_empty = enqueue(worker->workers, relay, queue);

    pthread_mutex_unlock(&worker->lock);
    return was_empty;
}

void workers_recall(struct relay *relay)
{
    struct workers *workers = relay->relays->workers;

    if (relay->worker && withdraw(relay, &workers->returned))
        eventfd_write(workers->main_wake_fd, 1);
}

void workers_remove(struct relay *relay)
{
    if (!relay->worker)
        return;
    withdraw(relay, NULL);
    count_return(relay);
}

void workers_take_back(struct relay *relay)
{
    if (!relay->worker)
        return;
    workers_remove(relay);
    io_loop_take(&relay->relays->workers->main_loop, relay);
}
