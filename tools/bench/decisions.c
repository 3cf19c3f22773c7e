/* Times the scheduler alone: a connection ends, another arrives, and the first waiter is served. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/hash.h"
#include "base/memory.h"
#include "sched/scheduler.h"

#define MULTIMAX 4
#define DECISIONS 1000000
#define ROUNDS 5
#define CLIENTS 1000

struct policy {
    const char *name;
    enum balance balance;
    bool ordered; /* three priorities, and fair shares */
};

struct scene {
    struct sched_service service;
    struct sched_ticket **running;
    size_t running_count;
    uint64_t now;
    bool ordered;
};

static double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void arrive_and_serve(struct scene *scene, struct sched_ticket *ticket)
{
    uint64_t client = hash_mix(++scene->now) % CLIENTS;

    sched_number(&scene->service, ticket, scene->now);
    ticket->client = hash_mix(client);
    ticket->level = scene->ordered ? client % 3 : 0;
    sched_admit(&scene->service, ticket, false, scene->now);
    while ((ticket = sched_next(&scene->service, scene->now)))
        scene->running[scene->running_count++] = ticket;
}

static double fastest_round(struct scene *scene)
{
    double fastest = 0;

    for (int round = 0; round < ROUNDS; round++) {
        double start = seconds_now();

        for (int i = 0; i < DECISIONS && scene->running_count; i++) {
            size_t which = hash_mix(~scene->now) % scene->running_count;
            struct sched_ticket *ticket = scene->running[which];

            scene->running[which] = scene->running[--scene->running_count];
            sched_release(&scene->service, ticket);
            arrive_and_serve(scene, ticket);
        }

        double took = seconds_now() - start;

        fastest = round && fastest < took ? fastest : took;
    }
    return fastest;
}

/* With no waiters, the backends are half full. */
static double nanoseconds(const struct policy *policy, size_t backend_count, size_t waiters)
{
    size_t slots = backend_count * MULTIMAX;
    size_t ticket_count = waiters ? slots + waiters : slots / 2;
    AUTO_FREE struct sched_backend *backends = must_calloc(backend_count, sizeof(*backends));
    AUTO_FREE struct sched_ticket *tickets = must_calloc(ticket_count, sizeof(*tickets));
    struct scene scene = {.running = must_calloc(slots, sizeof(struct sched_ticket *)),
                          .ordered = policy->ordered};

    sched_init(&scene.service);
    scene.service.queue.fair = policy->ordered;
    scene.service.queue.aging = 5000;
    group_set_balance(&scene.service.directors, policy->balance);
    for (uint32_t i = 0; i < backend_count; i++) {
        group_add(&scene.service.directors, &backends[i], hash_bytes(&i, sizeof(i)));
        group_set_terms(
            &backends[i],
            (struct sched_terms){.limit = MULTIMAX, .weight = 1, .percent = 100, .position = i});
    }
    for (size_t i = 0; i < ticket_count; i++)
        arrive_and_serve(&scene, &tickets[i]);

    double seconds = fastest_round(&scene);

    sched_free(&scene.service);
    free(scene.running);
    return seconds * 1e9 / DECISIONS;
}

int main(void)
{
    static const struct policy policies[] = {
        {"least-load", BALANCE_LEAST_LOAD, false},
        {"round-robin", BALANCE_ROUND_ROBIN, false},
        {"first", BALANCE_FIRST, false},
        {"source", BALANCE_SOURCE, false},
        {"least-load, Priority, FairShare", BALANCE_LEAST_LOAD, true},
    };

    puts("| ns per decision | 10 backends | 10,000 backends | 10, and 100,000 waiters | "
         "10,000, and 100,000 waiters |\n|---|--:|--:|--:|--:|");
    for (const struct policy *each = policies; each < policies + ARRAY_SIZE(policies); each++)
        printf("| %s | %.0f | %.0f | %.0f | %.0f |\n", each->name, nanoseconds(each, 10, 0),
               nanoseconds(each, 10000, 0), nanoseconds(each, 10, 100000),
               nanoseconds(each, 10000, 100000));
    return 0;
}
