#include "guard/sockets.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "config/array.h"
#include "guard/state.h"
#include "net/netlink.h"

#define STATE(name) (1U << BPF_TCP_##name)
#define CLOSING_STATES (STATE(FIN_WAIT1) | STATE(FIN_WAIT2) | STATE(CLOSING) | STATE(LAST_ACK))
#define OPEN_STATES (STATE(ESTABLISHED) | STATE(CLOSE_WAIT))
#define FIN_RECEIVED_STATES (STATE(CLOSE_WAIT) | STATE(CLOSING) | STATE(LAST_ACK))

/* The timer of a timewait socket, whose state can read as FIN_WAIT2. */
#define TIMER_TIME_WAIT 3

static const struct nlattr *attribute_of(const struct nlmsghdr *message, uint16_t type)
{
    return netlink_find(message, sizeof(struct inet_diag_msg), type);
}

static int on_socket(const struct nlmsghdr *message, void *context)
{
    struct host_sockets *sockets = context;
    const struct inet_diag_msg *found = mnl_nlmsg_get_payload(message);
    const struct inet_diag_sockid *id = &found->id;
    const struct nlattr *cgroup = attribute_of(message, INET_DIAG_CGROUP_ID);
    const struct nlattr *ipv6_only = attribute_of(message, INET_DIAG_SKV6ONLY);
    unsigned state = 1U << found->idiag_state;

    if (!cgroup || found->idiag_timer == TIMER_TIME_WAIT)
        return MNL_CB_OK;
    APPEND(sockets->at, sockets->count) = (struct host_socket){
        .cookie = (uint64_t)id->idiag_cookie[1] << 32 | id->idiag_cookie[0],
        .cgroup = mnl_attr_get_u64(cgroup),
        .tuple = {address_from_bytes(found->idiag_family, id->idiag_dst),
                  address_from_bytes(found->idiag_family, id->idiag_src), id->idiag_dport,
                  id->idiag_sport, IPPROTO_TCP},
        .bound_ifindex = id->idiag_if,
        .ipv6_only = ipv6_only && mnl_attr_get_u8(ipv6_only),
        .in_use = state & OPEN_STATES || (state & CLOSING_STATES && found->idiag_inode)};
    return MNL_CB_OK;
}

static struct nlmsghdr *begin_request(struct netlink_request *buffer, uint16_t type, uint16_t flags,
                                      struct inet_diag_req_v2 request)
{
    struct nlmsghdr *message = netlink_begin(buffer, type, flags, sizeof(request));

    request.sdiag_protocol = IPPROTO_TCP;
    memcpy(mnl_nlmsg_get_payload(message), &request, sizeof(request));
    return message;
}

static int dump(const struct guards *guards, int family, uint32_t states,
                struct host_sockets *sockets)
{
    /* A failed comparison jumps one instruction past the end, which rejects the socket. */
    const size_t step = sizeof(struct inet_diag_bc_op);
    const struct inet_diag_bc_op filter[] = {{INET_DIAG_BC_S_GE, 2 * step, 5 * step},
                                             {.no = guards->ports.low},
                                             {INET_DIAG_BC_S_LE, 2 * step, 3 * step},
                                             {.no = guards->ports.high}};
    struct netlink_request buffer;
    struct nlmsghdr *message =
        begin_request(&buffer, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP,
                      (struct inet_diag_req_v2){.sdiag_family = family, .idiag_states = states});

    mnl_attr_put(message, INET_DIAG_REQ_BYTECODE, sizeof(filter), filter);
    return netlink_ask(guards->diag, message, on_socket, sockets);
}

static int compare_cookies(const void *a, const void *b)
{
    uint64_t first = ((const struct host_socket *)a)->cookie;
    uint64_t second = ((const struct host_socket *)b)->cookie;

    return (first > second) - (first < second);
}

bool sockets_list(struct guards *guards, bool listeners, struct host_sockets *sockets)
{
    /* With Fast Open, a connection counts while it is still in SYN_RECV. */
    uint32_t states = listeners ? STATE(LISTEN) : OPEN_STATES | CLOSING_STATES | STATE(SYN_RECV);

    if (!guards->address_count)
        return true;

    int error = dump(guards, AF_INET, states, sockets) ?: dump(guards, AF_INET6, states, sockets);

    if (error)
        guards_warn(guards, "cannot list the host's sockets: %s", strerror(-error));
    else if (sockets->count)
        qsort(sockets->at, sockets->count, sizeof(*sockets->at), compare_cookies);
    return !error;
}

const struct host_socket *sockets_find(const struct host_sockets *sockets, uint64_t cookie)
{
    return sockets->count ? bsearch(&(struct host_socket){.cookie = cookie}, sockets->at,
                                    sockets->count, sizeof(*sockets->at), compare_cookies)
                          : NULL;
}

void sockets_free(struct host_sockets *sockets)
{
    free(sockets->at);
}

/* Without the cookie, the lookup of a connection that has ended would find the listener. */
static struct inet_diag_req_v2 request_for(uint64_t cookie,
                                           const struct guard_connection *connection)
{
    const struct tuple *tuple = &connection->tuple;
    struct inet_diag_req_v2 request = {.sdiag_family = address_family(&tuple->local),
                                       .idiag_ext = 1 << (INET_DIAG_INFO - 1),
                                       .id = {.idiag_sport = tuple->local_port,
                                              .idiag_dport = tuple->remote_port,
                                              .idiag_if = connection->bound_ifindex,
                                              .idiag_cookie = {cookie, cookie >> 32}}};

    memcpy(request.id.idiag_src, address_bytes(&tuple->local), address_size(&tuple->local));
    memcpy(request.id.idiag_dst, address_bytes(&tuple->remote), address_size(&tuple->remote));
    return request;
}

static int on_traffic(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *attribute = attribute_of(message, INET_DIAG_INFO);
    struct guard_details *details = context;
    struct tcp_info info = {};

    if (!attribute) {
        errno = ENOENT;
        return MNL_CB_ERROR;
    }
    memcpy(&info, mnl_attr_get_payload(attribute),
           MIN(sizeof(info), mnl_attr_get_payload_len(attribute)));

    /* A FIN takes a sequence number, which the kernel counts as a byte. */
    unsigned state = 1U << info.tcpi_state;

    details->idle_ms = MIN(info.tcpi_last_data_recv, info.tcpi_last_data_sent);
    details->age_ms = MAX(details->age_ms, details->idle_ms);
    details->received = info.tcpi_bytes_received - !!(state & FIN_RECEIVED_STATES);
    details->sent = info.tcpi_bytes_acked - !!(state & STATE(FIN_WAIT2));
    return MNL_CB_OK;
}

bool guards_read_details(const struct guards *guards, uint64_t cookie,
                         const struct guard_connection *connection, struct guard_details *details)
{
    uint64_t now = guards->setup.loop->now;
    struct netlink_request buffer;

    *details = (struct guard_details){.service = guards->setup.services[connection->service].name,
                                      .age_ms = now - MIN(connection->since / NS_PER_MS, now)};
    return !netlink_ask(
        guards->diag,
        begin_request(&buffer, SOCK_DIAG_BY_FAMILY, 0, request_for(cookie, connection)), on_traffic,
        details);
}

/* The client gets a reset, and the server ECONNABORTED. */
bool guards_kill(struct guards *guards, uint64_t cookie, const struct guard_connection *connection)
{
    struct netlink_request buffer;
    int error = netlink_ask(
        guards->diag,
        begin_request(&buffer, SOCK_DESTROY, NLM_F_ACK, request_for(cookie, connection)), NULL,
        NULL);

    if (error == -EOPNOTSUPP)
        guards_warn(guards, "this kernel cannot end a guarded connection: "
                            "it lacks CONFIG_INET_DIAG_DESTROY");
    if (!error)
        guard_programs_run(&guards->programs,
                           (struct guard_command){.opcode = GUARD_RELEASE, .cookie = cookie});
    return !error;
}
