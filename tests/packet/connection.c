#include "connection.h"

#include <bpf/bpf.h>
#include <net/ethernet.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

/*
 * A test run takes bytes 12 and 13 for the EtherType, even when the program expects no link header.
 * With these addresses, the source address supplies the right one.
 */
struct address test_address(uint8_t network, uint8_t host)
{
    if (!rig.ipv6)
        return address_from_ipv4(htonl(ETH_P_IP << 16 | network << 8 | host));
    return (struct address){{htonl(0x20010db8), htonl((uint32_t)ETH_P_IPV6 << 16 | network),
                             htonl(0x01010101U * network), htonl(host)}};
}

enum command_result connection_command(const struct connection *connection, enum opcode opcode)
{
    struct flow_command command = {.opcode = opcode,
                                   .generation = connection->generation,
                                   .tuple = connection->tuple[CLIENT],
                                   .flow = {.plan = {.back = connection->tuple[BACKEND],
                                                     .mss = PLAN_MSS,
                                                     .flips = connection->flips},
                                            .client.hop = CLIENT_HOP,
                                            .backend.hop = BACKEND_HOP}};

    return rig.programs.run(&rig.programs, &command);
}

static void admit(const struct connection *connection)
{
    struct flow flow = {.state = FLOW_HELD,
                        .generation = connection->generation,
                        .service = SERVICE,
                        .isn = connection->next[CLIENT]};

    assert_int_equal(
        bpf_map_update_elem(rig.programs.map.flows, &connection->tuple[CLIENT], &flow, BPF_NOEXIST),
        0);
    places_add(&rig.service->places, &rig.programs.conductor->places, count_step(1, 0));
}

struct connection connection_plan(uint8_t number, uint8_t protocol)
{
    static uint32_t generations;
    uint16_t source_port = 2000 + number * 257;
    struct connection connection = {
        .tuple = {{test_address(100 + number, 2), test_address(1, 1), htons(40000 + number * 257),
                   htons(LISTEN_PORT), protocol},
                  {test_address(2, 10 + number), test_address(2, 1), htons(8000),
                   htons(source_port), protocol}},
        .generation = ++generations};

    /* Every test packet arrives on the loopback device. Clients may use any. */
    rig.programs.hops[CLIENT_HOP] = (struct next_hop){.kind = HOP_ETHERNET, .ifindex = 7};
    rig.programs.hops[BACKEND_HOP] =
        (struct next_hop){.kind = HOP_ETHERNET, .ifindex = LOOPBACK_IFINDEX};
    rig.programs.ports->of[source_port] = PORT_SOURCE;
    return connection;
}

struct connection connection_launch(uint8_t number, uint16_t flips, uint32_t isn)
{
    struct connection connection = connection_plan(number, IPPROTO_TCP);

    connection.next[CLIENT] = isn;
    connection.next[BACKEND] = isn - 20;
    connection.flips = flips;
    admit(&connection);
    assert_int_equal(connection_command(&connection, OP_LAUNCH), COMMAND_DONE);
    connection.next[CLIENT]++;
    return connection;
}

void connection_answer(struct connection *connection)
{
    connection_send(connection, BACKEND, FLAG_SYN | FLAG_ACK, 0);
}

struct connection connection_open(uint8_t number, uint16_t flips)
{
    struct connection connection = connection_launch(number, flips, UINT32_MAX - 100);

    connection_answer(&connection);
    connection_send(&connection, CLIENT, FLAG_ACK, 0);
    assert_int_equal(connection_state(&connection), FLOW_OPEN);
    return connection;
}

static uint32_t flip_of(const struct connection *connection)
{
    return connection->flips & FLIP_SEQUENCE ? 1U << 31 : 0;
}

struct envelope envelope_from(const struct connection *connection, enum end end)
{
    const struct tuple *tuple = &connection->tuple[end];

    return (struct envelope){.from = {tuple->remote, tuple->remote_port, 0},
                             .to = {tuple->local, tuple->local_port, 0},
                             .ttl = 64,
                             .id = 7};
}

struct envelope envelope_translated(const struct connection *connection, enum end end,
                                    struct envelope ip)
{
    struct envelope reply = envelope_from(connection, !end);

    ip.from = reply.to;
    ip.to = reply.from;
    ip.ttl--;
    return ip;
}

struct segment segment_from(const struct connection *connection, enum end end, uint8_t flags)
{
    return (struct segment){.ip = envelope_from(connection, end),
                            .seq = connection->next[end],
                            .ack = connection->next[!end] + (end == BACKEND) * flip_of(connection),
                            .flags = flags};
}

struct segment segment_translated(const struct connection *connection, enum end end,
                                  struct segment segment)
{
    segment.ip = envelope_translated(connection, end, segment.ip);
    *(end == CLIENT ? &segment.seq : &segment.ack) += flip_of(connection);
    return segment;
}

int segment_run(struct segment segment)
{
    struct datagram datagram = datagram_tcp(&segment);

    return rig_run(&datagram);
}

void assert_forwarded(const struct connection *connection, enum end end, struct segment segment)
{
    struct segment expected = segment_translated(connection, end, segment);

    assert_becomes(datagram_tcp(&segment), datagram_tcp(&expected));
}

void connection_send(struct connection *connection, enum end end, uint8_t flags, uint16_t payload)
{
    struct segment segment = segment_from(connection, end, flags);

    segment.payload = payload;
    assert_forwarded(connection, end, segment);
    connection->next[end] += payload + !!(flags & (FLAG_SYN | FLAG_FIN));
}

struct datagram too_big_error(struct address sender, const struct segment *sent, size_t quoted_size,
                              uint8_t ttl)
{
    struct envelope ip = {.from.address = sender, .to = sent->ip.from, .ttl = ttl};
    struct datagram quoted = datagram_tcp(sent);

    return quoted.ipv6
               ? datagram_icmp(&ip, ICMP6_PACKET_TOO_BIG, 0, &quoted, quoted_size)
               : datagram_icmp(&ip, ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, &quoted, quoted_size);
}

enum flow_state connection_state(const struct connection *connection)
{
    const struct tuple *client = &connection->tuple[CLIENT];
    int map = client->protocol == IPPROTO_UDP ? rig.programs.map.sessions : rig.programs.map.flows;
    struct flow flow;

    return bpf_map_lookup_elem(map, client, &flow) ? FLOW_DELETED : flow.state;
}
