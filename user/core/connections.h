/* Single connections, as operators list, log and end them. */
#pragma once

#include "core/ticket.h"

struct connection_query {
    const struct connection_filter *filter;
    const struct service *service; /* NULL: any */
    const struct backend *backend; /* NULL: any */
    bool kill;
};

bool connections_filter_takes(const struct connection_filter *filter, const struct tuple *client);
void connections_list(struct services *services, const struct connection_query *query,
                      struct connection_page *page);
/* For a stop: resets all that would end with the daemon, so that their holds are pinned. */
void connections_cut_relayed(struct tickets *tickets);
/* `flow` is its last state, or NULL. */
void connections_record_end(const struct ticket *ticket, const struct flow *flow);
