#include "datapath/inject.h"

#include <errno.h>
#include <linux/if_packet.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/param.h>

#include "base/address.h"
#include "base/memory.h"
#include "base/socket.h"

/* The socket is faster than the program for a single packet. */
#define BATCH_LEAST 2

struct mark_control {
    alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(uint32_t))];
};

static struct sockaddr_ll loopback_ipv4 = {
    .sll_family = AF_PACKET,
    .sll_protocol = __constant_htons(ETH_P_IP),
    .sll_ifindex = LOOPBACK_IFINDEX,
};

static struct sockaddr_ll loopback_ipv6 = {
    .sll_family = AF_PACKET,
    .sll_protocol = __constant_htons(ETH_P_IPV6),
    .sll_ifindex = LOOPBACK_IFINDEX,
};

int injector_open(struct injector *injector, uint32_t cookie)
{
    injector->count = injector->bytes_used = injector->has_large = 0;
    injector->fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (injector->fd < 0 ||
        setsockopt(injector->fd, SOL_SOCKET, SO_PRIORITY, &cookie, sizeof(cookie)))
        return -errno;
    return 0;
}

void injector_close(struct injector *injector)
{
    close_indirect(&injector->fd);
    injector->fd = -1;
}

static struct msghdr message_for(struct injected_frame *frame, struct mark_control *mark)
{
    struct msghdr message = {.msg_name = frame->ipv4 ? &loopback_ipv4 : &loopback_ipv6,
                             .msg_namelen = sizeof(struct sockaddr_ll),
                             .msg_iov = &frame->part,
                             .msg_iovlen = 1};

    if (!frame->mark)
        return message;
    *mark = (struct mark_control){};
    message.msg_control = mark;
    message.msg_controllen = sizeof(*mark);

    struct cmsghdr *control = CMSG_FIRSTHDR(&message);

    control->cmsg_len = CMSG_LEN(sizeof(frame->mark));
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SO_MARK;
    memcpy(CMSG_DATA(control), &frame->mark, sizeof(frame->mark));
    return message;
}

static void send_by_socket(struct injector *injector)
{
    struct mmsghdr messages[INJECT_BATCH];
    struct mark_control marks[INJECT_BATCH];

    for (unsigned i = 0; i < injector->count; i++)
        messages[i].msg_hdr = message_for(&injector->frames[i], &marks[i]);
    socket_send_all(injector->fd, messages, injector->count);
}

static void send_by_program(const struct injector *injector)
{
    for (unsigned i = 0; i < injector->count; i++) {
        const struct injected_frame *frame = &injector->frames[i];
        struct tx_frame *copy = &injector->programs->tx_batch[i];

        copy->mark = frame->mark;
        copy->size = frame->part.iov_len;
        memcpy(copy->frame, frame->part.iov_base, copy->size);
    }
    programs_transmit(injector->programs, injector->count);
}

void injector_flush(struct injector *injector)
{
    if (injector->programs)
        programs_run_queued(injector->programs);
    if (injector->programs && injector->count >= BATCH_LEAST && !injector->has_large)
        send_by_program(injector);
    else
        send_by_socket(injector);
    injector->count = injector->bytes_used = injector->has_large = 0;
}

static size_t write_frame(unsigned char *out, const struct address *from, const struct address *to,
                          const struct payload *payload)
{
    struct ethhdr header = {.h_proto = htons(address_is_ipv4(to) ? ETH_P_IP : ETH_P_IPV6)};

    memcpy(out, &header, sizeof(header));
    return sizeof(header) + wire_write_packet(out + sizeof(header), from, to, payload);
}

/* Returns the frame, whose MAC addresses are zero. */
static unsigned char *enqueue(struct injector *injector, uint32_t mark, const struct address *from,
                              const struct address *to, const struct payload *payload)
{
    if (injector->count == INJECT_BATCH ||
        injector->bytes_used + ETH_HLEN + IP_HEADERS_MAX + payload->size > sizeof(injector->bytes))
        injector_flush(injector);

    unsigned char *bytes = injector->bytes + injector->bytes_used;
    size_t size = write_frame(bytes, from, to, payload);

    injector->frames[injector->count++] =
        (struct injected_frame){{bytes, size}, mark, address_is_ipv4(to)};
    injector->bytes_used += size;
    injector->has_large |= size > sizeof(((struct tx_frame *)NULL)->frame);
    return bytes;
}

/* Gives `syn` the client's ports, and returns a payload that points into it. */
static struct payload syn_payload(struct syn *syn, const struct tuple *client)
{
    syn->tcp.source_port = client->remote_port;
    syn->tcp.destination_port = client->local_port;
    return (struct payload){
        syn, tcp_header_size(&syn->tcp), IPPROTO_TCP, {syn->ip_first_word, syn->ttl}, NULL};
}

void inject_syn(struct injector *injector, enum injection injection, uint16_t hop,
                const struct tuple *client, const struct syn *syn)
{
    struct syn copy = *syn;
    struct payload payload = syn_payload(&copy, client);
    unsigned char *frame = enqueue(injector, injection << INJECTION_SHIFT | hop, &client->remote,
                                   &client->local, &payload);

    /* Only then: the loopback device marks a frame with these on it as another host's. */
    if (injection == INJECT_HAND_BACK)
        memcpy(frame, syn->macs, sizeof(syn->macs));
}

void inject_syn_through_output(const struct tuple *client, const struct syn *syn)
{
    struct syn copy = *syn;
    struct payload payload = syn_payload(&copy, client);

    wire_send_raw(&client->remote, &client->local, 0, &payload);
}

void inject_payload(struct injector *injector, uint16_t hop, const struct tuple *to,
                    const struct payload *payload)
{
    enqueue(injector, INJECT_SEND << INJECTION_SHIFT | hop, &to->local, &to->remote, payload);
}

void inject_segment(struct injector *injector, uint16_t hop, const struct tuple *to,
                    struct bare_segment segment)
{
    struct tcp_header tcp = wire_tcp_header(to->local_port, to->remote_port, segment);
    struct payload payload = wire_payload(&tcp, sizeof(tcp), IPPROTO_TCP);

    inject_payload(injector, hop, to, &payload);
}

void inject_error(struct injector *injector, uint16_t hop, const struct tuple *to,
                  struct icmp6_hdr header, const void *quoted, size_t size)
{
    struct {
        struct icmp6_hdr header; /* IPv4's has the same layout */
        unsigned char quote[IP_HEADERS_MAX + sizeof(struct tcp_header)];
    } error = {.header = header};
    struct payload quote = wire_payload(quoted, size, to->protocol);
    struct payload payload = wire_payload(
        &error, sizeof(header) + wire_write_packet(error.quote, &to->remote, &to->local, &quote),
        address_is_ipv4(&to->remote) ? IPPROTO_ICMP : IPPROTO_ICMPV6);

    inject_payload(injector, hop, to, &payload);
}

/* The error quotes the end's oldest unacknowledged byte, which its stack takes as proof. */
static void send_too_big(struct injector *injector, const struct tuple *to, const struct side *end,
                         uint16_t mss)
{
    bool ipv4 = address_is_ipv4(&to->remote);
    struct tcp_header tcp =
        wire_tcp_header(to->remote_port, to->local_port,
                        (struct bare_segment){.seq = end->acked, .flags = FLAG_ACK});
    struct icmp6_hdr header = {.icmp6_type = ipv4 ? ICMP_DEST_UNREACH : ICMP6_PACKET_TOO_BIG,
                               .icmp6_code = ipv4 ? ICMP_FRAG_NEEDED : 0};

    header.icmp6_mtu =
        htonl((ipv4 ? sizeof(struct iphdr) : sizeof(struct ip6_hdr)) + sizeof(tcp) + mss);
    inject_error(injector, end->hop, to, header, &tcp, sizeof(tcp));
}

void inject_too_big(struct injector *injector, const struct tuple *client, const struct flow *flow,
                    uint16_t mss)
{
    send_too_big(injector, client, &flow->client, mss);
    send_too_big(injector, &flow->plan.back, &flow->backend, mss);
}

/* `segment` is in the numbering of the flow's sides. */
static void send_to_end(struct injector *injector, const struct tuple *client,
                        const struct flow *flow, bool to_client, struct bare_segment segment)
{
    if (to_client) {
        inject_segment(injector, flow->client.hop, client, segment);
        return;
    }
    segment.seq = flipped(segment.seq, flow->plan.flips, FLIP_SEQUENCE);
    inject_segment(injector, flow->backend.hop, &flow->plan.back, segment);
}

void inject_probe(struct injector *injector, const struct tuple *client, const struct flow *flow,
                  bool to_client)
{
    const struct side *sender = to_client ? &flow->backend : &flow->client;
    const struct side *receiver = to_client ? &flow->client : &flow->backend;

    send_to_end(injector, client, flow, to_client,
                (struct bare_segment){sender->acked - PROBE_LAG, receiver->acked, FLAG_ACK,
                                      sender->window});
}

void inject_reset(struct injector *injector, const struct tuple *client, const struct flow *flow,
                  bool to_client)
{
    const struct side *sender = to_client ? &flow->backend : &flow->client;
    const struct side *receiver = to_client ? &flow->client : &flow->backend;
    struct bare_segment reset = {sender->acked, receiver->next, FLAG_RST | FLAG_ACK, 0};

    /* Only the exact number counts, and data that is not yet acknowledged may have arrived. */
    send_to_end(injector, client, flow, to_client, reset);
    reset.seq = sender->next;
    if (serial_after(sender->next, sender->acked))
        send_to_end(injector, client, flow, to_client, reset);
}

void inject_resets(struct injector *injector, const struct tuple *client, const struct flow *flow)
{
    inject_reset(injector, client, flow, false);
    inject_reset(injector, client, flow, true);
}

bool syn_timestamp(const struct syn *syn, uint32_t *timestamp)
{
    int at = tcp_find_timestamps(syn->options, tcp_header_size(&syn->tcp) - sizeof(syn->tcp));

    if (at < 0)
        return false;
    memcpy(timestamp, &syn->options[at + TIMESTAMP_VALUE], sizeof(*timestamp));
    *timestamp = ntohl(*timestamp);
    return true;
}

void inject_fragment(struct injector *injector, struct route route, const struct tuple *to,
                     struct payload payload)
{
    struct piece piece = *payload.piece;
    bool more = piece.more;
    size_t left = payload.size;
    size_t room = route.mss + sizeof(struct tcp_header);

    if (left > room || piece.offset || more)
        room = (room - (address_is_ipv4(&to->remote) ? 0 : sizeof(struct ip6_frag))) & ~7UL;
    payload.piece = &piece;
    while (left) {
        payload.size = MIN(left, room);
        left -= payload.size;
        piece.more = more || left;
        inject_payload(injector, route.hop, to, &payload);
        piece.offset += payload.size;
        payload.bytes = (const char *)payload.bytes + payload.size;
    }
}

static struct udphdr header_for(__be16 source, __be16 destination, size_t size)
{
    return (struct udphdr){
        .source = source, .dest = destination, .len = htons(sizeof(struct udphdr) + size)};
}

void inject_datagram(struct injector *injector, struct route route, const struct tuple *to,
                     struct ip_traits traits, uint32_t id, const void *data, size_t size)
{
    struct {
        struct udphdr header;
        unsigned char data[DATAGRAM_MAX];
    } whole;

    whole.header = header_for(to->local_port, to->remote_port, size);
    memcpy(whole.data, data, size);
    size += sizeof(whole.header);
    wire_set_checksum(&whole, size, IPPROTO_UDP, &to->local, &to->remote);
    inject_fragment(injector, route, to,
                    (struct payload){&whole, size, IPPROTO_UDP, traits, &(struct piece){.id = id}});
}

void inject_unreachable(struct injector *injector, uint16_t hop, const struct tuple *to)
{
    bool ipv4 = address_is_ipv4(&to->remote);
    struct udphdr quoted = header_for(to->remote_port, to->local_port, 0);

    if (!hop)
        return;

    inject_error(
        injector, hop, to,
        (struct icmp6_hdr){.icmp6_type = ipv4 ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH,
                           .icmp6_code = ipv4 ? ICMP_PORT_UNREACH : ICMP6_DST_UNREACH_NOPORT},
        &quoted, sizeof(quoted));
}

void inject_nat_test(const struct tuple *to)
{
    struct udphdr header = header_for(to->local_port, to->remote_port, 0);

    wire_set_checksum(&header, sizeof(header), IPPROTO_UDP, &to->local, &to->remote);
    header.check = header.check == 1 ? 2 : 1;
    wire_send_raw(
        &to->local, &to->remote, 0,
        &(struct payload){
            &header, sizeof(header), IPPROTO_UDP, {.ttl = DEFAULT_TTL}, &(struct piece){}});
}
