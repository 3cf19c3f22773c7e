/* Reads the input as a PROXY header, an agent's reply, an HTTP status line and a DNS answer. */
#include <assert.h>
#include <string.h>

#include "base/proxy_header.h"
#include "health/dns.h"
#include "health/replies.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_round_trip(enum proxy_version version, const struct tuple *client)
{
    char header[PROXY_HEADER_WRITE_MAX];
    struct tuple again = {};
    size_t size = proxy_header_write(version, client, header);
    int used = proxy_header_read(header, size, &again);

    assert(used == (int)size && memcmp(&again, client, sizeof(again)) == 0);
}

static void check_proxy_header(const char *bytes, size_t size)
{
    struct tuple client = {};
    struct tuple other = {};
    int used = proxy_header_read(bytes, size, &client);

    if (used <= 0) {
        assert(used < 0 || size < PROXY_HEADER_READ_MAX);
        assert(memcmp(&client, &other, sizeof(client)) == 0);
        return;
    }
    assert((size_t)used <= size);

    int cut_short = proxy_header_read(bytes, (size_t)used - 1, &other);
    int alone = proxy_header_read(bytes, (size_t)used, &other);

    assert(cut_short == 0 && alone == used && memcmp(&client, &other, sizeof(client)) == 0);
    check_round_trip(PROXY_V1, &client);
    check_round_trip(PROXY_V2, &client);
}

static void check_dns_answer(const char *bytes, size_t size)
{
    char query[DNS_QUERY_MAX];
    int query_size = dns_query_write("www.example", 0x1234, query);

    if (!dns_answer_fault(query, (size_t)query_size, bytes, size))
        assert(size >= (size_t)query_size && memcmp(bytes, query, NS_INT16SZ) == 0);
}

/* However the bytes are split, the reply is the same. */
static void check_reply(bool http, const char *bytes, size_t size)
{
    struct reply whole = {};
    struct reply pieces = {};
    bool complete = reply_add(&whole, http, bytes, size);
    bool pieces_complete = false;

    for (size_t i = 0; i < size && !pieces_complete; i++)
        pieces_complete = reply_add(&pieces, http, bytes + i, 1);
    assert(complete == pieces_complete && whole.size == pieces.size && whole.size <= REPLY_MAX);
    assert(memcmp(whole.line, pieces.line, whole.size) == 0 && !(complete && whole.in_interim));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;
    struct agent_advice advice = {.percent = 100};
    int status = http_reply_status(bytes, size);

    assert(status >= -1 && status <= 999);
    agent_reply_apply(bytes, size, &advice);
    assert(advice.percent <= 1000 && advice.mode <= AGENT_MAINT);
    check_reply(false, bytes, size);
    check_reply(true, bytes, size);
    check_proxy_header(bytes, size);
    check_dns_answer(bytes, size);
    return 0;
}
