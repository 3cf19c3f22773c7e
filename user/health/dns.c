#include "health/dns.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <resolv.h>
#include <string.h>

int dns_query_write(const char *name, uint16_t id, char query[DNS_QUERY_MAX])
{
    const HEADER header = {.id = htons(id), .rd = 1, .qdcount = htons(1)};
    const uint16_t type_and_class[] = {htons(ns_t_a), htons(ns_c_in)};
    int name_size = dn_comp(name, (unsigned char *)query + NS_HFIXEDSZ, NS_MAXCDNAME, NULL, NULL);

    if (name_size < 0)
        return -EINVAL;
    memcpy(query, &header, NS_HFIXEDSZ);
    memcpy(query + NS_HFIXEDSZ + name_size, type_and_class, NS_QFIXEDSZ);
    return NS_HFIXEDSZ + name_size + NS_QFIXEDSZ;
}

static bool repeats_question(const char *query, size_t query_size, const char *answer, size_t size)
{
    if (size < query_size)
        return false;
    for (size_t i = NS_HFIXEDSZ; i < query_size; i++)
        if (tolower((unsigned char)query[i]) != tolower((unsigned char)answer[i]))
            return false;
    return true;
}

static const char *status_fault(unsigned status)
{
    switch (status) {
    case ns_r_noerror:
    case ns_r_nxdomain:
        return NULL;
    case ns_r_formerr:
        return "DNS status FORMERR";
    case ns_r_servfail:
        return "DNS status SERVFAIL";
    case ns_r_notimpl:
        return "DNS status NOTIMP";
    case ns_r_refused:
        return "DNS status REFUSED";
    default:
        return "a DNS status that is not for queries";
    }
}

const char *dns_answer_fault(const char *query, size_t query_size, const char *answer, size_t size)
{
    HEADER header = {};

    if (size >= NS_HFIXEDSZ)
        memcpy(&header, answer, NS_HFIXEDSZ);
    if (!header.qr || header.opcode != ns_o_query || memcmp(query, answer, NS_INT16SZ) != 0)
        return "the answer is not a DNS response to the query";

    /* A server may leave the question out of an error. */
    const char *fault = status_fault(header.rcode);

    if (!fault &&
        (ntohs(header.qdcount) != 1 || !repeats_question(query, query_size, answer, size)))
        return "the answer is to another question";
    return fault;
}
