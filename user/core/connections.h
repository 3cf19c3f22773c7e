/* Single connections, as operators list, log and end them. */
#pragma once

#include "core/model.h"

struct connection_query {
    const struct connection_filter *filter;
    const struct service *service; /* NULL: any */
    const struct backend *backend; /* NULL: any */
    bool kill;
};

bool connections_filter_takes(const struct connection_filter *filter, const struct tuple *client);
void connections_list(struct conductor *conductor, const struct connection_query *query,
                      struct connection_page *page);
/* Resets both ends of an open ticket's connection, whatever its phase. */
void connections_cut(struct ticket *ticket, enum ending ending);
/* For a stop: resets all that would end with the daemon, so that their holds are pinned. */
void connections_cut_relayed(struct conductor *conductor);
/* `flow` is its last state, or NULL. */
void connections_record_end(const struct ticket *ticket, const struct flow *flow);
