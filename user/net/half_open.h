/* Sends a SYN from a socket that drops the answer, so the server's application sees nothing. */
#pragma once

#include "base/address.h"

/* Returns the socket, or -errno. */
int half_open_start(const struct address *source, const struct endpoint *server);
bool half_open_was_answered(int fd);

/* Call before connect(). A reset still arrives. Newer kernels require CAP_NET_ADMIN. */
void half_open_ignore_syn_acks(int fd);
/* The sequence number for a reset. Needs CAP_NET_ADMIN. The socket must then be closed. */
bool half_open_next_sequence(int fd, uint32_t *sequence);
