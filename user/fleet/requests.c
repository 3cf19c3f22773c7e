#include "fleet/requests.h"

#include "base/loop.h"
#include "base/memory.h"

/* By then a post that still exists has timed out. */
#define EXPIRY_MS (2ULL * LINK_REQUEST_TIMEOUT_MS)

bool requests_have_room(const struct fleet_requests *requests)
{
    return !requests->at[(requests->count + 1) % FLEET_REQUESTS_MAX].deadline;
}

static void clear(struct fleet_request *request)
{
    free(request->fault);
    free(request->subject);
    free(request->before);
    free(request->after);
}

static void on_reply(void *context, const json_t *reply, const char *fault)
{
    struct fleet_request *request = context;

    if (!request->deadline)
        return;
    request->deadline = 0;
    request->fault = link_judge(request->all->link, reply, fault);
    request->all->on_result(request->all, request);
}

uint64_t requests_send(struct fleet_requests *requests, struct transaction *transaction,
                       struct fleet_request request)
{
    struct fleet_request *kept = &requests->at[++requests->count % FLEET_REQUESTS_MAX];

    clear(kept);
    *kept = request;
    kept->all = requests;
    kept->number = requests->count;
    kept->deadline = clock_now() + EXPIRY_MS;
    link_post(requests->link, transaction, on_reply, kept);
    return kept->number;
}

void requests_expire(struct fleet_requests *requests, uint64_t now)
{
    for (size_t i = 0; i < FLEET_REQUESTS_MAX; i++)
        if (requests->at[i].deadline && now >= requests->at[i].deadline)
            on_reply(&requests->at[i], NULL, "it did not answer");
}

char *requests_result(const struct fleet_requests *requests, uint64_t *number)
{
    const struct fleet_request *request = &requests->at[*number % FLEET_REQUESTS_MAX];
    bool overwritten = request->number != *number;

    if (!overwritten && request->deadline)
        return NULL;
    *number = 0;
    if (overwritten)
        return must_format("etcd's answer is no longer known; see `penstock fleet`");
    return request->fault ? must_format("%s", request->fault) : NULL;
}

void requests_free(struct fleet_requests *requests)
{
    for (size_t i = 0; i < FLEET_REQUESTS_MAX; i++)
        clear(&requests->at[i]);
}
