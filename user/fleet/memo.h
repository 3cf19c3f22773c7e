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

struct memo {
    char *path;
    const char *fleet;
    bool failure_logged;
};

/* NULL unless the file is this member's. `*age_ms` is the time since it was last touched. */
json_t *memo_read(const struct memo *memo, const char *member, int64_t *age_ms);
/* Makes what memo_read() gave the member's own: first all but the shares, and then those. */
void memo_restore(const json_t *content, struct member *member);
void memo_restore_shares(const json_t *content, struct member *member);
/* What memo_write() would write. */
json_t *memo_content(const char *fleet, const struct member *member, bool with_shares);
void memo_write(struct memo *memo, const struct member *member, bool with_shares);
/* Notes that the daemon still serves. */
void memo_touch(const struct memo *memo);
