#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "health/replies.h"

static void each_line_changes_only_what_it_names(void **)
{
    static const struct {
        const char *line;
        struct agent_advice after;
    } lines[] = {
        {"", {100, 0, AGENT_READY, false}},
        {"75%", {75, 0, AGENT_READY, false}},
        {"maxconn:30\n", {75, 30, AGENT_READY, false}},
        {"drain", {75, 30, AGENT_DRAIN, false}},
        {"down#not up, 5% ready", {75, 30, AGENT_DRAIN, true}},
        {"ready", {75, 30, AGENT_READY, true}},
        {" UP,\t0%  MaxConn:0,maint\r\n", {0, 0, AGENT_MAINT, false}},
        {"fail # up", {0, 0, AGENT_MAINT, true}},
        {"up\rdown", {0, 0, AGENT_MAINT, false}},
        {"hello stopped drain ready 1001%", {1000, 0, AGENT_READY, true}},
        {"7% 99999999999999999999999%", {1000, 0, AGENT_READY, true}},
        {"maxconn:4294967297 50%", {50, UINT32_MAX, AGENT_READY, true}},
        {"% -5% 7.5% 5%% 5 maxconn: maxconn:-1 maxconn:3x upper drai",
         {50, UINT32_MAX, AGENT_READY, true}},
    };
    struct agent_advice advice = {.percent = 100};

    for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
        const struct agent_advice *after = &lines[i].after;

        agent_reply_apply(lines[i].line, strlen(lines[i].line), &advice);
        if (advice.percent != after->percent || advice.maxconn != after->maxconn ||
            advice.mode != after->mode || advice.down != after->down)
            fail_msg("wrong advice after '%s'", lines[i].line);
    }
}

static void status_lines(void **)
{
    static const struct {
        const char *line;
        int status;
    } lines[] = {
        {"HTTP/1.1 200 OK", 200}, {"HTTP/1.0 503", 503},
        {"HTTP/1.1 204\r", 204},  {"", -1},
        {"HTTP/1.1 20", -1},      {"HTTP/1.1 2000", -1},
        {"HTTP/1.1 2x0 OK", -1},  {"HTTP/1.1  200", -1},
        {"http/1.1 200 OK", -1},  {"HTTP/2 200 OK", -1},
        {"SSH-2.0-OpenSSH", -1},
    };

    for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
        if (http_reply_status(lines[i].line, strlen(lines[i].line)) != lines[i].status)
            fail_msg("wrong status for '%s'", lines[i].line);
}

static void replies_end_where_they_should(void **)
{
    static const struct {
        bool http;
        const char *bytes;
        const char *line; /* NULL: it is not complete */
    } replies[] = {
        {false, "drain\r", "drain"},
        {false, "drain\nup\n", "drain"},
        {false, "drain", NULL},
        {true, "HTTP/1.1 200 OK\r\nA: b\r\n", "HTTP/1.1 200 OK"},
        {true, "HTTP/1.1 101 Switching\r\n", "HTTP/1.1 101 Switching"},
        {true, "HTTP/1.1 103 Hints\r\nHTTP/1.1 200 OK\r\n", NULL},
        {true, "HTTP/1.1 100\n\nHTTP/1.1 103\r\nLink: a\r\n\r\nHTTP/1.1 503\r\n", "HTTP/1.1 503"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(replies); i++) {
        struct reply reply = {};
        bool complete =
            reply_add(&reply, replies[i].http, replies[i].bytes, strlen(replies[i].bytes));

        assert_int_equal(complete, replies[i].line != NULL);
        if (replies[i].line) {
            assert_int_equal(reply.size, strlen(replies[i].line));
            assert_memory_equal(reply.line, replies[i].line, reply.size);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_line_changes_only_what_it_names),
        cmocka_unit_test(status_lines),
        cmocka_unit_test(replies_end_where_they_should),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
