/*
 * Honest connections open, talk and close through the three tc programs, among blind, damaged and
 * foreign packets. None of those may change a flow's state, or keep it from ending when it should.
 */
#include "chance.h"
#include "connection.h"

#define CONNECTIONS 8
#define STEPS 30000

static struct subject {
    struct connection connection;
    enum flow_state state;
    enum end forged; /* the end in whose name blind packets come */
    bool closed[2];
} subjects[CONNECTIONS];

static unsigned damaged_yet_forwarded;

static void launch(struct subject *subject)
{
    *subject = (struct subject){.state = FLOW_CONNECTING, .forged = random_below(2)};

    uint16_t flips = random_below(4);

    subject->connection = connection_launch(subject - subjects, flips, random_word());
}

static void expect_ending(struct subject *subject, enum flow_state ending)
{
    assert_int_equal(connection_state(&subject->connection), ending);
    assert_int_equal(connection_command(&subject->connection, OP_FORGET), COMMAND_DONE);
    launch(subject);
}

static void talk(struct subject *subject)
{
    struct connection *connection = &subject->connection;
    enum end end = random_below(2);
    unsigned choice = random_below(12);

    if (choice == 0) {
        if (end == CLIENT && subject->closed[CLIENT])
            assert_int_equal(segment_run(segment_from(connection, end, FLAG_RST)), TC_ACT_SHOT);
        else
            connection_send(connection, end, FLAG_RST, 0);
        expect_ending(subject, end == CLIENT ? FLOW_CLIENT_RESET : FLOW_BACKEND_RESET);
        return;
    }

    bool closes = !subject->closed[end] && choice < 4;

    connection_send(connection, end, FLAG_ACK | (closes ? FLAG_FIN : 0),
                    subject->closed[end] ? 0 : random_below(900));
    subject->closed[end] |= closes;
    if (subject->closed[CLIENT] && subject->closed[BACKEND]) {
        connection_send(connection, !end, FLAG_ACK, 0);
        expect_ending(subject, FLOW_FINISHED);
    }
}

static void advance(struct subject *subject)
{
    if (subject->state == FLOW_CONNECTING) {
        connection_answer(&subject->connection);
        subject->state = FLOW_ANSWERED;
    } else if (subject->state == FLOW_ANSWERED) {
        connection_send(&subject->connection, CLIENT, FLAG_ACK, 0);
        subject->state = FLOW_OPEN;
    } else {
        talk(subject);
    }
}

/* Off by more than 2^24, so that damage to a few bytes is unlikely to make it exact. */
static uint32_t wrong(uint32_t number)
{
    return number ^ (random_word() | 0x02020202);
}

static struct segment blind_segment(const struct subject *subject)
{
    struct segment segment = segment_from(&subject->connection, subject->forged, 0);

    randomize_segment(&segment);
    segment.seq = wrong(segment.seq);
    segment.ack = wrong(segment.ack);
    return segment;
}

/* The segment itself, a fragment of it, or an ICMP error about one that went the other way. */
static struct datagram in_some_form(struct segment segment)
{
    struct envelope ip = segment.ip;
    unsigned form = random_below(6);

    if (form == 0) {
        segment.ip.from = ip.to;
        segment.ip.to = ip.from;
        return too_big_error(test_address(9, 9), &segment, random_below(80), 64);
    }
    if (form > 1)
        return datagram_tcp(&segment);
    segment.ip.padding = 0;
    segment.payload += 64;

    struct datagram whole = datagram_tcp(&segment);

    return datagram_fragment(&whole, random_below(2) * 64, 64);
}

static void send_blind(const struct subject *subject, bool damaged)
{
    struct datagram before = in_some_form(blind_segment(subject));

    if (damaged)
        damage(&before);

    damaged_yet_forwarded += run_doubtful(before) && damaged;
}

/* One part of the tuple differs from a flow's. */
static void send_foreign(const struct subject *subject)
{
    struct segment segment = blind_segment(subject);
    struct endpoint *endpoint = random_below(2) ? &segment.ip.from : &segment.ip.to;
    bool by_port = random_below(2);

    if (by_port)
        endpoint->port ^= htons(1 + random_below(15));
    else
        endpoint->address.word[3] ^= htonl(0x80 + random_below(0x80));

    /* A later fragment has no ports to differ in. */
    struct datagram datagram = by_port ? datagram_tcp(&segment) : in_some_form(segment);

    if (random_below(3) == 0)
        datagram.size = random_below(datagram.size);
    assert_ignored(datagram);
}

static void send_noise(void)
{
    struct datagram datagram = {.ipv6 = rig.ipv6, .size = random_below(200)};

    for (size_t i = 0; i < datagram.size; i++)
        datagram.bytes[i] = random_option_byte();
    datagram.bytes[0] = (rig.ipv6 ? 0x60 : 0x40) | random_below(16);
    datagram.bytes[rig.ipv6 ? 6 : 9] = (uint8_t[]){0, 1, 6, 17, 44, 58, 60}[random_below(7)];
    assert_ignored(datagram);
}

static void assert_counts(void)
{
    unsigned live = 0;
    unsigned open = 0;

    for (int i = 0; i < CONNECTIONS; i++) {
        live += subjects[i].state != FLOW_CONNECTING;
        open += subjects[i].state == FLOW_OPEN;
    }
    assert_places(CONNECTIONS, live);
    if (random_below(64))
        return;
    assert_int_equal(map_size(rig.programs.map.flows), CONNECTIONS);
    assert_int_equal(map_size(rig.programs.map.returns), CONNECTIONS);
    assert_int_equal(map_size(rig.programs.map.clients), open);
}

static void step(void)
{
    struct subject *subject = &subjects[random_below(CONNECTIONS)];
    unsigned choice = random_below(10);

    rig.device = HOP_ETHERNET + random_below(3);
    if (choice < 2)
        advance(subject);
    else if (choice < 8)
        send_blind(subject, choice > 3);
    else if (choice == 8)
        send_foreign(subject);
    else
        send_noise();
    assert_int_equal(connection_state(&subject->connection), subject->state);
    assert_counts();
}

static void random_packets_harm_no_flow(void **)
{
    rig.service->max_per_client = 1;
    damaged_yet_forwarded = 0;
    for (int i = 0; i < CONNECTIONS; i++)
        launch(&subjects[i]);
    repeat_randomly(STEPS, step);
    assert_true(damaged_yet_forwarded > STEPS / 100);
    assert_true(rig.reports[REPORT_CLOSED] > STEPS / 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {IN_BOTH_FAMILIES(random_packets_harm_no_flow)};

    return cmocka_run_group_tests(tests, rig_load, rig_unload);
}
