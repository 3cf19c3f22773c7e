/*
 * NAME.fleet in the run directory, for the next daemon of this instance:
 *
 *   {"fleet": NAME, "member": NAME, "token": TEXT, "shares": {LIMIT: N},
 *    "history": {"id": TEXT, "revision": N, "grown": N, "members": [NAME]}}
 *
 * The token shows etcd that it is the same gateway. The shares let it serve while etcd is out of
 * reach, so none may be above what etcd has: the file is written before a smaller one is sent.
 * The history is a struct history; older daemons leave it out.
 */
#pragma once

#include <jansson.h>

#include "fleet/member.h"

struct share_cache {
    char *path;
    const char *fleet;
    bool failure_logged;
};

/* NULL unless the file is this member's. `*age_ms` is the time since it was last touched. */
json_t *share_cache_read(const struct share_cache *cache, const char *member, int64_t *age_ms);
/* These two load what share_cache_read() gave into the member. The first leaves out the shares. */
void share_cache_restore(const json_t *content, struct member *member);
void share_cache_restore_shares(const json_t *content, struct member *member);
/* What share_cache_write() would write. */
json_t *share_cache_content(const char *fleet, const struct member *member, bool with_shares);
void share_cache_write(struct share_cache *cache, const struct member *member, bool with_shares);
/* Updates the file's time, from which the next daemon tells whether the shares are still good. */
void share_cache_touch(const struct share_cache *cache);
