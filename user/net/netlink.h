/* Synchronous netlink requests. The kernel answers these before send() returns. */
#pragma once

#include <libmnl/libmnl.h>

#include "base/address.h"

#define NETLINK_REQUEST_SIZE 512
#define NETLINK_REPLY_SIZE 32768

struct netlink_request {
    alignas(struct nlmsghdr) char bytes[NETLINK_REQUEST_SIZE];
};

/* Returns NULL and sets errno on failure. */
struct mnl_socket *netlink_open(int bus);
void netlink_close(struct mnl_socket *socket);

/* Starts a request in `buffer`, with a zeroed family header of `header_size` bytes. */
struct nlmsghdr *netlink_begin(void *buffer, uint16_t type, uint16_t flags, size_t header_size);
void netlink_put_address(struct nlmsghdr *message, uint16_t type, const struct address *address);

/* Calls `each` for every reply. It must not make a request on the same socket. */
int netlink_ask(struct mnl_socket *socket, struct nlmsghdr *request, mnl_cb_t each, void *context);

/* These return NULL if there is no such attribute; the second also if there is no nest. */
const struct nlattr *netlink_find(const struct nlmsghdr *message, size_t header_size,
                                  uint16_t type);
const struct nlattr *netlink_find_nested(const struct nlattr *nest, uint16_t type);
uint32_t netlink_u32(const struct nlattr *attribute_or_null);
/* The family follows from the size. No attribute gives ::. */
struct address netlink_address(const struct nlattr *attribute_or_null);
