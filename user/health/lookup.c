#include "health/lookup.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "base/memory.h"

#define POLL_MS_MOST 100
#define RETRY_MS 1000

struct lookup {
    struct loop *loop;
    const struct backend_config *config;
    lookup_handler *on_answer;
    void *owner;
    struct timer timer;
    struct gaicb query;
    struct addrinfo hints;
    uint32_t poll;
    bool asking;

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
    timer_set(lookup->loop, &lookup->timer, lookup->loop->now + delay);
}

static void ask(struct lookup *lookup, int family)
{
    struct gaicb *queries[] = {&lookup->query};

    lookup->hints = (struct addrinfo){.ai_family = family, .ai_socktype = SOCK_STREAM};
    lookup->query = (struct gaicb){.ar_name = lookup->config->host, .ar_request = &lookup->hints};
    lookup->asking = getaddrinfo_a(GAI_NOWAIT, queries, 1, NULL) == 0;
    lookup->poll = 1;
    due_in(lookup, lookup->asking ? lookup->poll : RETRY_MS);
}

static int compare_addresses(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct address));
}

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

static void on_answered(struct lookup *lookup, int result)
{
    struct addrinfo *found = lookup->query.ar_result;

    lookup->query.ar_result = NULL;
    lookup->asking = false;
    if (lookup->config->resolve_family == RESOLVE_AUTO && lookup->hints.ai_family == AF_INET &&
        (result == EAI_NONAME || result == EAI_NODATA || result == EAI_ADDRFAMILY)) {
        ask(lookup, AF_INET6);
        return;
    }

    struct host_answer answer = read_answer(found);
    const char *fault = result ? gai_strerror(result) : "no usable address";

    if (found)
        freeaddrinfo(found);
    due_in(lookup, lookup->on_answer(lookup->owner, answer, answer.count ? NULL : fault));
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
        ask(lookup, families[lookup->config->resolve_family]);
        return;
    }

    int result = gai_error(&lookup->query);

    lookup->poll = MIN(lookup->poll * 2, POLL_MS_MOST);
    if (result == EAI_INPROGRESS)
        due_in(lookup, lookup->poll);
    else
        on_answered(lookup, result);
}

struct lookup *lookup_new(struct loop *loop, const struct backend_config *config,
                          lookup_handler *on_answer, void *owner)
{
    struct lookup *lookup = must_calloc(1, sizeof(*lookup));

    *lookup = (struct lookup){loop, config, on_answer, owner, .timer.fire = on_timer};
    due_in(lookup, 0);
    return lookup;
}

void lookup_due_within(struct lookup *lookup, uint32_t interval)
{
    if (timer_is_set(&lookup->timer))
        timer_set_sooner(lookup->loop, &lookup->timer, lookup->loop->now + interval);
}

void lookup_free(struct lookup *lookup)
{
    if (!lookup)
        return;
    timer_set(lookup->loop, &lookup->timer, NEVER);
    if (lookup->asking)
        LL_PREPEND(orphans, lookup);
    else
        free_lookup(lookup);
}
