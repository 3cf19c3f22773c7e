/*
 * Each line of the input is a message from etcd if it is JSON, and else KEY:VALUE or a deleted KEY.
 * A member decides after each, and must never take what the replica does not leave it.
 */
#include <assert.h>
#include <string.h>

#include "base/memory.h"
#include "fleet/etcd.h"
#include "fleet/member.h"

#define LIMIT 20

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_line(struct replica *replica, char *line)
{
    json_auto_t *message = json_loads(line, 0, NULL);
    json_auto_t *next = NULL;

    if (!message) {
        const char *key = strsep(&line, ":");

        replica_apply(replica, key, line, MIN(replica->revision, INT64_MAX - 1) + 1);
    } else if (!etcd_error(message) && etcd_read_events("p/", message, replica)) {
        etcd_read_page("p/", message, replica, &next);
    }
}

static void check_claim(const struct member *member, const struct shared_limit *limit,
                        uint32_t share)
{
    const struct claim *own = claim_of(limit, member->replica.self);
    uint64_t occupied = share;

    if (share <= MAX(own ? own->share : 0, member->replica.called ? limit->own.held : 0))
        return;
    for (size_t i = 0; i < limit->claim_count; i++) {
        const struct claim *other = &limit->claims[i];

        assert(other == own || !other->corrupt);
        occupied += other == own ? 0 : claim_occupies(other);
    }
    assert(limit->own.present && occupied <= LIMIT);
}

static void decide(struct member *member, uint64_t now)
{
    static struct transaction transaction;
    const struct usage usage = {.limit = LIMIT, .ceiling = LIMIT, .running = 2, .demand = 9};

    member_observe(member, replica_limit(&member->replica, "s/director/a"), &usage, now);
    member_observe(member, replica_limit(&member->replica, "s/sorter/b"), &usage, now);
    member_end_sample(member, now);
    member_plan(member, now);
    if (!member_propose(member, now, &transaction))
        return;
    for (size_t i = 0; i < member->write_count; i++)
        check_claim(member, member->writes[i].limit, member->writes[i].share);
    json_decref(must_exist(etcd_transaction("p/", &transaction, 1)));
    transaction_clear(&transaction);
    member_conclude(member, VERDICT_DONE, member->replica.self->revision, now);
    member_prune(member);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = must_calloc(size + 1, 1);
    struct member member;
    uint64_t now = 1;

    memcpy(text, data, size);
    member_init(&member, "me", "token", 1);
    replica_apply(&member.replica, "member/me", "token", 1);
    replica_apply(&member.replica, "alive/me", "yes", 1);
    replica_apply(&member.replica, "history", "id", 2);
    member_go_online(&member);
    for (char *rest = text; rest; now += 300) {
        read_line(&member.replica, strsep(&rest, "\n"));
        decide(&member, now);
    }
    member_free(&member);
    return 0;
}
