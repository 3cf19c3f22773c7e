/* The forwarder's tc filter on one device. It outlives the process, and shares the device. */
#pragma once

#include "base/instance.h"
#include "net/netlink.h"

/* Replaces the instance's earlier filter in one step. */
int forwarder_attach(const struct instance *instance, uint32_t ifindex, int program_fd);
/* Also removes the clsact qdisc, if ours was the last filter in it. */
void forwarder_detach(const struct instance *instance, struct mnl_socket *socket, uint32_t ifindex);
