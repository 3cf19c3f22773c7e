/*
 * The exchange by which one daemon replaces another, so that exactly one scheduler runs:
 *
 *   new: HELLO          old: stops scheduling, and sends its state
 *   new: READY          old: YOURS, and exits; or, having waited too long, hangs up and carries on
 *
 * Until YOURS the new daemon has changed nothing.
 */
#pragma once

#include <sys/types.h>

#include "daemon/handover.h"

/* The old daemon's side. The first returns a descriptor or -errno. */
int takeover_listen(const struct instance *instance);
/* Reads HELLO from a readable socket. Returns NULL, or a static message. */
const char *takeover_check_hello(int socket);
/* Ends the process, or returns why the takeover failed. */
int takeover_yield(struct conductor *conductor, int socket, struct handover_sockets sockets);

/* The new daemon's side. */
int takeover_connect(const struct instance *instance);
int takeover_receive(int socket, struct handover *stream);
/* Returns 0 once this daemon is the only one. */
int takeover_commit(int socket);
