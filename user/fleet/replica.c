#include "fleet/replica.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/array.h"

#define NUMBER_DIGITS_MAX 18

struct peer *replica_find_peer(const struct replica *replica, const char *name)
{
    struct peer *peer;

    HASH_FIND_STR(replica->peers, name, peer);
    return peer;
}

struct fleet_setting *replica_find_setting(const struct replica *replica, const char *target)
{
    struct fleet_setting *setting;

    HASH_FIND_STR(replica->settings, target, setting);
    return setting;
}

static struct shared_limit *find_limit(const struct replica *replica, const char *name)
{
    struct shared_limit *limit;

    HASH_FIND_STR(replica->limits, name, limit);
    return limit;
}

struct claim *claim_of(const struct shared_limit *limit, const struct peer *peer)
{
    for (size_t i = 0; i < limit->claim_count; i++)
        if (limit->claims[i].peer == peer)
            return &limit->claims[i];
    return NULL;
}

struct shared_limit *replica_limit(struct replica *replica, const char *name)
{
    struct shared_limit *limit = find_limit(replica, name);

    if (limit)
        return limit;
    limit = must_calloc(1, sizeof(*limit));
    limit->name = must_format("%s", name);
    limit->own.room = limit->own.lowest = limit->own.highest = UNLIMITED;
    HASH_ADD_KEYPTR(hh, replica->limits, limit->name, strlen(name), limit);
    return limit;
}

/* NULL if there are too many. */
static struct peer *peer_named(struct replica *replica, const char *name)
{
    struct peer *peer = replica_find_peer(replica, name);

    if (peer || HASH_COUNT(replica->peers) == REPLICA_PEERS_MAX)
        return peer;
    peer = must_calloc(1, sizeof(*peer));
    peer->name = must_format("%s", name);
    HASH_ADD_KEYPTR(hh, replica->peers, peer->name, strlen(name), peer);
    return peer;
}

void replica_init(struct replica *replica, const char *self)
{
    *replica = (struct replica){};
    replica->self = peer_named(replica, self);
}

static void free_setting(struct fleet_setting *setting)
{
    free(setting->target);
    free(setting->value);
    free(setting);
}

void replica_clear(struct replica *replica)
{
    HASH_RELEASE(replica->settings, free_setting);
    for (struct shared_limit *limit = replica->limits; limit; limit = limit->hh.next)
        limit->claim_count = 0;
    for (struct peer *peer = replica->peers; peer; peer = peer->hh.next) {
        free(peer->token);
        peer->token = NULL;
        peer->revision = peer->called = peer->claims = 0;
        peer->alive = false;
    }
    free(replica->history);
    replica->history = NULL;
    replica->revision = replica->grown = replica->history_revision = 0;
    replica->claim_count = replica->called = 0;
    replica->all_dirty = replica->members_changed = true;
}

static void free_limit(struct shared_limit *limit)
{
    free(limit->own.target);
    free(limit->claims);
    free(limit->name);
    free(limit);
}

static void free_peer(struct peer *peer)
{
    free(peer->name);
    free(peer);
}

void replica_prune(struct replica *replica)
{
    struct shared_limit *limit, *next_limit;
    struct peer *peer, *next_peer;

    HASH_ITER(hh, replica->limits, limit, next_limit) {
        if (limit->claim_count || limit->own.present || limit->own.held)
            continue;
        HASH_DEL(replica->limits, limit); // NOLINT(clang-analyzer-unix.Malloc): it misreads uthash
        free_limit(limit);
    }
    HASH_ITER(hh, replica->peers, peer, next_peer) {
        if (peer == replica->self || peer->token || peer->alive || peer->claims)
            continue;
        HASH_DEL(replica->peers, peer); // NOLINT(clang-analyzer-unix.Malloc): it misreads uthash
        free_peer(peer);
    }
}

void replica_free(struct replica *replica)
{
    replica_clear(replica);
    HASH_RELEASE(replica->limits, free_limit);
    HASH_RELEASE(replica->peers, free_peer);
}

char *claim_text(const struct claim *claim)
{
    return must_format("share=%u used=%u want=%u limit=%u turn=%" PRIu64 " retired=%d",
                       claim->share, claim->used, claim->want, claim->limit, claim->turn,
                       claim->retired);
}

/* What follows `start`, or NULL. */
static const char *after(const char *text, const char *start)
{
    return text && strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

/* Moves `*text` on, or makes it NULL. */
static uint64_t read_number(const char **text, const char *label, uint64_t most)
{
    const char *digits = after(*text, label);
    size_t length = digits ? strspn(digits, "0123456789") : 0;
    uint64_t number = length ? strtoull(digits, NULL, 10) : 0;

    *text = length && length <= NUMBER_DIGITS_MAX && number <= most ? digits + length : NULL;
    return number;
}

static struct claim read_claim(const char *text)
{
    struct claim claim = {};

    claim.share = (uint32_t)read_number(&text, "share=", UNLIMITED);
    claim.used = (uint32_t)read_number(&text, " used=", UNLIMITED);
    claim.want = (uint32_t)read_number(&text, " want=", UNLIMITED);
    claim.limit = (uint32_t)read_number(&text, " limit=", UNLIMITED);
    claim.turn = read_number(&text, " turn=", INT64_MAX);
    claim.retired = read_number(&text, " retired=", 1);
    return text && !*text ? claim : (struct claim){.limit = UNLIMITED, .corrupt = true};
}

/* Only printable ASCII is taken, since it ends up in the log and on terminals. */
static bool is_plain(const char *text, size_t length, char lowest)
{
    for (size_t i = 0; i < length; i++)
        if (text[i] < lowest || text[i] > '~')
            return false;
    return length && length <= REPLICA_TEXT_MAX;
}

static bool is_name(const char *text)
{
    return text && is_plain(text, strlen(text), '!');
}

static void remove_claim(struct replica *replica, struct shared_limit *limit, struct peer *peer)
{
    struct claim *claim = limit ? claim_of(limit, peer) : NULL;

    if (!claim)
        return;
    claim->peer->claims--;
    replica->claim_count--;
    *claim = limit->claims[--limit->claim_count];
    limit->up_to_date = false;
}

static int apply_call(struct replica *replica, struct peer *peer, int64_t revision)
{
    if (!peer)
        return -E2BIG;

    int change = (revision != 0) - (peer->called != 0);

    peer->called = revision;
    peer->claims += change;
    replica->called += change;
    replica->all_dirty = replica->members_changed = true;
    return 0;
}

static int apply_claim(struct replica *replica, const char *names, const char *value,
                       int64_t revision)
{
    size_t length = strcspn(names, " ");
    const char *name = after(names + length, " ");
    char member[REPLICA_TEXT_MAX + 1] = {};

    if (!is_plain(names, length, '!') || !is_name(name))
        return 0;
    memcpy(member, names, length);
    if (strcmp(name, ROLL_CALL) == 0)
        return apply_call(replica, peer_named(replica, member), value ? revision : 0);
    if (!value) {
        remove_claim(replica, find_limit(replica, name), replica_find_peer(replica, member));
        return 0;
    }

    struct peer *peer = peer_named(replica, member);
    struct shared_limit *limit = replica_limit(replica, name);
    struct claim *claim = claim_of(limit, peer);

    if (!peer || (!claim && replica->claim_count == REPLICA_CLAIMS_MAX))
        return -E2BIG;
    if (!claim) {
        claim = &APPEND(limit->claims, limit->claim_count);
        peer->claims++;
        replica->claim_count++;
    }
    *claim = read_claim(value);
    claim->peer = peer;
    claim->revision = revision;
    limit->up_to_date = false;
    return 0;
}

static char *plain_copy(const char *value)
{
    return must_format("%s", is_plain(value, strlen(value), ' ') ? value : "?");
}

static int apply_member(struct replica *replica, struct peer *peer, const char *value,
                        int64_t revision)
{
    if (!peer)
        return -E2BIG;
    replica->members_changed |= !peer->token != !value;
    free(peer->token);
    peer->token = value ? plain_copy(value) : NULL;
    peer->revision = value ? revision : 0;
    return 0;
}

static int apply_alive(struct replica *replica, struct peer *peer, bool alive)
{
    if (!peer)
        return -E2BIG;
    replica->all_dirty |= peer->alive != alive;
    peer->alive = alive;
    return 0;
}

static void apply_setting(struct replica *replica, const char *target, const char *value,
                          int64_t revision)
{
    struct fleet_setting *setting = replica_find_setting(replica, target);

    if (setting) {
        HASH_DEL(replica->settings, setting);
        free_setting(setting);
    }
    replica->all_dirty = true;
    if (!value || HASH_COUNT(replica->settings) == REPLICA_SETTINGS_MAX)
        return;
    setting = must_calloc(1, sizeof(*setting));
    *setting = (struct fleet_setting){
        .target = must_format("%s", target), .value = plain_copy(value), .revision = revision};
    HASH_ADD_KEYPTR(hh, replica->settings, setting->target, strlen(target), setting);
}

static void apply_history(struct replica *replica, const char *value, int64_t revision)
{
    free(replica->history);
    replica->history = value ? plain_copy(value) : NULL;
    replica->history_revision = value ? revision : 0;
}

int replica_apply(struct replica *replica, const char *key, const char *value, int64_t revision)
{
    const char *claim = after(key, "claim/");
    const char *member = after(key, "member/");
    const char *alive = after(key, "alive/");
    const char *setting = after(key, "order/");

    replica->revision = MAX(replica->revision, revision);
    if (claim)
        return apply_claim(replica, claim, value, revision);
    if (is_name(member))
        return apply_member(replica, peer_named(replica, member), value, revision);
    if (is_name(alive))
        return apply_alive(replica, peer_named(replica, alive), value);
    if (is_name(setting))
        apply_setting(replica, setting, value, revision);
    else if (strcmp(key, KEY_GROWN) == 0)
        replica->grown = value ? revision : 0;
    else if (strcmp(key, KEY_HISTORY) == 0)
        apply_history(replica, value, revision);
    return 0;
}
