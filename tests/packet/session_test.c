/* UDP sessions in the forwarder, with the test in the daemon's place. */
#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <string.h>

#include "base/memory.h"
#include "chance.h"
#include "connection.h"
#include "datapath/flows.h"

#define SESSIONS 8
#define STEPS 30000
#define FRAGMENT_SIZE 64

static struct flow_id id_of(const struct connection *session)
{
    return (struct flow_id){&rig.programs, &session->tuple[CLIENT], session->generation, 0};
}

/* The daemon has sent on one request. */
static void launch(const struct connection *session, uint16_t replies)
{
    const struct flow_plan plan = {.back = session->tuple[BACKEND], .replies = replies};

    assert_int_equal(flow_enter_session(id_of(session), SERVICE, &(struct datagram_metadata){},
                                        &(struct flow){}),
                     0);
    places_add(&rig.service->places, &rig.programs.conductor->places, count_step(1, 0));
    assert_int_equal(flow_open_session(id_of(session), &plan,
                                       (struct flow_hops){CLIENT_HOP, BACKEND_HOP},
                                       (struct datagram_count){.datagrams = 1}, false),
                     0);
}

static struct connection session_open(uint8_t number, uint16_t replies)
{
    struct connection session = connection_plan(number, IPPROTO_UDP);

    launch(&session, replies);
    assert_int_equal(flow_offload(id_of(&session), UNLIMITED), 0);
    return session;
}

struct passage {
    struct datagram sent;
    struct datagram received;
};

static struct passage passage_of(const struct connection *session, enum end end, size_t payload,
                                 uint16_t first_word, uint8_t padding)
{
    struct envelope ip = envelope_from(session, end);

    ip.padding = padding;

    struct envelope onward = envelope_translated(session, end, ip);

    return (struct passage){datagram_udp(&ip, payload, first_word),
                            datagram_udp(&onward, payload, first_word)};
}

static struct datagram datagram_from(const struct connection *session, enum end end)
{
    return passage_of(session, end, 200, 0, 0).sent;
}

static void assert_passes(struct passage passage)
{
    assert_becomes(passage.sent, passage.received);
}

static void assert_sends(const struct connection *session, enum end end)
{
    assert_passes(passage_of(session, end, 20, 0, 0));
}

/* A checksum of 0 would mean that there is none, and IPv6 forbids that. */
static void no_checksum_comes_out_as_zero(void **)
{
    struct connection session = session_open(0, REPLIES_UNCOUNTED);

    for (uint32_t word = 0; word <= UINT16_MAX; word++) {
        struct passage passage = passage_of(&session, CLIENT, 2, word, 0);

        assert_int_equal(rig_run(&passage.sent), TC_ACT_REDIRECT);
        assert_memory_equal(passage.sent.bytes, passage.received.bytes, passage.received.size);
    }
}

static void a_datagram_without_a_checksum_gets_none(void **)
{
    struct connection session = session_open(0, REPLIES_UNCOUNTED);
    struct passage passage = passage_of(&session, BACKEND, 20, 0, 0);
    size_t checksum = passage.sent.transport + UDP_CHECKSUM_AT;

    memset(passage.sent.bytes + checksum, 0, 2);
    memset(passage.received.bytes + checksum, 0, 2);
    assert_int_equal(rig_run(&passage.sent), TC_ACT_REDIRECT);
    assert_memory_equal(passage.sent.bytes, passage.received.bytes, passage.received.size);
}

static void requests_go_to_the_daemon_until_it_has_read_them_all(void **)
{
    struct connection session = connection_plan(SESSIONS, IPPROTO_UDP);

    assert_ignored(datagram_from(&session, CLIENT));
    assert_ignored(datagram_from(&session, CLIENT));
    launch(&session, REPLIES_UNCOUNTED);
    assert_ignored(datagram_from(&session, CLIENT));
    assert_sends(&session, BACKEND);
    assert_int_equal(flow_offload(id_of(&session), 2), -EBUSY);
    assert_ignored(datagram_from(&session, CLIENT));
    assert_int_equal(flow_offload(id_of(&session), 3), -EBUSY);
    assert_int_equal(flow_offload(id_of(&session), 4), 0);
    assert_sends(&session, CLIENT);
}

static void an_old_port_does_not_lead_to_the_next_session(void **)
{
    struct connection old = session_open(0, REPLIES_UNCOUNTED);
    struct connection next = connection_plan(1, IPPROTO_UDP);

    assert_int_equal(flow_abort(id_of(&old), NULL), 0);
    assert_ignored(datagram_from(&old, BACKEND));
    next.tuple[CLIENT] = old.tuple[CLIENT];
    launch(&next, 1);
    assert_ignored(datagram_from(&old, BACKEND));
    assert_places(1, 1);
    assert_sends(&next, BACKEND);
    assert_places(0, 0);
}

static void assert_fragments_pass(const struct connection *session, enum end end, uint8_t id)
{
    struct datagram sent = datagram_from(session, end);
    struct envelope onward = envelope_translated(session, end, envelope_from(session, end));

    onward.id = rig.ipv6 ? onward.id : id;
    rig.programs.doorbell->fragment_id = htons(id);

    struct datagram received = datagram_udp(&onward, 200, 0);

    for (size_t at = 0; at < sent.size - sent.transport; at += FRAGMENT_SIZE)
        assert_becomes(datagram_fragment(&sent, at, FRAGMENT_SIZE),
                       datagram_fragment(&received, at, FRAGMENT_SIZE));
}

static void fragments_follow_the_first_even_if_that_ends_the_session(void **)
{
    struct connection session = session_open(0, 1);

    assert_fragments_pass(&session, CLIENT, 1);
    assert_fragments_pass(&session, BACKEND, 2);
    assert_places(1, 1);
    assert_fragments_pass(&session, BACKEND, 3);
    assert_places(0, 0);
}

static void a_fragment_ahead_of_the_first_takes_the_rest_to_the_host(void **)
{
    struct connection session = session_open(SESSIONS + 1, REPLIES_UNCOUNTED);
    struct datagram whole = datagram_from(&session, CLIENT);
    static const size_t turns[] = {1, 2, 0, 3};

    for (size_t i = 0; i < ARRAY_SIZE(turns); i++)
        assert_ignored(datagram_fragment(&whole, turns[i] * FRAGMENT_SIZE, FRAGMENT_SIZE));
    assert_fragments_pass(&session, CLIENT, 1);
}

/* An error from that end about a datagram of the other. */
static struct passage error_from(const struct connection *session, enum end end, bool unreachable)
{
    struct passage quoted = passage_of(session, !end, 20, 0, 0);
    struct envelope ip = envelope_from(session, end);
    struct envelope onward = envelope_translated(session, end, ip);
    struct envelope restored = envelope_from(session, !end);
    uint8_t type = !rig.ipv6     ? ICMP_DEST_UNREACH
                   : unreachable ? ICMP6_DST_UNREACH
                                 : ICMP6_PACKET_TOO_BIG;
    uint8_t code = unreachable ? ICMP_PORT_UNREACH : ICMP_FRAG_NEEDED;

    restored.ttl--;
    quoted.sent = datagram_udp(&restored, 20, 0);
    return (struct passage){datagram_icmp(&ip, type, code, &quoted.received, TEST_PACKET_MAX),
                            datagram_icmp(&onward, type, code, &quoted.sent, TEST_PACKET_MAX)};
}

static void errors_are_translated_and_only_an_unreachable_backend_ends_it(void **)
{
    struct connection session = session_open(0, REPLIES_UNCOUNTED);

    assert_passes(error_from(&session, CLIENT, false));
    assert_passes(error_from(&session, CLIENT, true));
    assert_passes(error_from(&session, BACKEND, false));
    assert_places(1, 1);
    assert_passes(error_from(&session, BACKEND, true));
    assert_int_equal(connection_state(&session), FLOW_BACKEND_RESET);
    assert_int_equal(rig.reports[REPORT_CLOSED], 1);
    assert_places(0, 0);
}

/* A damaged datagram may pass for a request or a reply, so it goes to sessions that count none. */
static struct subject {
    struct connection session;
    unsigned replies; /* 0: uncounted */
    unsigned owed;
} subjects[SESSIONS];

static unsigned damaged_yet_forwarded;

static void start(struct subject *subject)
{
    subject->owed = subject->replies = (subject - subjects) % 2 * (1 + random_below(3));
    subject->session =
        session_open(subject - subjects, subject->replies ? subject->replies : REPLIES_UNCOUNTED);
}

static void expect_ending(struct subject *subject, enum flow_state ending)
{
    assert_int_equal(connection_state(&subject->session), ending);
    assert_ignored(datagram_from(&subject->session, CLIENT));
    assert_ignored(datagram_from(&subject->session, BACKEND));
    assert_int_equal(connection_command(&subject->session, OP_FORGET), COMMAND_DONE);
    start(subject);
}

static struct passage random_passage(const struct subject *subject, enum end end)
{
    size_t payload = random_below(3) ? random_below(900) : random_below(3);
    uint16_t first_word = random_word();

    /* The kernel would not run the program on less. */
    payload += rig.device == HOP_RAW_IP ? 26 : 0;
    return passage_of(&subject->session, end, payload, first_word,
                      random_below(4) ? 0 : 8 * random_below(6));
}

static void talk(struct subject *subject)
{
    enum end end = random_below(5) ? BACKEND : CLIENT;

    if (random_below(8))
        assert_passes(random_passage(subject, end));
    else
        assert_fragments_pass(&subject->session, end, random_below(200));
    if (subject->replies && end == CLIENT)
        subject->owed += subject->replies;
    else if (subject->replies && --subject->owed == 0)
        expect_ending(subject, FLOW_FINISHED);
}

static void send_damaged(struct subject *subject)
{
    enum end end = random_below(2);
    unsigned form = random_below(4);
    struct envelope ip = envelope_from(&subject->session, end);

    ip.id = 100; /* or a stray fragment would send honest ones to the host */
    ip.padding = form == 2 ? 8 * random_below(6) : 0;

    struct datagram datagram = datagram_udp(&ip, FRAGMENT_SIZE + random_below(100), 0);

    if (form == 0)
        datagram = error_from(&subject->session, end, false).sent;
    if (form == 1)
        datagram = datagram_fragment(&datagram, random_below(2) * FRAGMENT_SIZE, FRAGMENT_SIZE);
    damage(&datagram);
    damaged_yet_forwarded += run_doubtful(datagram);
    if (form == 0 && end == BACKEND && connection_state(&subject->session) != FLOW_OPEN)
        expect_ending(subject, FLOW_BACKEND_RESET);
}

/* One part of the tuple differs from the session's, or the datagram is cut short. */
static void send_foreign(const struct subject *subject)
{
    struct envelope ip = envelope_from(&subject->session, random_below(2));
    struct endpoint *endpoint = random_below(2) ? &ip.from : &ip.to;
    unsigned choice = random_below(3);

    if (choice == 0)
        endpoint->port ^= htons(1 + random_below(15));
    if (choice == 1)
        endpoint->address.word[3] ^= htonl(0x80 + random_below(0x80));

    struct datagram datagram = datagram_udp(&ip, random_below(100), 0);

    if (choice == 2)
        datagram.size = random_below(datagram.size);
    assert_ignored(datagram);
}

static void step(void)
{
    struct subject *subject = &subjects[random_below(SESSIONS)];
    unsigned choice = random_below(4);

    rig.device = HOP_ETHERNET + random_below(3);
    if (choice == 0)
        send_foreign(subject);
    else if (choice == 1 || subject->replies)
        talk(subject);
    else
        send_damaged(subject);
    assert_int_equal(connection_state(&subject->session), FLOW_OPEN);
    assert_places(SESSIONS, SESSIONS);
}

static void random_datagrams_end_sessions_only_when_due(void **)
{
    damaged_yet_forwarded = 0;
    for (int i = 0; i < SESSIONS; i++)
        start(&subjects[i]);
    repeat_randomly(STEPS, step);
    assert_int_equal(map_size(rig.programs.map.sessions), SESSIONS);
    assert_int_equal(map_size(rig.programs.map.session_returns), SESSIONS);
    assert_true(damaged_yet_forwarded > STEPS / 100);
    assert_true(rig.reports[REPORT_CLOSED] > STEPS / 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_BOTH_FAMILIES(no_checksum_comes_out_as_zero),
        IN_FAMILY(a_datagram_without_a_checksum_gets_none, ipv4),
        IN_BOTH_FAMILIES(requests_go_to_the_daemon_until_it_has_read_them_all),
        IN_BOTH_FAMILIES(an_old_port_does_not_lead_to_the_next_session),
        IN_BOTH_FAMILIES(fragments_follow_the_first_even_if_that_ends_the_session),
        IN_BOTH_FAMILIES(a_fragment_ahead_of_the_first_takes_the_rest_to_the_host),
        IN_BOTH_FAMILIES(errors_are_translated_and_only_an_unreachable_backend_ends_it),
        IN_BOTH_FAMILIES(random_datagrams_end_sessions_only_when_due),
    };

    return cmocka_run_group_tests(tests, rig_load, rig_unload);
}
