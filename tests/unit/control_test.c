/* The server runs in this thread: each turn() is one pass of its event loop. */
#include <errno.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "control/connection.h"
#include "control/control.h"
#include "control/metrics.h"
#include "control/pages.h"
#include "control/server.h"
#include "control/socket_file.h"
#include "fake_ops.h"
#include "scratch.h"

#define SERVICE                                                                                    \
    "Service s\nListen :80\nSortListen :81\nMultiMax 4\nDirector a 10.0.0.1:80\n"                  \
    "Director b 10.0.0.2:80 MultiMax 6\nSorter r\nService g\nGuard :82\nMaxConnection 1\n"
#define ENABLE "{\"command\":\"enable\",\"target\":\"s\"}"
#define RELOAD "{\"command\":\"reload\"}"
#define EVENTS "{\"command\":\"events\"}\n"
#define OK "{\"ok\":true}\n"
#define DEADLINE_SECONDS 30

#define control_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

static const struct control_sockets no_sockets = {-1, -1};
static struct event_base *base;
static struct fake fake;
static struct control *control;

static int start(void **state)
{
    if (scratch_enter(state) < 0)
        return -1;
    umask(0);
    scratch_write("f", SERVICE);
    fake_init(&fake, config_load("f", stderr), "f");
    base = event_base_new();
    control = control_open(base, &fake.ops, no_sockets);
    return control ? 0 : -1;
}

static int stop(void **state)
{
    control_close(control, false);
    event_base_free(base);
    config_free(fake.config);
    return scratch_leave(state);
}

static void turn(unsigned count)
{
    while (count--)
        event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
}

static int connected(int fd)
{
    struct sockaddr_un address;

    control_address("socket", &address);
    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    return fd;
}

static void say(int fd, const char *text)
{
    assert_int_equal(send(fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

/* Runs the server until `size` bytes have come, or the end. Returns how many came. */
static size_t receive(int fd, char *buffer, size_t size)
{
    time_t deadline = time(NULL) + DEADLINE_SECONDS;
    size_t received = 0;

    while (received < size) {
        ssize_t count = recv(fd, buffer + received, size - received, 0);

        if (count > 0)
            received += (size_t)count;
        else if (count == 0 || errno != EAGAIN)
            break;
        assert_true(time(NULL) < deadline);
        turn(1);
    }
    return received;
}

static void expect(int fd, const char *text)
{
    AUTO_FREE char *buffer = must_calloc(strlen(text) + 1, 1);

    receive(fd, buffer, strlen(text));
    assert_string_equal(buffer, text);
}

static void expect_end(int fd)
{
    char byte;

    assert_int_equal(receive(fd, &byte, 1), 0);
}

/* The line is valid until the next call. */
static const char *next_line(int fd)
{
    static char line[4 * CONTROL_LINE_MAX];
    size_t length = 0;

    while (length < sizeof(line) - 1 && receive(fd, line + length, 1) && line[length] != '\n')
        length++;
    line[length] = '\0';
    return line;
}

static void assert_answer(const char *request, const char *part)
{
    AUTO_CLOSE int fd = connected(new_socket());

    say(fd, request);
    say(fd, "\n");
    assert_contains(next_line(fd), part);
}

static void passes_requests_to_the_conductor(void **)
{
    static const char *const dialogue[][2] = {
        {"{\"value\":12,\"key\":\"MaxQueue\",\"target\":\"s\",\"command\":\"set\"}", "true}"},
        {"{\"command\":\"add\",\"target\":\"s/q\",\"sorter\":true}", "true}"},
        {"{\"command\":\"add\",\"target\":\"s/c\",\"definition\":\"10.0.0.3:80\"}", "true}"},
        {"{\"command\":\"remove\",\"target\":\"s/b\"}", "true,\"remaining\":0}"},
        {"{\"command\":\"drain\",\"target\":\"s/a\"}", "true,\"remaining\":3}"},
        {"{\"command\":\"drain\",\"target\":\"s\"}", "true,\"remaining\":6}"},
        {"{\"command\":\"config\"}",
         "MaxQueue 12\\n    MultiMax 4\\n    Director a 10.0.0.1:80\\n"
         "    Director c 10.0.0.3:80\\n    Sorter r\\n    Sorter q\\n\\nService g"},
        {"{\"command\":\"status\",\"service\":\"[[[[[[[[[\"}", "no service [[[[[[[[["},
        {"{\"command\":\"status\",\"service\":\"\\u001b\\\"\\u00e9\"}",
         "{\"ok\":false,\"error\":\"no service \\\\x1b\\\"\\\\xc3\\\\xa9\"}"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(dialogue); i++)
        assert_answer(dialogue[i][0], dialogue[i][1]);
}

static void selects_connections(void **)
{
    assert_answer("{\"command\":\"connections\",\"client\":\"10.0.0.0/8\",\"cursor\":4}",
                  "\"state\":\"waiting\",\"age_ms\":0,\"idle_ms\":0}],\"cursor\":5}");
    assert_false(fake.killed);
    assert_int_equal(fake.client.length, IPV4_MAPPED_BITS + 8);
    assert_int_equal(fake.filter.client_port, 0);
    assert_answer("{\"command\":\"kill\",\"client\":\"[fd00::1]:99\",\"id\":7}", "\"id\":7");
    assert_true(fake.killed);
    assert_string_equal(address_text(&fake.client.address).text, "fd00::1");
    assert_int_equal(fake.client.length, 128);
    assert_int_equal(ntohs(fake.filter.client_port), 99);
    assert_int_equal(fake.filter.id, 7);
}

static void status_and_metrics_tell_the_same_figures(void **)
{
    static const char *const figures[][2] = {
        {"\"max_flows\":64", "\npenstock_max_flows 64\n"},
        {"\"current_mode\":\"batch\"", "mode=\"sleep\"} 0\npenstock_mode{mode=\"batch\"} 1\n"},
        {"\"max\":\"unlimited\",\"step\":1024,\"in_use\":1,", "_pool_max{protocol=\"tcp\"} +Inf\n"},
        {"\"in_use\":2,\"capacity\":256}", "_pool_capacity{protocol=\"udp\"} 256\n"},
        {"\"datagrams_dropped\":6,\"relayed\"", "_datagrams_dropped_total{service=\"s\"} 6\n"},
        {"\"guard\":[\":82\"]",
         "_guard{service=\"s\"} 0\npenstock_service_guard{service=\"g\"} 1\n"},
        {"\"peak\":7", "gauge\npenstock_service_peak{service=\"g\"} 7\n#"},
        {"\"denied\":8", "_would_refuse_total{service=\"g\",reason=\"denied\"} 8\n"},
        {"\"limit\":6,\"share\":2", "gauge\npenstock_backend_share{service=\"s\",backend=\"b\""},
        {"\"ebpf\":true", "\npenstock_ebpf 1\n"},
        {"\"max_queue\":\"unlimited\"", "_service_max_queue{service=\"s\"} +Inf\n"},
        {"\"served\":{\"kernel\":0,\"relay\":5}", "_total{service=\"s\",lane=\"relay\"} 5\n"},
        {"\"max_queue\":1099511627776", "reason=\"max_queue\"} 1099511627776\n"},
        {"\"counts\":[1,0,0,0,0,0,0,0,0,0,1,0,",
         "_wait_seconds_bucket{service=\"s\",le=\"2.5\"} 2\n"},
        {"\"sum_ms\":1051", "_wait_seconds_sum{service=\"s\"} 1.051\n"},
        {"\"health\":\"up\"", ",state=\"up\"} 1\n"},
        {"\"health_detail\":\"\"", ",state=\"down\"} 0\n"},
        {"\"running\":3,\"limit\":4}]",
         "_limit{service=\"s\",backend=\"r\",role=\"sorter\",address=\"\"} 4\n"},
        {"[{\"name\":\"r\",\"state\":\"active\",\"multimax\":4,",
         "_running{service=\"s\",backend=\"r\",role=\"sorter\",address=\"\"} 3\n"},
    };
    AUTO_FREE char *metrics = NULL;
    size_t size;
    FILE *out = open_memstream(&metrics, &size);
    struct view view;

    free(fake_view(&fake, NULL, &view));
    metrics_print(&view, out);
    view_free(&view);
    fclose(out);
    for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
        assert_answer("{\"command\":\"status\"}", figures[i][0]);
        assert_contains(metrics, figures[i][1]);
    }
}

static void a_brief_status_leaves_out_the_backends_defaults(void **)
{
    assert_null(config_set(fake.config, "s/a", "Weight", "2", &(struct config_target){}));
    assert_answer("{\"command\":\"status\"}", "\"multimax\":6,\"weight\":1,\"backup\":false");
    assert_answer("{\"command\":\"status\",\"brief\":true}",
                  "\"multimax\":4,\"weight\":2,\"running\"");
    assert_answer("{\"command\":\"status\",\"brief\":true}", "\"multimax\":6,\"running\"");
    assert_answer("{\"command\":\"status\",\"brief\":true}", "\"relayed\":{},");
}

static void written_json_is_what_jansson_would_write(void **)
{
    static const char *const texts[] = {"", "a\"[,:\\", "\x1b\x7f\n", "caf\xc3\xa9", "caf\xe9"};
    struct json_writer writer = {};

    write_open(&writer, NULL, '{');
    write_open(&writer, "texts", '[');
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        write_text(&writer, NULL, texts[i]);
    write_close(&writer, ']');
    write_open(&writer, "none", '[');
    write_close(&writer, ']');
    write_number(&writer, "most", INT64_MAX);
    write_close(&writer, '}');
    AUTO_FREE char *compact = writer.text;
    json_auto_t *tree = json_loads(compact, 0, NULL);
    AUTO_FREE char *expected = json_dumps(tree, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    AUTO_FREE char *indented = json_text_indent(compact);

    assert_string_equal(json_string_value(json_array_get(json_object_get(tree, "texts"), 1)),
                        texts[1]);
    assert_int_equal(json_integer_value(json_object_get(tree, "most")), INT64_MAX);
    assert_string_equal(indented, expected);
}

static void health_fails_for_a_stall_and_for_a_drain(void **)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    assert_int_equal(page_print(&fake.ops, "/healthz", NULL, out).code, 200);
    fake.draining = true;
    assert_int_equal(page_print(&fake.ops, "/healthz", NULL, out).code, 503);
    fake.draining = false;
    fake.stalled = true;
    assert_int_equal(page_print(&fake.ops, "/healthz", NULL, out).code, 503);
    assert_int_equal(page_print(&fake.ops, "/metrics", NULL, out).code, 503);
    fclose(out);
    assert_contains(text, "ok\ndraining\nthe scheduler is stalled\n");
    assert_int_equal(fake.calls, 0);
}

static mode_t socket_mode(void)
{
    struct stat status;

    assert_int_equal(stat("socket", &status), 0);
    return status.st_mode & 0777;
}

static void a_failed_reload_changes_nothing(void **)
{
    AUTO_FREE char *shared = must_format("ControlGroup %s\n" SERVICE, getgrgid(getegid())->gr_name);

    scratch_write("f", "Servce s\n");
    assert_answer(RELOAD, "{\"ok\":false,\"messages\":[\"f:1: error: unknown key");
    scratch_write("f", "ControlGroup no-such-group\n" SERVICE);
    assert_answer(RELOAD, "there is no group named no-such-group");
    assert_string_equal(fake.config->control_group, "");
    scratch_write("f", shared);
    fake.refuses_reload = true;
    assert_answer(RELOAD, "a port is taken");
    assert_int_equal(socket_mode(), 0600);
    fake.refuses_reload = false;
    assert_answer(RELOAD, "{\"ok\":true,\"messages\":[\"reloaded\"]}");
    assert_int_equal(socket_mode(), 0660);
}

static void a_successor_answers_those_who_came_meanwhile(void **)
{
    struct control_sockets inherited = {dup(control_sockets(control).control), -1};

    control_close(control, true);
    AUTO_CLOSE int fd = connected(new_socket());

    say(fd, ENABLE "\n");
    control = control_open(base, &fake.ops, inherited);
    expect(fd, OK);
    assert_answer(ENABLE, "true");
}

static int subscriber(void)
{
    int fd = connected(new_socket());

    say(fd, EVENTS);
    shutdown(fd, SHUT_WR);
    expect(fd, OK);
    return fd;
}

static void publish(uint64_t time)
{
    control_publish(control,
                    &(struct event_record){.unix_ms = time, .topic = "t", .notice.text = "\xff"});
}

static json_int_t next_number(int fd, const char *key)
{
    json_t *event = json_loads(next_line(fd), 0, NULL);
    json_int_t number = json_integer_value(json_object_get(event, key));

    json_decref(event);
    return number;
}

static void a_slow_subscriber_is_told_how_much_it_lost(void **)
{
    const json_int_t total = 50000;
    AUTO_CLOSE int fd = subscriber();
    json_int_t seen = 0;
    const char *line;

    for (json_int_t i = 0; i < total; i++)
        publish((uint64_t)i);
    control_publish_gap(control, 9);
    while (strstr(line = next_line(fd), "\"target\":\"conductor\",\"text\":\"\\\\xff\"}"))
        seen++;
    AUTO_FREE char *gap = must_format("\"lost\":%lld}", total - seen + 9);

    assert_in_range(seen, 1000, total - 1);
    assert_contains(line, gap);
    publish(77);
    assert_int_equal(next_number(fd, "time_ms"), 77);
}

static void subscribers_are_bounded_and_noticed_when_they_leave(void **)
{
    time_t deadline = time(NULL) + DEADLINE_SECONDS;
    int fds[CONTROL_SUBSCRIBERS_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        fds[i] = subscriber();
    assert_true(fake.subscribed);
    assert_answer(EVENTS, "too many subscribers");
    close(fds[0]);
    fds[0] = subscriber();
    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        close(fds[i]);
    while (fake.subscribed && time(NULL) < deadline)
        event_base_loop(base, EVLOOP_ONCE);
    assert_false(fake.subscribed);
}

static void bad_requests_reach_no_handler(void **)
{
    static const char *const requests[][2] = {
        {"status", "invalid JSON at byte"},
        {"{\"command\":\"\xff\"}", "invalid JSON"},
        {ENABLE ENABLE, "invalid JSON"},
        {"{\"command\":\"status\",\"command\":\"set\"}", "duplicate"},
        {"{\"command\":\"status\",\"service\":\"a\\u0000b\"}", "invalid JSON"},
        {"[]", "a request is an object"},
        {"{\"command\":1}", "a request is an object"},
        {"{\"command\":\"statsu\"}", "unknown command 'statsu'; did you mean status?"},
        {"{\"command\":\"status\",\"servce\":\"s\"}", "did you mean service?"},
        {"{\"command\":\"status\",\"service\":1}", "'service' must be a string"},
        {"{\"command\":\"set\",\"target\":\"s\",\"value\":1}", "'key' is missing"},
        {"{\"command\":\"set\",\"target\":\"s\",\"key\":\"K\",\"value\":1.5}", "or an integer"},
        {"{\"command\":\"kill\"}", "kill needs a target"},
        {"{\"command\":\"kill\",\"target\":\"s\",\"id\":0}", "no connection has the id 0"},
        {"{\"command\":\"kill\",\"id\":-1}", "must be a whole number"},
        {"{\"command\":\"kill\",\"client\":\"10.0.0.1/8\"}", "host bits set"},
        {"{\"command\":\"kill\",\"client\":\"10.0.0.1:0\"}", "needs a port"},
        {"{\"command\":\"connections\",\"cursor\":4294967296}", "the cursor"},
        {"{\"command\":\"add\",\"target\":\"s/x\",\"sorter\":1}", "true or false"},
        {"[[[[[[[[]]]]]]]]", "a request is an object"},
        {"[\"\\\"\",[[[[[[[[]]]]]]]]]", "nested more than 8 deep"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
        assert_answer(requests[i][0], "{\"ok\":false,\"error\":");
        assert_answer(requests[i][0], requests[i][1]);
    }
    assert_int_equal(fake.calls, 0);
}

static void the_socket_is_private_and_replaces_only_a_socket(void **)
{
    struct sockaddr_un address;
    AUTO_CLOSE int stale = new_socket();

    control_close(control, false);
    assert_int_equal(access("socket", F_OK), -1);
    control_address("socket", &address);
    assert_int_equal(bind(stale, (struct sockaddr *)&address, sizeof(address)), 0);
    control = control_open(base, &fake.ops, no_sockets);
    assert_non_null(control);
    assert_int_equal(socket_mode(), 0600);
    scratch_write("file", "precious");
    assert_int_equal(socket_file_listen("file"), -EADDRINUSE);
    assert_int_equal(access("file", F_OK), 0);
}

static void reads_lines_however_they_arrive(void **)
{
    AUTO_CLOSE int fd = connected(new_socket());

    say(fd, "\r\n\n{\"command\":");
    turn(10);
    say(fd, "\"enable\",\"target\":\"s\"}\r\n \n" ENABLE "\n" ENABLE);
    shutdown(fd, SHUT_WR);
    expect(fd, OK OK OK);
    expect_end(fd);
}

static void bounds_a_line(void **)
{
    AUTO_CLOSE int fd = connected(new_socket());
    AUTO_FREE char *longest = must_format("%*s\n", CONTROL_LINE_MAX - 1, ENABLE);

    say(fd, longest);
    expect(fd, OK);
    say(fd, " ");
    say(fd, longest);
    expect(fd, "{\"ok\":false,\"error\":\"the request is longer than 4096 bytes\"}\n");
    expect_end(fd);
    assert_int_equal(fake.calls, 1);
}

static void stops_reading_from_a_client_that_does_not_read(void **)
{
    const unsigned requests = 1000;
    AUTO_CLOSE int fd = connected(new_socket());
    AUTO_FREE char *all = NULL;
    size_t size;
    FILE *out = open_memstream(&all, &size);

    for (unsigned i = 0; i < requests; i++)
        fputs("{\"command\":\"status\"}\n", out);
    fclose(out);
    say(fd, all);
    turn(2 * requests);
    assert_in_range(fake.calls, 1, requests / 2);
    assert_answer(ENABLE, "true");
}

static void answers_one_pipelined_request_a_turn(void **)
{
    AUTO_CLOSE int fd = connected(new_socket());

    for (int i = 0; i < 100; i++)
        say(fd, ENABLE "\n");
    turn(10);
    assert_in_range(fake.calls, 1, 10);
    for (int i = 0; i < 100; i++)
        expect(fd, OK);
}

static void survives_a_client_that_leaves_before_its_reply(void **)
{
    int gone = connected(new_socket());
    AUTO_CLOSE int fd = connected(new_socket());

    say(gone, ENABLE "\n");
    close(gone);
    say(fd, ENABLE "\n");
    expect(fd, OK);
    assert_int_equal(fake.calls, 2);
}

static void idle_clients_make_way_at_the_limit(void **)
{
    int fds[CONTROL_CLIENTS_MAX + 1];

    for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
        fds[i] = connected(new_socket());
        say(fds[i], ENABLE "\n");
        expect(fds[i], OK);
    }
    expect_end(fds[0]);
    say(fds[1], ENABLE "\n");
    expect(fds[1], OK);
    for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
        close(fds[i]);
}

static void serves_without_spinning_when_descriptors_run_out(void **)
{
    AUTO_CLOSE int first = connected(new_socket());
    AUTO_CLOSE int second = connected(new_socket());
    int lowest_free = new_socket();
    struct rlimit limit;
    unsigned wakeups = 0;

    close(lowest_free);
    say(first, ENABLE "\n");
    say(second, ENABLE "\n");
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free, limit.rlim_max});
    for (; fake.calls < 2 && wakeups < 1000; wakeups++)
        event_base_loop(base, EVLOOP_ONCE);
    setrlimit(RLIMIT_NOFILE, &limit);
    assert_in_range(wakeups, 1, 100);
    expect(first, OK);
    expect(second, OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        control_test(passes_requests_to_the_conductor),
        control_test(selects_connections),
        control_test(status_and_metrics_tell_the_same_figures),
        control_test(a_brief_status_leaves_out_the_backends_defaults),
        cmocka_unit_test(written_json_is_what_jansson_would_write),
        control_test(health_fails_for_a_stall_and_for_a_drain),
        control_test(a_failed_reload_changes_nothing),
        control_test(a_successor_answers_those_who_came_meanwhile),
        control_test(a_slow_subscriber_is_told_how_much_it_lost),
        control_test(subscribers_are_bounded_and_noticed_when_they_leave),
        control_test(bad_requests_reach_no_handler),
        control_test(the_socket_is_private_and_replaces_only_a_socket),
        control_test(reads_lines_however_they_arrive),
        control_test(bounds_a_line),
        control_test(stops_reading_from_a_client_that_does_not_read),
        control_test(answers_one_pipelined_request_a_turn),
        control_test(survives_a_client_that_leaves_before_its_reply),
        control_test(idle_clients_make_way_at_the_limit),
        control_test(serves_without_spinning_when_descriptors_run_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
