/* A SYN from an ordinary socket that ignores the answer, so the server's application sees nothing.
 */
#pragma once

#include "base/address.h"

/* Returns the socket, or -errno. */
int half_open_start(const struct address *source, const struct endpoint *server);
bool half_open_was_answered(int fd);

/* Before a connect: unlike the above, a refusal still arrives. Newer kernels ask for CAP_NET_ADMIN.
 */
void half_open_ignore_syn_acks(int fd);
/* The number that a reset must carry. Needs CAP_NET_ADMIN, and leaves the socket fit only to close.
 */
bool half_open_next_sequence(int fd, uint32_t *sequence);
