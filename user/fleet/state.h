/* What the parts of a running fleet member share. */
#pragma once

#include "daemon/control_thread.h"
#include "fleet/link.h"
#include "fleet/memo.h"
#include "fleet/requests.h"

#define NO_FLEET_TEXT "this gateway is in no fleet: its configuration has no Fleet"

struct fleet {
    struct control_thread *control;
    struct member member;
    struct etcd_link link;
    struct memo memo;
    struct fleet_requests requests;
    struct transaction transaction;
    struct event *tick;
    char *name; /* the member's */
    bool takes_over;
    bool in_background; /* it runs on the scheduler's thread, and admits no more */
    json_t *inherited;  /* the predecessor's memo, until etcd has answered or failed to */
    int64_t obeyed;     /* the orders up to this revision */
    uint64_t review_at;
    enum membership reported;
    bool reported_outage;
    bool reported_roll_call;
    uint32_t disputed; /* limits */
};

/* In orders.c. Applies the values from `set --fleet` that are new. */
void orders_obey(struct fleet *fleet);
/* Deletes those that a reload or a local `set` has replaced here. */
void orders_review(struct fleet *fleet);

/* In report.c. Logs what has changed about the members and their limits. */
void report_changes(struct fleet *fleet);
struct fleet_view report_summary(const struct fleet *fleet);
