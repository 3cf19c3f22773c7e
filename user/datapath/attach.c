#include "datapath/attach.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include "base/hash.h"

/* Early, since a filter that gives a verdict hides the packet from those after it. */
#define PRIORITY 83

int forwarder_attach(const struct instance *instance, uint32_t ifindex, int program_fd)
{
    LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = BPF_TC_INGRESS);
    LIBBPF_OPTS(bpf_tc_opts, filter, .handle = hash_name(instance->name), .priority = PRIORITY,
                .prog_fd = program_fd, .flags = BPF_TC_F_REPLACE);
    int error = bpf_tc_hook_create(&hook);

    return error && error != -EEXIST ? error : bpf_tc_attach(&hook, &filter);
}

static int note_filter(const struct nlmsghdr *, void *found)
{
    *(bool *)found = true;
    return MNL_CB_OK;
}

static bool has_filters(struct mnl_socket *socket, uint32_t ifindex, uint32_t direction)
{
    struct netlink_request buffer;
    struct nlmsghdr *request =
        netlink_begin(&buffer, RTM_GETTFILTER, NLM_F_DUMP, sizeof(struct tcmsg));
    struct tcmsg *header = mnl_nlmsg_get_payload(request);
    bool found = false;

    header->tcm_ifindex = (int)ifindex;
    header->tcm_parent = TC_H_MAKE(TC_H_CLSACT, direction);
    return netlink_ask(socket, request, note_filter, &found) || found;
}

void forwarder_detach(const struct instance *instance, struct mnl_socket *socket, uint32_t ifindex)
{
    LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)ifindex, .attach_point = BPF_TC_INGRESS);
    LIBBPF_OPTS(bpf_tc_opts, filter, .handle = hash_name(instance->name), .priority = PRIORITY);

    if (bpf_tc_detach(&hook, &filter) || has_filters(socket, ifindex, TC_H_MIN_INGRESS) ||
        has_filters(socket, ifindex, TC_H_MIN_EGRESS))
        return;
    hook.attach_point = BPF_TC_INGRESS | BPF_TC_EGRESS;
    bpf_tc_hook_destroy(&hook);
}
