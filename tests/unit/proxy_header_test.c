/* The expected bytes follow HAProxy's proxy-protocol.txt. */
#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "base/proxy_header.h"

#define V2 "\r\n\r\n\0\r\nQUIT\n"
#define V2_IPV4_BLOCK "\xc0\x00\x02\x01\xc6\x33\x64\x07\xdc\x04\x01\xbb"
#define V2_IPV6(last) "\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0" last
#define LONGEST_IPV6 "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"
#define BYTES(literal) ((struct bytes){literal, sizeof(literal) - 1})

struct bytes {
    const char *start;
    size_t size;
};

static const struct tuple untouched = {{{1, 2, 3, 4}}, {{5, 6, 7, 8}}, 9, 10, IPPROTO_TCP};

static struct tuple tuple_of(const char *remote, const char *local)
{
    struct tuple tuple = {
        .remote_port = htons(56324), .local_port = htons(443), .protocol = IPPROTO_TCP};

    assert_int_equal(inet_pton(AF_INET6, remote, &tuple.remote), 1);
    assert_int_equal(inet_pton(AF_INET6, local, &tuple.local), 1);
    return tuple;
}

/* In pieces, whole, and with data behind it. */
static void assert_reads(struct bytes header, const struct tuple *expected)
{
    char stream[PROXY_HEADER_READ_MAX + sizeof("GET\r\n")];

    memcpy(mempcpy(stream, header.start, header.size), "GET\r\n", sizeof("GET\r\n"));
    for (size_t size = 0; size < header.size + sizeof("GET\r\n"); size++) {
        struct tuple client = untouched;
        bool whole = size >= header.size;

        assert_int_equal(proxy_header_read(stream, size, &client), whole ? header.size : 0);
        assert_memory_equal(&client, whole && expected ? expected : &untouched, sizeof(client));
    }
}

static void assert_both_ways(enum proxy_version version, const struct tuple *client,
                             struct bytes header)
{
    char out[PROXY_HEADER_WRITE_MAX];

    assert_int_equal(proxy_header_write(version, client, out), header.size);
    assert_memory_equal(out, header.start, header.size);
    assert_reads(header, client);
}

static void ipv4(void **)
{
    struct tuple client = tuple_of("::ffff:192.0.2.1", "::ffff:198.51.100.7");

    assert_both_ways(PROXY_V1, &client, BYTES("PROXY TCP4 192.0.2.1 198.51.100.7 56324 443\r\n"));
    assert_both_ways(PROXY_V2, &client, BYTES(V2 "\x21\x11\0\x0c" V2_IPV4_BLOCK));
    assert_reads(BYTES(V2 "\x21\x11\0\x11" V2_IPV4_BLOCK "\x01\0\x02h2"), &client);
}

static void ipv6(void **)
{
    struct tuple client = tuple_of("2001:db8::1", "2001:db8::2");

    assert_both_ways(PROXY_V1, &client, BYTES("PROXY TCP6 2001:db8::1 2001:db8::2 56324 443\r\n"));
    assert_both_ways(PROXY_V2, &client,
                     BYTES(V2 "\x21\x21\0\x24" V2_IPV6("\1") V2_IPV6("\2") "\xdc\x04\x01\xbb"));
    client = tuple_of(LONGEST_IPV6, LONGEST_IPV6);
    client.remote_port = client.local_port = UINT16_MAX;
    assert_both_ways(PROXY_V1, &client,
                     BYTES("PROXY TCP6 " LONGEST_IPV6 " " LONGEST_IPV6 " 65535 65535\r\n"));
}

static void mixed_families_go_as_ipv6(void **)
{
    struct tuple client = tuple_of("::ffff:192.0.2.1", "2001:db8::2");

    assert_both_ways(PROXY_V1, &client,
                     BYTES("PROXY TCP6 ::ffff:192.0.2.1 2001:db8::2 56324 443\r\n"));
}

static void headers_without_a_tcp_client(void **)
{
    char longest[PROXY_HEADER_READ_MAX] = V2 "\x21\x31\x0f\xf0";

    assert_both_ways(PROXY_V1, NULL, BYTES("PROXY UNKNOWN\r\n"));
    assert_both_ways(PROXY_V2, NULL, BYTES(V2 "\x20\0\0\0"));
    assert_reads(BYTES("PROXY UNKNOWN " LONGEST_IPV6 " " LONGEST_IPV6 " 65535 65535\r\n"), NULL);
    assert_reads(BYTES(V2 "\x20\x11\0\x0c" V2_IPV4_BLOCK), NULL);
    assert_reads(BYTES(V2 "\x20\xff\0\0"), NULL);
    assert_reads(BYTES(V2 "\x21\x12\0\x0c" V2_IPV4_BLOCK), NULL);
    assert_reads(BYTES(V2 "\x21\0\0\0"), NULL);
    assert_reads((struct bytes){longest, sizeof(longest)}, NULL);
}

static void malformed_headers_change_nothing(void **)
{
    const struct bytes cases[] = {
        BYTES("G"),
        BYTES("proxy "),
        BYTES("PROXY \n"),
        BYTES("PROXY \r\n"),
        BYTES("PROXY UNKNOWNX\r\n"),
        BYTES("PROXY UNKNOWN " LONGEST_IPV6 " " LONGEST_IPV6 " 65535 655350\r"),
        BYTES("PROXY UDP4 1.2.3.4 5.6.7.8 1 2\r\n"),
        BYTES("PROXY TCP4 1.2.3.4 5.6.7.8 1 2\n"),
        BYTES("PROXY TCP4 1.2.3.4 5.6.7.8 1 2\0\r\n"),
        BYTES("PROXY TCP4 1.2.3.4 5.6.7.8 1 2 \r\n"),
        BYTES("PROXY TCP4 1.2.3.4 5.6.7.8 1\r\n"),
        BYTES("PROXY TCP4 1.2.3.4  5.6.7.8 1 2\r\n"),
        BYTES("PROXY TCP4 1.2.3.04 5.6.7.8 1 2\r\n"),
        BYTES("PROXY TCP4 1.2.3.4 5.6.7.8 01 2\r\n"),
        BYTES("PROXY TCP4 1.2.3.4 5.6.7.8 +1 2\r\n"),
        BYTES("PROXY TCP4 1.2.3.4 5.6.7.8 1 65536\r\n"),
        BYTES("PROXY TCP4 ::1 ::2 1 2\r\n"),
        BYTES("PROXY TCP6 ::1 5.6.7.8 1 2\r\n"),
        BYTES("\r\n\r\n\1"),
        BYTES(V2 "\x11\x11\0\x0c"),
        BYTES(V2 "\x22\x11\0\x0c"),
        BYTES(V2 "\x21\x41\0\x0c"),
        BYTES(V2 "\x21\x13\0\x0c"),
        BYTES(V2 "\x21\x11\0\x0b"),
        BYTES(V2 "\x21\x21\0\x23"),
        BYTES(V2 "\x21\x31\0\xd7"),
        BYTES(V2 "\x21\x11\x0f\xf1"),
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct tuple client = untouched;

        if (proxy_header_read(cases[i].start, cases[i].size, &client) != -1)
            fail_msg("case %zu was not refused", i);
        assert_memory_equal(&client, &untouched, sizeof(client));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ipv4),
        cmocka_unit_test(ipv6),
        cmocka_unit_test(mixed_families_go_as_ipv6),
        cmocka_unit_test(headers_without_a_tcp_client),
        cmocka_unit_test(malformed_headers_change_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
