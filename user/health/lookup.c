#include "health/lookup.h"

#include <netdb.h>
#include <sys/param.h>

#include "base/memory.h"
#include "core/backend.h"
#include "core/backend_set.h"
#include "core/capacity.h"

#define POLL_MS_MOST 100
#define FIRST_RETRY_MS 1000

struct lookup {
    struct backend *backend;
    struct timer timer;
    struct gaicb query;
    struct addrinfo hints;
    uint32_t poll;
    bool asking;
    bool failing;
    struct lookup *next;
};

/* A query that has begun cannot be cancelled, and writes to its lookup when it ends. */
static struct lookup *orphans;

static void free_lookup(struct lookup *lookup)
{
    if (lookup->query.ar_result)
        freeaddrinfo(lookup->query.ar_result);
    free(lookup);
}

static void reap_orphans(void)
{
    for (struct lookup **link = &orphans; *link;) {
        struct lookup *lookup = *link;

        if (gai_error(&lookup->query) == EAI_INPROGRESS) {
            link = &lookup->next;
            continue;
        }
        *link = lookup->next;
        free_lookup(lookup);
    }
}

static void due_in(struct lookup *lookup, uint32_t delay)
{
    struct conductor *conductor = lookup->backend->service->conductor;

    timer_set(&conductor->loop, &lookup->timer, conductor->loop.now + delay);
}

static void ask(struct lookup *lookup, int family)
{
    struct gaicb *queries[] = {&lookup->query};

    lookup->hints = (struct addrinfo){.ai_family = family, .ai_socktype = SOCK_STREAM};
    lookup->query =
        (struct gaicb){.ar_name = lookup->backend->config.host, .ar_request = &lookup->hints};
    lookup->asking = getaddrinfo_a(GAI_NOWAIT, queries, 1, NULL) == 0;
    lookup->poll = 1;
    due_in(lookup, lookup->asking ? lookup->poll : FIRST_RETRY_MS);
}

static int compare_addresses(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct address));
}

/* Sorted, so that a server that rotates its records changes nothing. */
static struct host_answer read_answer(const struct addrinfo *list)
{
    struct host_answer answer = {};
    uint32_t distinct = 0;

    for (; list; list = list->ai_next) {
        union socket_address found = {};

        memcpy(&found, list->ai_addr, MIN(list->ai_addrlen, sizeof(found)));

        struct address address = endpoint_from_socket(&found).address;

        if (address_is_any(&address) || address_is_link_local(&address))
            continue;
        answer.addresses = must_resize(answer.addresses, answer.count + 1, sizeof(address));
        answer.addresses[answer.count++] = address;
    }
    if (answer.count)
        qsort(answer.addresses, answer.count, sizeof(struct address), compare_addresses);
    for (uint32_t i = 0; i < answer.count && distinct < HOST_ADDRESSES_MAX; i++)
        if (i == 0 || !address_equal(&answer.addresses[i], &answer.addresses[i - 1]))
            answer.addresses[distinct++] = answer.addresses[i];
    answer.count = distinct;
    return answer;
}

static void take_answer(struct backend *backend, struct host_answer answer)
{
    struct host_answer *known = &backend->answer;

    if (answer.count == known->count &&
        memcmp(answer.addresses, known->addresses, answer.count * sizeof(struct address)) == 0) {
        free(answer.addresses);
        return;
    }
    answer.changes = known->changes + 1;
    free(known->addresses);
    *known = answer;
    backend_announce(backend, "%s is %s%s", backend->config.host,
                     address_text(&answer.addresses[0]).text,
                     answer.count > 1 ? " and others" : "");
    /* A removed service has no configuration left to match against. */
    if (backend->service->admin_state != ADMIN_REMOVED)
        roster_configure(backend->service, NULL);
}

static void on_answered(struct lookup *lookup, int result)
{
    struct backend *backend = lookup->backend;
    struct host_answer answer = read_answer(lookup->query.ar_result);
    uint32_t interval = backend->config.resolve_interval;

    if (lookup->query.ar_result)
        freeaddrinfo(lookup->query.ar_result);
    lookup->query.ar_result = NULL;
    lookup->asking = false;
    if (backend->config.resolve_family == RESOLVE_AUTO && lookup->hints.ai_family == AF_INET &&
        (result == EAI_NONAME || result == EAI_NODATA || result == EAI_ADDRFAMILY)) {
        free(answer.addresses);
        ask(lookup, AF_INET6);
        return;
    }
    snprintf(backend->fitness.detail, sizeof(backend->fitness.detail), "%s",
             answer.count ? ""
             : result     ? gai_strerror(result)
                          : "no usable address");
    if (!answer.count && !lookup->failing)
        backend_announce(backend, "cannot resolve %s%s: %s", backend->config.host,
                         backend->answer.count ? ", which keeps its addresses" : "",
                         backend->fitness.detail);
    lookup->failing = !answer.count;
    due_in(lookup,
           answer.count || backend->answer.count ? interval : MIN(interval, FIRST_RETRY_MS));
    if (answer.count)
        take_answer(backend, answer);
    else
        free(answer.addresses);
    capacity_publish(backend);
}

static void on_timer(struct timer *timer)
{
    static const int families[] = {[RESOLVE_AUTO] = AF_INET,
                                   [RESOLVE_IPV4] = AF_INET,
                                   [RESOLVE_IPV6] = AF_INET6,
                                   [RESOLVE_BOTH] = AF_UNSPEC};
    struct lookup *lookup = CONTAINER_OF(timer, struct lookup, timer);

    if (!lookup->asking) {
        reap_orphans();
        ask(lookup, families[lookup->backend->config.resolve_family]);
        return;
    }

    int result = gai_error(&lookup->query);

    lookup->poll = MIN(lookup->poll * 2, POLL_MS_MOST);
    if (result == EAI_INPROGRESS)
        due_in(lookup, lookup->poll);
    else
        on_answered(lookup, result);
}

void lookup_configure(struct backend *backend)
{
    struct conductor *conductor = backend->service->conductor;
    struct lookup *lookup = backend->lookup;
    bool wanted = backend_is_host_name(backend) && backend->admin_state != ADMIN_REMOVED;

    if (wanted && !lookup) {
        lookup = backend->lookup = must_calloc(1, sizeof(*lookup));
        lookup->backend = backend;
        lookup->timer.fire = on_timer;
        due_in(lookup, 0);
    } else if (wanted) {
        if (lookup->timer.node.key > conductor->loop.now + backend->config.resolve_interval)
            due_in(lookup, backend->config.resolve_interval);
    } else if (lookup) {
        timer_set(&conductor->loop, &lookup->timer, NEVER);
        backend->lookup = NULL;
        if (lookup->asking)
            LL_PREPEND(orphans, lookup);
        else
            free_lookup(lookup);
    }
}
