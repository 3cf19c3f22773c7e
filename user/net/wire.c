#include "net/wire.h"

#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <string.h>

#include "base/address.h"
#include "base/memory.h"

static uint64_t sum_of(const void *bytes, size_t size)
{
    uint64_t sum = 0;
    uint32_t word;
    size_t at = 0;

    for (; at + sizeof(word) <= size; at += sizeof(word)) {
        memcpy(&word, (const char *)bytes + at, sizeof(word));
        sum += word;
    }
    word = 0;
    memcpy(&word, (const char *)bytes + at, size - at);
    return sum + word;
}

/* Never zero, which to UDP means none. */
static uint16_t checksum_of(uint64_t sum)
{
    return (uint16_t)~(sum % UINT16_MAX);
}

static size_t checksum_offset(uint8_t protocol)
{
    if (protocol == IPPROTO_TCP)
        return offsetof(struct tcp_header, checksum);
    return protocol == IPPROTO_UDP ? offsetof(struct udphdr, check)
                                   : offsetof(struct icmp6_hdr, icmp6_cksum);
}

void wire_set_checksum(void *message, size_t size, uint8_t protocol, const struct address *from,
                       const struct address *to)
{
    char *field = (char *)message + checksum_offset(protocol);
    uint64_t pseudo_header = sum_of(address_bytes(from), address_size(from)) +
                             sum_of(address_bytes(to), address_size(to)) + htons(protocol) +
                             htons(size);

    memset(field, 0, sizeof(uint16_t));

    uint16_t sum =
        checksum_of((protocol == IPPROTO_ICMP ? 0 : pseudo_header) + sum_of(message, size));

    memcpy(field, &sum, sizeof(sum));
}

static size_t write_ipv6(unsigned char *out, const struct address *from, const struct address *to,
                         const struct payload *payload)
{
    const struct piece *piece = payload->piece;
    size_t extension = piece && (piece->offset || piece->more) ? sizeof(struct ip6_frag) : 0;
    struct ip6_hdr ip = {.ip6_flow = payload->traits.first_word | htonl(6U << 28),
                         .ip6_plen = htons(extension + payload->size),
                         .ip6_nxt = extension ? IPPROTO_FRAGMENT : payload->protocol,
                         .ip6_hlim = payload->traits.ttl};

    memcpy(&ip.ip6_src, from, sizeof(*from));
    memcpy(&ip.ip6_dst, to, sizeof(*to));
    memcpy(out, &ip, sizeof(ip));
    if (extension)
        memcpy(out + sizeof(ip),
               &(struct ip6_frag){.ip6f_nxt = payload->protocol,
                                  .ip6f_offlg = htons(piece->offset | piece->more),
                                  .ip6f_ident = piece->id},
               extension);
    return sizeof(ip) + extension;
}

static size_t write_ipv4(unsigned char *out, const struct address *from, const struct address *to,
                         const struct payload *payload)
{
    const struct piece *piece = payload->piece;
    struct iphdr ip = {.version = IPVERSION,
                       .ihl = sizeof(ip) / 4,
                       .tos = ntohl(payload->traits.first_word) >> 16,
                       .tot_len = htons(sizeof(ip) + payload->size),
                       .id = piece ? piece->id : 0,
                       .frag_off = htons(piece ? piece->offset / 8 | piece->more * IP_MF : IP_DF),
                       .ttl = payload->traits.ttl,
                       .protocol = payload->protocol,
                       .saddr = from->word[3],
                       .daddr = to->word[3]};

    ip.check = checksum_of(sum_of(&ip, sizeof(ip)));
    memcpy(out, &ip, sizeof(ip));
    return sizeof(ip);
}

size_t wire_write_packet(unsigned char *out, const struct address *from, const struct address *to,
                         const struct payload *payload)
{
    size_t headers = (address_is_ipv4(to) ? write_ipv4 : write_ipv6)(out, from, to, payload);

    memcpy(out + headers, payload->bytes, payload->size);
    /* A copied checksum may be a partial one, and covers data that is not sent again. */
    if (!payload->piece)
        wire_set_checksum(out + headers, payload->size, payload->protocol, from, to);
    return headers + payload->size;
}

struct tcp_header wire_tcp_header(__be16 source, __be16 destination, struct bare_segment segment)
{
    return (struct tcp_header){.source_port = source,
                               .destination_port = destination,
                               .seq = htonl(segment.seq),
                               .ack = htonl(segment.ack),
                               .words_and_reserved = sizeof(struct tcp_header) / 4 << 4,
                               .flags = segment.flags,
                               .window = segment.window};
}

void wire_send_raw(const struct address *from, const struct address *to, uint32_t scope,
                   const struct payload *payload)
{
    unsigned char packet[IP_HEADERS_MAX + TCP_HEADER_MAX];
    union socket_address receiver;
    socklen_t size = endpoint_to_socket(&(struct endpoint){.address = *to}, &receiver);
    AUTO_CLOSE int fd =
        socket(receiver.any.sa_family, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_RAW);

    if (!address_is_ipv4(to))
        receiver.ipv6.sin6_scope_id = scope;
    if (fd >= 0)
        sendto(fd, packet, wire_write_packet(packet, from, to, payload), 0, &receiver.any, size);
}

void wire_send_segment(const struct tuple *to, uint32_t scope, struct bare_segment segment)
{
    struct tcp_header tcp = wire_tcp_header(to->local_port, to->remote_port, segment);
    struct payload payload = wire_payload(&tcp, sizeof(tcp), IPPROTO_TCP);

    wire_send_raw(&to->local, &to->remote, scope, &payload);
}
