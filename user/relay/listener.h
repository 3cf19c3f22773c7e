/* Listening sockets. Accepted ones inherit what the relay needs from them. */
#pragma once

#include <stdint.h>

#include "base/address.h"

/* Binds a TCP or UDP socket. Returns it, or closes it and returns -errno. */
int listener_bind_socket(int fd, const struct endpoint *endpoint, bool reuse_port);
/*
 * Returns a TCP socket that is bound but not yet listening, or -errno. With `beside`, it may
 * overlap another that has SO_REUSEPORT.
 */
int listener_bind(const struct endpoint *endpoint, bool beside);
/* Returns the accepted socket, or -errno. */
int listener_accept(int fd, const struct endpoint *endpoint, struct tuple *client);
