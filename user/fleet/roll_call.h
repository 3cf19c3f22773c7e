/* A member's part in making etcd true again after it has lost data. member.h has the protocol. */
#pragma once

#include "fleet/member.h"

/* Adds to a join. It starts a roll call if etcd has lost data. */
void roll_call_join(struct member *member, struct transaction *transaction);
/* For a member that is current: decides whether it trusts etcd, and updates its history. */
void roll_call_review(struct member *member, uint64_t now);

/* Adds the roll-call keys that are still to be written. Returns whether there were any. */
bool roll_call_others(struct member *member, struct transaction *transaction);
/* Adds the member's answer, if one is due. The transaction must leave all its claims true. */
void roll_call_answer(const struct member *member, struct transaction *transaction);
/* Rewrites the key `history`, if the transaction takes capacity or a new member waits for that. */
void roll_call_confirm_history(struct member *member, struct transaction *transaction);
