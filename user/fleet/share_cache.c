#include "fleet/share_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"

json_t *share_cache_read(const struct share_cache *cache, const char *member, int64_t *age_ms)
{
    json_auto_t *content = json_load_file(cache->path, 0, NULL);
    const char *fleet;
    const char *name;
    const char *token;
    struct stat file;
    struct timespec now;

    if (stat(cache->path, &file) ||
        json_unpack(content, "{ssssss}", "fleet", &fleet, "member", &name, "token", &token) ||
        strcmp(fleet, cache->fleet) != 0 || strcmp(name, member) != 0)
        return NULL;
    clock_gettime(CLOCK_REALTIME, &now);
    *age_ms =
        (now.tv_sec - file.st_mtim.tv_sec) * 1000 + (now.tv_nsec - file.st_mtim.tv_nsec) / 1000000;
    return json_incref(content);
}

static void restore_history(json_t *saved, struct history *history)
{
    const char *id;
    json_int_t revision;
    json_int_t grown;
    json_t *members;

    if (json_unpack(saved, "{sssIsIso}", "id", &id, "revision", &revision, "grown", &grown,
                    "members", &members))
        return;
    *history = (struct history){.id = must_format("%s", id), .revision = revision, .grown = grown};
    for (size_t i = 0; i < json_array_size(members); i++)
        if (json_is_string(json_array_get(members, i)))
            history_add_member(history, json_string_value(json_array_get(members, i)));
}

static void restore_limits(const json_t *content, struct member *member, bool with_shares)
{
    json_t *shares = json_object_get(content, "shares");

    for (void *at = json_object_iter(shares); at; at = json_object_iter_next(shares, at)) {
        json_int_t share = json_integer_value(json_object_iter_value(at));

        if (share < 0 || share > UNLIMITED)
            continue;

        struct own_share *own = &replica_limit(&member->replica, json_object_iter_key(at))->own;

        own->held = with_shares ? (uint32_t)share : 0;
        own->was_limited = share != UNLIMITED;
    }
}

void share_cache_restore(const json_t *content, struct member *member)
{
    restore_history(json_object_get(content, "history"), &member->history);
    restore_limits(content, member, false);
}

void share_cache_restore_shares(const json_t *content, struct member *member)
{
    restore_limits(content, member, true);
}

static json_t *describe_history(const struct history *history)
{
    if (!history->id)
        return NULL;

    json_t *members = json_array();

    for (size_t i = 0; i < history->member_count; i++)
        json_array_append_new(members, json_string(history->members[i]));
    return json_pack("{sssIsIso}", "id", history->id, "revision", (json_int_t)history->revision,
                     "grown", (json_int_t)history->grown, "members", members);
}

json_t *share_cache_content(const char *fleet, const struct member *member, bool with_shares)
{
    json_t *shares = json_object();

    /* A share of 0 records that there is a limit, which may be set only on other members. */
    for (const struct shared_limit *limit = member->replica.limits; limit; limit = limit->hh.next) {
        uint32_t share = with_shares ? own_share_safe(&limit->own) : 0;

        if (share || limit->own.was_limited)
            json_object_set_new(shares, limit->name, json_integer(share));
    }
    return json_pack("{sssssssoso*}", "fleet", fleet, "member", member->replica.self->name, "token",
                     member->token, "shares", shares, "history",
                     describe_history(&member->history));
}

void share_cache_write(struct share_cache *cache, const struct member *member, bool with_shares)
{
    AUTO_FREE char *draft = must_format("%s.new", cache->path);
    json_auto_t *content = share_cache_content(cache->fleet, member, with_shares);

    if (json_dump_file(content, draft, JSON_COMPACT) == 0 && rename(draft, cache->path) == 0)
        return;
    if (!cache->failure_logged)
        log_failure(-errno, "a restart will have to wait for etcd: cannot write %s", cache->path);
    cache->failure_logged = true;
    /* The old file may have larger shares than etcd does. */
    unlink(cache->path);
    unlink(draft);
}

void share_cache_touch(const struct share_cache *cache)
{
    utimensat(AT_FDCWD, cache->path, NULL, 0);
}
