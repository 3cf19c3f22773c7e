/*
 * Plays both the clients and the backends of any number of TCP connections, as bare packets on the
 * link that `setup` makes for it. It keeps nothing for a connection: every one starts from the same
 * sequence numbers, so a packet alone tells what to answer.
 *
 * `hold` opens COUNT connections, and then answers probes until SECONDS are over. `churn` opens and
 * closes up to COUNT. Both print, as JSON, what the backends saw.
 */
#include <arpa/inet.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "generator.h"

#define DEVICE "crowd"
#define GATEWAY_MAC 2, 0, 0, 0, 0, 1
#define SERVICE_ADDRESS 0xcb007101 /* 203.0.113.1 */
#define SERVICE_PORT 81
#define FIRST_CLIENT 0xc6120000 /* 198.18.0.0 */
#define CLIENT_ADDRESSES 4096
#define FIRST_PORT 1024
#define PORTS 64000

#define ISN 1000
/* The gateway may flip the top bit of a sequence number. */
#define OFFSET_OF(number) ((ntohl(number) - ISN) & INT32_MAX)

#define BATCH 64
#define UNDER_WAY_MAX 256
#define PATIENCE_SECONDS 1

struct segment {
    struct iphdr ip;
    struct tcphdr tcp;
};

struct batch {
    struct segment segments[BATCH];
    struct iovec parts[BATCH];
    struct mmsghdr messages[BATCH];
    unsigned count;
};

static struct sockaddr_ll gateway = {
    .sll_family = AF_PACKET, .sll_halen = ETH_ALEN, .sll_addr = {GATEWAY_MAC}};
static struct batch incoming;
static struct batch outgoing;
static int wire;
static bool churning;
static unsigned long begun;
static unsigned long completed;
static unsigned long resets;
static unsigned long lost;

static void batch_init(struct batch *batch, struct sockaddr_ll *to)
{
    for (unsigned i = 0; i < BATCH; i++) {
        batch->parts[i] = (struct iovec){&batch->segments[i], sizeof(struct segment)};
        batch->messages[i].msg_hdr = (struct msghdr){.msg_name = to,
                                                     .msg_namelen = to ? sizeof(*to) : 0,
                                                     .msg_iov = &batch->parts[i],
                                                     .msg_iovlen = 1};
    }
}

static void open_wire(void)
{
    struct timeval patience = {PATIENCE_SECONDS, 0};

    gateway.sll_protocol = htons(ETH_P_IP);
    gateway.sll_ifindex = (int)if_nametoindex(DEVICE);
    must(gateway.sll_ifindex - 1, DEVICE);
    wire = must(socket(AF_PACKET, SOCK_DGRAM, 0), "socket");
    must(bind(wire, (struct sockaddr *)&gateway, sizeof(gateway)), "bind");
    must(setsockopt(wire, SOL_SOCKET, SO_RCVBUFFORCE, &(int){256 << 20}, sizeof(int)), "buffer");
    must(setsockopt(wire, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)), "timeout");
    batch_init(&incoming, NULL);
    batch_init(&outgoing, &gateway);
}

static void flush(void)
{
    for (unsigned sent = 0; sent < outgoing.count;)
        sent += must(sendmmsg(wire, outgoing.messages + sent, outgoing.count - sent, 0), "send");
    outgoing.count = 0;
}

static uint16_t checksum(const void *bytes, size_t size, uint32_t sum)
{
    for (const uint8_t *byte = bytes; size; byte += 2, size -= 2)
        sum += byte[0] << 8 | byte[1];
    return htons(0xffff - sum % 0xffff);
}

/* Sends a segment the opposite way to `seen`. */
static void answer(const struct segment *seen, uint8_t flags, uint32_t seq, uint32_t ack)
{
    struct segment *out = &outgoing.segments[outgoing.count++];

    out->ip = (struct iphdr){.version = IPVERSION,
                             .ihl = sizeof(out->ip) / 4,
                             .tot_len = htons(sizeof(*out)),
                             .ttl = IPDEFTTL,
                             .protocol = IPPROTO_TCP,
                             .saddr = seen->ip.daddr,
                             .daddr = seen->ip.saddr};
    out->tcp = (struct tcphdr){.th_sport = seen->tcp.th_dport,
                               .th_dport = seen->tcp.th_sport,
                               .th_seq = htonl(seq),
                               .th_ack = htonl(ack),
                               .th_off = sizeof(out->tcp) / 4,
                               .th_flags = flags,
                               .th_win = UINT16_MAX};
    out->ip.check = checksum(&out->ip, sizeof(out->ip), 0);
    out->tcp.th_sum =
        checksum((char *)out + offsetof(struct segment, ip.saddr),
                 2 * sizeof(in_addr_t) + sizeof(out->tcp), IPPROTO_TCP + sizeof(out->tcp));
    if (outgoing.count == BATCH)
        flush();
}

static void begin_connection(uint64_t number)
{
    struct segment reverse = {
        .ip = {.saddr = htonl(SERVICE_ADDRESS),
               .daddr = htonl(FIRST_CLIENT + number % CLIENT_ADDRESSES)},
        .tcp = {.th_sport = htons(SERVICE_PORT),
                .th_dport = htons(FIRST_PORT + number / CLIENT_ADDRESSES % PORTS)}};

    answer(&reverse, TH_SYN, ISN, 0);
}

static void on_segment(const struct segment *seen)
{
    uint8_t flags = seen->tcp.th_flags;
    uint32_t seq = ntohl(seen->tcp.th_ack);
    uint32_t ack = ntohl(seen->tcp.th_seq) + 1;
    uint32_t lag = (1 - OFFSET_OF(seen->tcp.th_seq)) & INT32_MAX;
    bool at_client = seen->tcp.th_sport == htons(SERVICE_PORT);

    if (flags & TH_RST)
        resets++;
    else if (flags & TH_SYN && !at_client)
        answer(seen, TH_SYN | TH_ACK, ISN, ack);
    else if (flags & TH_SYN)
        answer(seen, churning ? TH_FIN | TH_ACK : TH_ACK, seq, ack);
    else if (flags & TH_FIN)
        answer(seen, at_client ? TH_ACK : TH_FIN | TH_ACK, seq, ack);
    else if (lag && lag <= UINT16_MAX) /* a keep-alive probe */
        answer(seen, TH_ACK, seq, ack - 1 + lag);
    else
        completed += !at_client && OFFSET_OF(seen->tcp.th_ack) == 1U + churning;
}

/* Returns whether anything came. */
static bool exchange(void)
{
    flush();

    int count = recvmmsg(wire, incoming.messages, BATCH, MSG_WAITFORONE, NULL);

    for (int i = 0; i < count; i++)
        if (incoming.segments[i].ip.protocol == IPPROTO_TCP)
            on_segment(&incoming.segments[i]);
    return count > 0;
}

static void make_connections(unsigned long wanted, uint64_t deadline)
{
    /* Far enough on from the last run that no tuple comes twice. */
    uint64_t first = now_ns() / 1000;

    for (;;) {
        bool in_time = now_ns() < deadline;

        while (in_time && begun < lost + wanted && begun < lost + completed + UNDER_WAY_MAX)
            begin_connection(first + begun++);
        if (begun <= completed + lost)
            return;
        if (!exchange())
            lost = begun - completed;
    }
}

int main(int argc, char **argv)
{
    churning = argc == 4 && strcmp(argv[1], "churn") == 0;
    if (argc != 4 || (!churning && strcmp(argv[1], "hold") != 0))
        errx(2, "usage: crowd hold|churn COUNT SECONDS");
    open_wire();

    uint64_t start = now_ns();
    uint64_t deadline = start + (uint64_t)(number_from(argv[3]) * SECOND);

    make_connections((unsigned long)number_from(argv[2]), deadline);
    printf("{\"operations\": %lu, \"rate\": %f, \"failed\": %lu, \"unanswered\": %lu}\n", completed,
           (double)completed * SECOND / (double)(now_ns() - start), resets, lost);
    fflush(stdout);
    while (!churning && now_ns() < deadline)
        exchange();
    return EXIT_SUCCESS;
}
