/*
 * One end of an exchange of hashed streams on a non-blocking socket. Each direction carries its
 * payload, then the sender's hash of it, then a half-close.
 */
#pragma once

#include <stdint.h>

struct stream;

/* With `send_last`, nothing is sent until the other end has half-closed. Release with free(). */
struct stream *stream_new(uint64_t send_size, uint64_t receive_size, bool send_last);

/*
 * Moves some bytes. Returns the poll events to wait for, 0 when both directions ended intact,
 * -ENODATA for a clean close that came early, -EBADMSG for wrong bytes, or another -errno.
 */
int stream_step(struct stream *stream, int fd);

/* Payload sent and received so far, in whole blocks. */
uint64_t stream_progress(const struct stream *stream);
