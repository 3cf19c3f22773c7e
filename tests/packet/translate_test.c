/* What comes out of the forwarder is compared, byte for byte, with a packet built afresh. */
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <string.h>

#include "connection.h"

#define ALL_FLIPS (FLIP_SEQUENCE | FLIP_TIMESTAMP)

static void every_program_translates_both_ways(void **)
{
    uint8_t number = 0;

    for (rig.device = HOP_ETHERNET; rig.device <= HOP_LOCAL; rig.device++) {
        for (unsigned flips = 0; flips <= ALL_FLIPS; flips++) {
            struct connection connection = connection_open(number++, flips);

            for (unsigned payload = 0; payload < 900; payload += 111) {
                connection_send(&connection, CLIENT, FLAG_ACK, payload);
                connection_send(&connection, BACKEND, FLAG_ACK, payload);
            }
        }
    }
}

static void steps_over_ip_options_and_extensions(void **)
{
    struct connection connection = connection_open(0, ALL_FLIPS);
    struct segment segment = segment_from(&connection, CLIENT, FLAG_ACK);

    for (segment.ip.padding = 8; segment.ip.padding <= 40; segment.ip.padding += 8)
        assert_forwarded(&connection, CLIENT, segment);
}

static void drops_a_packet_whose_ttl_runs_out(void **)
{
    struct connection connection = connection_open(0, 0);
    struct segment segment = segment_from(&connection, CLIENT, FLAG_ACK);

    segment.ip.ttl = 2;
    assert_forwarded(&connection, CLIENT, segment);
    segment.ip.ttl = 1;
    assert_int_equal(segment_run(segment), TC_ACT_SHOT);
}

static struct tcp_options behind_nops(struct tcp_options options, unsigned nops)
{
    struct tcp_options shifted = {.size = (nops + options.size + 3) / 4 * 4};

    memset(shifted.bytes, OPTION_NOP, nops);
    memcpy(shifted.bytes + nops, options.bytes, options.size);
    return shifted;
}

/* At every offset that the options fit. A client's SYN comes from the daemon. */
static void assert_edit(const struct connection *connection, enum end end, struct segment segment,
                        struct tcp_options before, struct tcp_options after)
{
    struct segment translated = segment_translated(connection, end, segment);

    for (unsigned nops = 0; nops + before.size <= OPTIONS_MAX; nops++) {
        segment.options = behind_nops(before, nops);
        translated.options = behind_nops(after, nops);

        struct datagram datagram = datagram_tcp(&segment);
        struct datagram expected = datagram_tcp(&translated);
        int verdict =
            segment.flags == FLAG_SYN ? rig_inject(&datagram, INJECT_FORWARD) : rig_run(&datagram);

        assert_int_equal(verdict, TC_ACT_REDIRECT);
        assert_same_datagram(&datagram, &expected);
    }
}

static void clamps_the_mss_and_blanks_fast_open_and_mptcp(void **)
{
    struct connection connection = connection_launch(0, FLIP_SEQUENCE, 1000);
    struct segment handshake[] = {segment_from(&connection, CLIENT, FLAG_SYN),
                                  segment_from(&connection, BACKEND, FLAG_SYN | FLAG_ACK)};

    handshake[CLIENT].seq--;
    for (enum end end = CLIENT; end <= BACKEND; end++) {
        assert_edit(&connection, end, handshake[end], OPTIONS(2, 4, 0x23, 0x00),
                    OPTIONS(2, 4, PLAN_MSS >> 8, PLAN_MSS & 0xff));
        assert_edit(&connection, end, handshake[end], OPTIONS(2, 4, 2, 0xff, 3, 3, 7),
                    OPTIONS(2, 4, 2, 0xff, 3, 3, 7));
        assert_edit(&connection, end, handshake[end],
                    OPTIONS(34, 6, 9, 8, 7, 6, 3, 3, 7, 30, 4, 1, 0x81, 254, 4, 0xf9, 0x89),
                    OPTIONS(1, 1, 1, 1, 1, 1, 3, 3, 7, 1, 1, 1, 1, 1, 1, 1, 1));
    }
}

static void flips_timestamps_and_sack_edges(void **)
{
    struct connection connection = connection_open(0, ALL_FLIPS);
    struct tcp_options sent = OPTIONS(8, 10, 0x01, 2, 3, 4, 0x85, 6, 7, 8, 5, 18, 0x11, 0, 0, 1,
                                      0x12, 0, 0, 2, 0x93, 0, 0, 3, 0x94, 0, 0, 4);

    assert_edit(&connection, CLIENT, segment_from(&connection, CLIENT, FLAG_ACK), sent,
                OPTIONS(8, 10, 0x81, 2, 3, 4, 0x85, 6, 7, 8, 5, 18, 0x11, 0, 0, 1, 0x12, 0, 0, 2,
                        0x93, 0, 0, 3, 0x94, 0, 0, 4));
    assert_edit(&connection, BACKEND, segment_from(&connection, BACKEND, FLAG_ACK), sent,
                OPTIONS(8, 10, 0x01, 2, 3, 4, 0x05, 6, 7, 8, 5, 18, 0x91, 0, 0, 1, 0x92, 0, 0, 2,
                        0x13, 0, 0, 3, 0x14, 0, 0, 4));
    connection = connection_open(1, 0);
    assert_edit(&connection, BACKEND, segment_from(&connection, BACKEND, FLAG_ACK), sent, sent);
}

static void edits_nothing_past_a_malformed_option(void **)
{
    struct connection connection = connection_open(0, ALL_FLIPS);
    struct segment segment = segment_from(&connection, BACKEND, FLAG_ACK);
    const struct tcp_options malformed[] = {OPTIONS(9, 0, 8, 10, 1, 2, 3, 4, 5, 6, 7, 8),
                                            OPTIONS(0, 2, 8, 10, 1, 2, 3, 4, 5, 6, 7, 8),
                                            OPTIONS(5, 34, 1, 2, 3, 4), OPTIONS(8, 10, 1)};

    segment.payload = 64;
    for (size_t i = 0; i < sizeof(malformed) / sizeof(*malformed); i++)
        assert_edit(&connection, BACKEND, segment, malformed[i], malformed[i]);
}

static void translates_fragments_by_their_first(void **)
{
    struct connection connection = connection_open(0, FLIP_SEQUENCE);
    struct segment segment = segment_from(&connection, CLIENT, FLAG_ACK);

    segment.payload = 501;

    struct segment translated = segment_translated(&connection, CLIENT, segment);
    struct datagram whole = datagram_tcp(&segment);
    struct datagram expected = datagram_tcp(&translated);

    for (size_t offset = 0; offset < segment.payload; offset += 200)
        assert_becomes(datagram_fragment(&whole, offset, 200),
                       datagram_fragment(&expected, offset, 200));
}

static void icmp_errors_quote_what_the_sender_sent(void **)
{
    struct connection connection = connection_open(0, FLIP_SEQUENCE);

    for (enum end end = CLIENT; end <= BACKEND; end++) {
        struct segment sent = segment_from(&connection, end, FLAG_ACK);
        struct segment left = segment_translated(&connection, end, sent);

        /* The way back restores neither this nor the acknowledgement, and no receiver looks. */
        sent.ip.ttl = left.ip.ttl;
        sent.ack = left.ack;
        sent.payload = left.payload = 33;
        for (size_t size = 8; size <= 56; size += 4)
            assert_becomes(too_big_error(test_address(9, 9), &left, size, 64),
                           too_big_error(sent.ip.to.address, &sent, size, 63));
        left.ip.to.port ^= 1;
        assert_ignored(too_big_error(test_address(9, 9), &left, 8, 64));
    }
    assert_int_equal(connection_state(&connection), FLOW_OPEN);
}

static void an_unreachable_backend_is_reported_as_a_refusal(void **)
{
    struct connection connection = connection_launch(0, 0, 1000);
    struct segment syn =
        segment_translated(&connection, CLIENT, segment_from(&connection, CLIENT, FLAG_SYN));

    syn.seq--;

    struct envelope ip = {.from.address = test_address(9, 9), .to = syn.ip.from, .ttl = 64};
    struct datagram quoted = datagram_tcp(&syn);
    struct datagram error =
        datagram_icmp(&ip, rig.ipv6 ? ICMP6_DST_UNREACH : ICMP_DEST_UNREACH, 1, &quoted, 8);

    assert_int_equal(rig_run(&error), TC_ACT_SHOT);
    assert_int_equal(rig.reports[REPORT_ANSWER], 1);
    assert_int_equal(rig.last_report.answer.flags, FLAG_RST | FLAG_ACK);
    assert_int_equal(rig.last_report.answer.ack, 1001);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_BOTH_FAMILIES(every_program_translates_both_ways),
        IN_BOTH_FAMILIES(steps_over_ip_options_and_extensions),
        IN_BOTH_FAMILIES(drops_a_packet_whose_ttl_runs_out),
        IN_BOTH_FAMILIES(clamps_the_mss_and_blanks_fast_open_and_mptcp),
        IN_BOTH_FAMILIES(flips_timestamps_and_sack_edges),
        IN_BOTH_FAMILIES(edits_nothing_past_a_malformed_option),
        IN_BOTH_FAMILIES(translates_fragments_by_their_first),
        IN_BOTH_FAMILIES(icmp_errors_quote_what_the_sender_sent),
        IN_BOTH_FAMILIES(an_unreachable_backend_is_reported_as_a_refusal),
    };

    return cmocka_run_group_tests(tests, rig_load, rig_unload);
}
