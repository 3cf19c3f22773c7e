/* The PROXY protocol's header, versions 1 and 2. No I/O. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/address.h"

#define PROXY_HEADER_WRITE_MAX 108
#define PROXY_HEADER_READ_MAX 4096

enum proxy_version {
    PROXY_NONE,
    PROXY_V1,
    PROXY_V2,
};

/* `client` is NULL for a connection of the gateway's own, such as a check. Returns the size. */
size_t proxy_header_write(enum proxy_version version, const struct tuple *client,
                          char out[PROXY_HEADER_WRITE_MAX]);

/*
 * Returns the size of the header that `bytes` begin with, 0 if more are needed, or -1 if they are
 * no header. `*client` is left alone if the header names no TCP client.
 */
int proxy_header_read(const char *bytes, size_t size, struct tuple *client);
