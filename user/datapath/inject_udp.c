#include "datapath/inject_udp.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
#include <sys/param.h>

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
