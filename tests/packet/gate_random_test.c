/*
 * Random and truncated segments at a real listener, over the loopback device. A sound SYN from a
 * new tuple takes one place or counts one refusal; nothing else changes anything.
 */
#include <bpf/bpf.h>
#include <sched.h>
#include <unistd.h>

#include "base/memory.h"
#include "chance.h"
#include "datapath/gate.h"
#include "relay/listener.h"
#include "rig.h"

#define CLIENTS 16
#define MAX_CONNECTION 6
#define FIRST_PORT 20000
#define STEPS 10000

static struct {
    struct endpoint endpoint;
    int sender;
    int echo;
    bool has_ticket[CLIENTS];
    uint32_t generation[CLIENTS];
    unsigned open;
    unsigned arrivals;
    unsigned refusals;
} gate;

/* One CPU handles loopback packets in order. The second trip is behind the listener's answer. */
static void await_delivery(void)
{
    char byte = 0;

    for (int trips = 0; trips < 2; trips++) {
        assert_int_equal(send(gate.echo, &byte, 1, 0), 1);
        assert_int_equal(recv(gate.echo, &byte, 1, 0), 1);
    }
}

static void deliver(const struct datagram *datagram)
{
    union socket_address to;
    socklen_t size = endpoint_to_socket(&(struct endpoint){.address = gate.endpoint.address}, &to);

    assert_int_equal(sendto(gate.sender, datagram->bytes, datagram->size, 0, &to.any, size),
                     datagram->size);
    await_delivery();
    rig_read_reports();
}

static struct tuple tuple_of(unsigned client)
{
    return (struct tuple){gate.endpoint.address, gate.endpoint.address, htons(FIRST_PORT + client),
                          gate.endpoint.port, IPPROTO_TCP};
}

static struct datagram random_datagram(unsigned client)
{
    struct segment segment = {.ip = {gate.endpoint, gate.endpoint, 64, 0, 0}, .seq = random_word()};

    segment.ip.from.port = tuple_of(client).remote_port;
    segment.ack = random_word();
    randomize_segment(&segment);
    /* The stack takes an IPv6 padding option of at most 7 bytes. */
    if (segment.ip.padding > 8)
        segment.ip.padding = 8;

    struct datagram datagram = datagram_tcp(&segment);

    if (random_below(4) == 0)
        datagram.bytes[datagram.transport + offsetof(struct tcp_header, words_and_reserved)] =
            random_below(256);
    if (random_below(4) == 0)
        datagram.size = datagram.transport + random_below(datagram.size - datagram.transport);
    datagram_seal_tcp(&datagram);
    return datagram;
}

/* The size of its TCP header, or 0 if it opens no connection. */
static size_t sound_syn_size(const struct datagram *datagram)
{
    const uint8_t *tcp = datagram->bytes + datagram->transport;
    size_t size = tcp[offsetof(struct tcp_header, words_and_reserved)] / 16 * 4;
    uint8_t flags = tcp[offsetof(struct tcp_header, flags)];
    bool opens = flags & FLAG_SYN && !(flags & (FLAG_ACK | FLAG_RST | FLAG_FIN));

    return opens && size >= sizeof(struct tcp_header) &&
                   datagram->transport + size <= datagram->size
               ? size
               : 0;
}

static void expect_arrival(unsigned client, const struct datagram *syn, bool seen_by_tc)
{
    const struct report *report = &rig.last_report;
    struct tuple tuple = tuple_of(client);

    assert_int_equal(rig.reports[REPORT_ARRIVAL], ++gate.arrivals);
    assert_memory_equal(&report->tuple, &tuple, sizeof(tuple));
    assert_int_equal(report->arrival.service, SERVICE);
    assert_int_equal(report->arrival.relay_reason,
                     seen_by_tc ? NO_RELAY_REASON : RELAY_REASON_INDIRECT);
    if (seen_by_tc)
        assert_memory_equal(&report->arrival.syn, syn->bytes + syn->transport, sound_syn_size(syn));
    gate.has_ticket[client] = true;
    gate.generation[client] = report->generation;
    gate.open++;
}

static void knock(unsigned client)
{
    struct datagram datagram = random_datagram(client);
    bool is_new = sound_syn_size(&datagram) && !gate.has_ticket[client];
    bool seen_by_tc = !gate.has_ticket[client] && random_below(2);

    if (seen_by_tc)
        assert_ignored(datagram);
    deliver(&datagram);
    if (is_new && gate.open == MAX_CONNECTION)
        gate.refusals++;
    /* Between the gate's two programs, the stack may drop a SYN for its options. */
    else if (is_new && (sound_syn_size(&datagram) == sizeof(struct tcp_header) ||
                        rig.reports[REPORT_ARRIVAL] != gate.arrivals))
        expect_arrival(client, &datagram, seen_by_tc);
}

static void release(unsigned client)
{
    struct tuple tuple = tuple_of(client);

    assert_int_equal(rig.programs.run(&rig.programs,
                                      &(struct flow_command){.opcode = OP_DROP,
                                                             .generation = gate.generation[client],
                                                             .tuple = tuple}),
                     COMMAND_DONE);
    places_add(&rig.service->places, &rig.programs.conductor->places, -count_step(1, 0));
    gate.has_ticket[client] = false;
    gate.open--;
}

static void step(void)
{
    unsigned client = random_below(CLIENTS);

    if (gate.has_ticket[client] && random_below(8) == 0)
        release(client);
    else
        knock(client);
    assert_places(gate.open, 0);
    assert_int_equal(map_size(rig.programs.map.flows), gate.open);
    assert_int_equal(rig.reports[REPORT_ARRIVAL], gate.arrivals);
    assert_int_equal(rig.service->refused[REFUSAL_SERVICE_FULL], gate.refusals);
}

static int open_echo(void)
{
    union socket_address self;
    socklen_t size = endpoint_to_socket(&gate.endpoint, &self);
    int fd = socket(self.any.sa_family, SOCK_DGRAM, 0);

    assert_int_equal(bind(fd, &self.any, size), 0);
    assert_int_equal(connect(fd, &self.any, size), 0);
    return fd;
}

static void stay_on_this_cpu(void)
{
    cpu_set_t only;

    CPU_ZERO(&only);
    CPU_SET(sched_getcpu(), &only);
    assert_int_equal(sched_setaffinity(0, sizeof(only), &only), 0);
}

static void only_sound_syns_take_places(void **)
{
    const struct listener_state place = {.service = SERVICE};
    const struct endpoint endpoint = {.address =
                                          rig.ipv6 ? address_from_bytes(AF_INET6, &in6addr_loopback)
                                                   : address_from_ipv4(htonl(INADDR_LOOPBACK)),
                                      .port = htons(LISTEN_PORT)};
    AUTO_CLOSE int listener = listener_bind(&endpoint, false);

    stay_on_this_cpu();
    memset(&gate, 0, sizeof(gate));
    gate.endpoint = endpoint;
    gate.sender = socket(address_family(&endpoint.address), SOCK_RAW, IPPROTO_RAW);
    gate.echo = open_echo();
    rig.service->places.max_connection = MAX_CONNECTION;
    assert_int_equal(
        gate_listen(&rig.programs,
                    &(struct gate_socket){.endpoint = endpoint, .state = place, .fd = listener},
                    CLIENTS),
        0);

    repeat_randomly(STEPS, step);
    assert_true(gate.arrivals > STEPS / 100 && gate.refusals > STEPS / 100);
    close(gate.sender);
    close(gate.echo);
}

int main(void)
{
    const struct CMUnitTest tests[] = {IN_BOTH_FAMILIES(only_sound_syns_take_places)};

    return cmocka_run_group_tests(tests, rig_load, rig_unload);
}
