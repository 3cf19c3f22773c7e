#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "health/dns.h"

#define BYTES(text) text, sizeof(text) - 1
#define ONE_QUESTION "\0\1\0\0\0\0\0\0"
#define NO_QUESTION "\0\0\0\0\0\0\0\0"
#define QUESTION "\3www\7example\0\0\1\0\1"
#define WWW_QUERY "\x12\x34\x01\x00" ONE_QUESTION QUESTION

static void assert_query(const char *name, const char *expected, size_t size)
{
    char query[DNS_QUERY_MAX];

    assert_int_equal(dns_query_write(name, 0x1234, query), size);
    assert_memory_equal(query, expected, size);
}

static void a_query_asks_for_an_address(void **)
{
    assert_query("www.example", BYTES(WWW_QUERY));
    assert_query("www.example.", BYTES(WWW_QUERY));
    assert_query(".", BYTES("\x12\x34\x01\x00" ONE_QUESTION "\0\0\1\0\1"));
}

static int query_size(size_t name_size, size_t label_size)
{
    char name[NS_MAXDNAME] = "";
    char query[DNS_QUERY_MAX];

    for (size_t i = 0; i < name_size; i++)
        name[i] = i % (label_size + 1) == label_size ? '.' : 'a';
    return dns_query_write(name, 0, query);
}

static void names_have_limits(void **)
{
    assert_int_equal(query_size(253, 63), DNS_QUERY_MAX);
    assert_int_equal(query_size(254, 63), -EINVAL);
    assert_int_equal(query_size(64, 64), -EINVAL);
    assert_int_equal(query_size(2, 0), -EINVAL);
}

static void answers(void **)
{
    static const char foreign[] = "the answer is not a DNS response to the query";
    static const char other[] = "the answer is to another question";
    static const struct {
        const char *bytes;
        size_t size;
        const char *fault;
    } cases[] = {
        {BYTES("\x12\x34\x81\x80\0\1\0\1\0\0\0\0" QUESTION
               "\xc0\x0c\0\1\0\1\0\0\0\0\0\4\xc0\0\2\1"),
         NULL},
        {BYTES("\x12\x34\x85\x03" ONE_QUESTION QUESTION), NULL},
        {BYTES("\x12\x34\x83\x80" ONE_QUESTION QUESTION), NULL}, /* truncated */
        {BYTES("\x12\x34\x81\x80" ONE_QUESTION "\3WwW\7EXAMPLE\0\0\1\0\1"), NULL},
        {BYTES("\x12\x34\x81\x81" NO_QUESTION), "DNS status FORMERR"},
        {BYTES("\x12\x34\x81\x82" ONE_QUESTION QUESTION), "DNS status SERVFAIL"},
        {BYTES("\x12\x34\x81\x84" ONE_QUESTION QUESTION), "DNS status NOTIMP"},
        {BYTES("\x12\x34\x81\x05" NO_QUESTION), "DNS status REFUSED"},
        {BYTES("\x12\x34\x81\x8f" ONE_QUESTION QUESTION), "a DNS status that is not for queries"},
        {BYTES(""), foreign},
        {BYTES("\x12\x34\x81\x80\0\1\0\0\0\0\0"), foreign},
        {BYTES(WWW_QUERY), foreign},
        {BYTES("\x12\x35\x81\x80" ONE_QUESTION QUESTION), foreign},
        {BYTES("\x12\x34\xa1\x80" ONE_QUESTION QUESTION), foreign}, /* NOTIFY */
        {BYTES("\x12\x34\x81\x80" NO_QUESTION QUESTION), other},
        {BYTES("\x12\x34\x81\x80" ONE_QUESTION "\3www\7example\0\0\1\0"), other},
        {BYTES("\x12\x34\x81\x80" ONE_QUESTION "\3ftp\7example\0\0\1\0\1"), other},
        {BYTES("\x12\x34\x81\x80" ONE_QUESTION "\3www\7example\0\0\x1c\0\1"), other},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const char *fault = dns_answer_fault(BYTES(WWW_QUERY), cases[i].bytes, cases[i].size);

        if (strcmp(fault ? fault : "none", cases[i].fault ? cases[i].fault : "none") != 0)
            fail_msg("case %zu has the fault: %s", i, fault ? fault : "none");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_query_asks_for_an_address),
        cmocka_unit_test(names_have_limits),
        cmocka_unit_test(answers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
