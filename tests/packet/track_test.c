/* When a flow opens and ends, and what that does to the counts. */
#include "connection.h"

#include <bpf/bpf.h>

#define FIN_ACK (FLAG_FIN | FLAG_ACK)

static void assert_runs(const struct connection *connection)
{
    assert_int_equal(connection_state(connection), FLOW_OPEN);
    assert_places(1, 1);
    assert_int_equal(rig.reports[REPORT_CLOSED], 0);
}

static void assert_ended_once(const struct connection *connection, enum flow_state ending)
{
    assert_int_equal(connection_state(connection), ending);
    assert_places(0, 0);
    assert_int_equal(rig.reports[REPORT_CLOSED], 1);
    assert_int_equal(map_size(rig.programs.map.clients), 0);
}

static int send_askew(const struct connection *connection, enum end end, uint8_t flags,
                      uint32_t seq_error, uint32_t ack_error)
{
    struct segment segment = segment_from(connection, end, flags);

    segment.seq += seq_error;
    segment.ack += ack_error;
    return segment_run(segment);
}

static void only_the_right_numbers_complete_a_handshake(void **)
{
    struct connection connection = connection_launch(0, FLIP_SEQUENCE, 1000);

    assert_int_equal(send_askew(&connection, BACKEND, FLAG_SYN | FLAG_ACK, 0, 1), TC_ACT_SHOT);
    assert_places(1, 0);
    connection_answer(&connection);
    assert_places(1, 1);
    assert_int_equal(send_askew(&connection, CLIENT, FLAG_ACK, 0, 1), TC_ACT_SHOT);
    assert_int_equal(connection_state(&connection), FLOW_ANSWERED);
    connection_send(&connection, CLIENT, FLAG_ACK, 10);
    assert_runs(&connection);
}

static void ends_when_both_fins_are_acknowledged(void **)
{
    struct connection connection = connection_open(0, FLIP_SEQUENCE);

    connection_send(&connection, CLIENT, FIN_ACK, 200);
    connection_send(&connection, BACKEND, FLAG_ACK, 200);
    assert_runs(&connection);
    connection_send(&connection, BACKEND, FIN_ACK, 0);
    send_askew(&connection, CLIENT, FLAG_ACK, 0, -1);
    send_askew(&connection, CLIENT, FLAG_ACK, 0, 1);
    assert_runs(&connection);
    connection_send(&connection, CLIENT, FLAG_ACK, 0);
    assert_ended_once(&connection, FLOW_FINISHED);

    /* That ACK may be lost beyond the gateway. */
    assert_int_equal(send_askew(&connection, BACKEND, FIN_ACK, -1, 0), TC_ACT_REDIRECT);
    connection_send(&connection, CLIENT, FLAG_ACK, 0);
    connection_send(&connection, CLIENT, FLAG_RST, 0);
    assert_ended_once(&connection, FLOW_FINISHED);
}

static uint32_t timestamp_of_fin(uint8_t number, struct tcp_options options)
{
    struct connection connection = connection_open(number, 0);
    struct segment fin = segment_from(&connection, CLIENT, FIN_ACK);
    struct flow flow;

    fin.options = options;
    fin.payload = 40;
    assert_int_equal(segment_run(fin), TC_ACT_REDIRECT);
    assert_int_equal(bpf_map_lookup_elem(rig.programs.map.flows, &connection.tuple[CLIENT], &flow),
                     0);
    return flow.fin_timestamp;
}

static void keeps_the_timestamp_of_the_clients_fin(void **)
{
    assert_int_equal(timestamp_of_fin(0, OPTIONS(1, 1, 8, 10, 1, 2, 3, 4, 5, 6, 7, 8)), 0x01020304);
    assert_int_equal(
        timestamp_of_fin(1, OPTIONS(1, 99, 29, 8, 10, [30] = 8, 10, 4, 3, 2, 1, 5, 6, 7, 8)),
        0x04030201);
    assert_int_equal(timestamp_of_fin(2, OPTIONS(9, 0, 8, 10, 1, 2, 3, 4, 5, 6, 7, 8)), 0);
    assert_int_equal(timestamp_of_fin(3, OPTIONS(1, 1, 8, 10, 1, 2, 3, 4)), 0);
    assert_int_equal(timestamp_of_fin(4, (struct tcp_options){}), 0);
}

static void a_fin_may_overtake_its_data(void **)
{
    struct connection connection = connection_open(0, 0);

    send_askew(&connection, CLIENT, FIN_ACK, 300, 0);
    connection_send(&connection, CLIENT, FLAG_ACK, 300);
    connection.next[CLIENT]++;
    connection_send(&connection, BACKEND, FIN_ACK, 0);
    assert_runs(&connection);
    connection_send(&connection, CLIENT, FLAG_ACK, 0);
    assert_ended_once(&connection, FLOW_FINISHED);
}

static void a_false_fin_is_forgotten_when_data_runs_over_it(void **)
{
    struct connection connection = connection_open(0, 0);

    connection_send(&connection, BACKEND, FIN_ACK, 0);
    send_askew(&connection, CLIENT, FIN_ACK, 99, 0);
    connection_send(&connection, CLIENT, FLAG_ACK, 100);
    connection_send(&connection, BACKEND, FLAG_ACK, 0);
    assert_runs(&connection);
}

static void a_false_fin_does_not_replace_the_true_one(void **)
{
    struct connection connection = connection_open(0, 0);

    connection_send(&connection, CLIENT, FIN_ACK, 0);
    send_askew(&connection, CLIENT, FIN_ACK, 5000, 0);
    connection_send(&connection, BACKEND, FIN_ACK, 0);
    connection_send(&connection, CLIENT, FLAG_ACK, 0);
    assert_ended_once(&connection, FLOW_FINISHED);
}

static void a_false_acknowledgement_does_not_make_a_reset_exact(void **)
{
    struct connection connection = connection_open(0, 0);

    send_askew(&connection, CLIENT, FLAG_ACK, 0, 5000);
    send_askew(&connection, BACKEND, FLAG_RST, 5000, 0);
    assert_runs(&connection);
}

static void only_an_exact_reset_ends_a_flow(void **state)
{
    for (enum end end = CLIENT; end <= BACKEND; end++) {
        struct connection connection = connection_open(0, FLIP_SEQUENCE);

        connection_send(&connection, end, FLAG_ACK, 500);
        send_askew(&connection, end, FLAG_RST, 1, 0);
        send_askew(&connection, end, FLAG_RST, -501, 0);
        send_askew(&connection, end, FLAG_RST, TOP_BIT, 0);
        assert_int_equal(rig.reports[REPORT_PROBE_REQUEST], 0);
        send_askew(&connection, end, FLAG_RST, -1, 0);
        send_askew(&connection, end, FLAG_RST, -2, 0);
        assert_int_equal(rig.reports[REPORT_PROBE_REQUEST], 1);
        assert_runs(&connection);
        connection_send(&connection, end, FLAG_RST, 0);
        connection_send(&connection, end, FLAG_RST, 0);
        assert_ended_once(&connection, end == CLIENT ? FLOW_CLIENT_RESET : FLOW_BACKEND_RESET);
        (rig.ipv6 ? rig_reset_ipv6 : rig_reset_ipv4)(state);
    }
}

static void the_backend_is_not_heard_on_the_clients_device(void **)
{
    struct connection connection = connection_open(0, 0);
    struct next_hop *hops = rig.programs.hops;

    hops[CLIENT_HOP].ifindex = hops[BACKEND_HOP].ifindex++;
    assert_int_equal(send_askew(&connection, BACKEND, FLAG_RST, 0, 0), TC_ACT_SHOT);
    assert_runs(&connection);
}

static void max_per_client_is_judged_at_the_handshakes_end(void **)
{
    struct connection connection = connection_launch(0, 0, 1000);

    rig.service->max_per_client = 0;
    connection_answer(&connection);
    for (int repeats = 0; repeats < 2; repeats++)
        assert_int_not_equal(send_askew(&connection, CLIENT, FLAG_ACK, 0, 0), TC_ACT_REDIRECT);
    assert_ended_once(&connection, FLOW_CLIENT_FULL);
}

static void a_reused_entry_is_out_of_its_predecessors_reach(void **)
{
    struct connection old = connection_open(0, 0);

    connection_send(&old, CLIENT, FLAG_RST, 0);
    assert_int_equal(send_askew(&old, CLIENT, FLAG_SYN, 5000, 0), TC_ACT_UNSPEC);
    assert_int_equal(connection_state(&old), FLOW_DELETED);

    struct connection new = connection_open(0, 0);

    assert_int_equal(connection_command(&old, OP_ABORT), COMMAND_GONE);
    assert_int_equal(connection_command(&old, OP_FORGET), COMMAND_GONE);
    connection_send(&new, BACKEND, FLAG_ACK, 1);
    assert_places(1, 1);
}

/* Without the mark, the daemon would free the slot and not wait for the backend to agree. */
static void a_reset_that_overtakes_the_opening_mark_still_has_it(void **)
{
    struct connection connection = connection_open(0, 0);
    const struct tuple *client = &connection.tuple[CLIENT];
    struct flow flow;

    assert_int_equal(bpf_map_lookup_elem(rig.programs.map.flows, client, &flow), 0);
    flow.marks &= ~MARK_OPENED;
    assert_int_equal(bpf_map_update_elem(rig.programs.map.flows, client, &flow, BPF_EXIST), 0);
    connection_send(&connection, CLIENT, FLAG_RST, 0);
    assert_ended_once(&connection, FLOW_CLIENT_RESET);
    assert_true(rig.last_report.flow.marks & MARK_OPENED);
}

static void a_reset_after_the_clients_fin_is_withheld(void **)
{
    struct connection connection = connection_open(0, FLIP_SEQUENCE);
    struct segment output = segment_from(&connection, BACKEND, FLAG_ACK);

    connection_send(&connection, CLIENT, FIN_ACK, 20);
    assert_int_equal(send_askew(&connection, CLIENT, FLAG_RST, 5000, 0), TC_ACT_SHOT);
    assert_runs(&connection);
    for (int repeats = 0; repeats < 2; repeats++)
        assert_int_equal(send_askew(&connection, CLIENT, FLAG_RST, 0, 0), TC_ACT_SHOT);
    assert_ended_once(&connection, FLOW_CLIENT_RESET);

    /* The daemon hears the backend's data, even when a new connection has the client's port. */
    output.payload = 300;
    for (unsigned heard = 1; heard <= 2; heard++) {
        assert_int_equal(segment_run(output), TC_ACT_SHOT);
        assert_int_equal(rig.reports[REPORT_ANSWER], heard);
        assert_int_equal(rig.last_report.answer.size, 300);
        assert_int_equal(send_askew(&connection, CLIENT, FLAG_SYN, 5000, 0), TC_ACT_UNSPEC);
    }
}

static void a_reset_is_passed_on_if_the_clients_stream_has_a_gap(void **)
{
    struct connection connection = connection_open(0, 0);

    send_askew(&connection, CLIENT, FIN_ACK, 300, 0);
    connection_send(&connection, CLIENT, FLAG_RST, 0);
    assert_ended_once(&connection, FLOW_CLIENT_RESET);
}

static void only_the_backends_half_close_is_reported(void **)
{
    struct connection first = connection_open(0, 0);
    struct connection second = connection_open(1, 0);

    connection_send(&first, CLIENT, FIN_ACK, 0);
    connection_send(&first, BACKEND, FLAG_ACK, 0);
    connection_send(&second, BACKEND, FIN_ACK, 0);
    assert_int_equal(rig.reports[REPORT_HALF_CLOSED], 0);
    connection_send(&second, CLIENT, FLAG_ACK, 0);
    connection_send(&second, CLIENT, FLAG_ACK, 10);
    assert_int_equal(rig.reports[REPORT_HALF_CLOSED], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_BOTH_FAMILIES(only_the_right_numbers_complete_a_handshake),
        IN_BOTH_FAMILIES(ends_when_both_fins_are_acknowledged),
        IN_BOTH_FAMILIES(keeps_the_timestamp_of_the_clients_fin),
        IN_BOTH_FAMILIES(a_fin_may_overtake_its_data),
        IN_BOTH_FAMILIES(a_false_fin_is_forgotten_when_data_runs_over_it),
        IN_BOTH_FAMILIES(a_false_fin_does_not_replace_the_true_one),
        IN_BOTH_FAMILIES(a_false_acknowledgement_does_not_make_a_reset_exact),
        IN_BOTH_FAMILIES(only_an_exact_reset_ends_a_flow),
        IN_BOTH_FAMILIES(a_reset_that_overtakes_the_opening_mark_still_has_it),
        IN_BOTH_FAMILIES(a_reset_after_the_clients_fin_is_withheld),
        IN_BOTH_FAMILIES(a_reset_is_passed_on_if_the_clients_stream_has_a_gap),
        IN_BOTH_FAMILIES(only_the_backends_half_close_is_reported),
        IN_BOTH_FAMILIES(the_backend_is_not_heard_on_the_clients_device),
        IN_BOTH_FAMILIES(max_per_client_is_judged_at_the_handshakes_end),
        IN_BOTH_FAMILIES(a_reused_entry_is_out_of_its_predecessors_reach),
    };

    return cmocka_run_group_tests(tests, rig_load, rig_unload);
}
