/*
 * When a backend is silent on the kernel lane, a SYN through the host's own stack tells whether the
 * backend is at fault, or something that only the stack gets past: a tc filter ahead of ours, say.
 */
#pragma once

#include "core/ticket.h"

/* Call each time a ticket's SYN has gone unanswered. True: the backend now goes by relay. */
bool connect_test_blames_lane(struct ticket *ticket);
void connect_test_stop(struct handshake *handshake);
