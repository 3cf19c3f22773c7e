#include "base/proxy_header.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define V1_SIGNATURE "PROXY "
#define V1_UNKNOWN V1_SIGNATURE "UNKNOWN"
#define V1_SIZE_MAX 107
#define V2_SIGNATURE "\r\n\r\n\0\r\nQUIT\n"
#define V2_LOCAL 0x20
#define V2_PROXY 0x21
#define V2_UNIX_PATH_SIZE 108

#define LENGTH(literal) (sizeof(literal) - 1)

enum v2_family {
    V2_NO_FAMILY,
    V2_IPV4,
    V2_IPV6,
    V2_UNIX
};
enum v2_transport {
    V2_NO_TRANSPORT,
    V2_STREAM,
    V2_DATAGRAM
};

/* Two addresses, two ports and any extensions follow. */
struct v2_start {
    char signature[LENGTH(V2_SIGNATURE)];
    uint8_t command;
    uint8_t protocol; /* the family in the high half, the transport in the low */
    uint16_t length;  /* of what follows, big-endian */
};

/* A header has one family. If the two addresses differ in it, IPv4 is sent as ::ffff:a.b.c.d. */
static int family_of(const struct tuple *client)
{
    return address_is_ipv4(&client->remote) && address_is_ipv4(&client->local) ? AF_INET : AF_INET6;
}

static size_t size_in(int family)
{
    return family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

static const void *bytes_in(int family, const struct address *address)
{
    return family == AF_INET ? address_bytes(address) : address;
}

static size_t write_v1(const struct tuple *client, char *out)
{
    if (!client)
        return (size_t)snprintf(out, PROXY_HEADER_WRITE_MAX, V1_UNKNOWN "\r\n");

    int family = family_of(client);
    char remote[INET6_ADDRSTRLEN];
    char local[INET6_ADDRSTRLEN];

    return (size_t)snprintf(
        out, PROXY_HEADER_WRITE_MAX, V1_SIGNATURE "TCP%c %s %s %u %u\r\n",
        family == AF_INET ? '4' : '6',
        inet_ntop(family, bytes_in(family, &client->remote), remote, sizeof(remote)),
        inet_ntop(family, bytes_in(family, &client->local), local, sizeof(local)),
        ntohs(client->remote_port), ntohs(client->local_port));
}

static size_t write_v2(const struct tuple *client, char *out)
{
    struct v2_start start = {.command = V2_LOCAL};
    char *end = out + sizeof(start);

    memcpy(start.signature, V2_SIGNATURE, sizeof(start.signature));
    if (client) {
        int family = family_of(client);

        end = mempcpy(end, bytes_in(family, &client->remote), size_in(family));
        end = mempcpy(end, bytes_in(family, &client->local), size_in(family));
        end = mempcpy(end, &client->remote_port, sizeof(client->remote_port));
        end = mempcpy(end, &client->local_port, sizeof(client->local_port));
        start.command = V2_PROXY;
        start.protocol = (family == AF_INET ? V2_IPV4 : V2_IPV6) << 4 | V2_STREAM;
        start.length = htons((uint16_t)(end - out - sizeof(start)));
    }
    memcpy(out, &start, sizeof(start));
    return (size_t)(end - out);
}

size_t proxy_header_write(enum proxy_version version, const struct tuple *client,
                          char out[PROXY_HEADER_WRITE_MAX])
{
    if (version == PROXY_NONE)
        return 0;
    return version == PROXY_V1 ? write_v1(client, out) : write_v2(client, out);
}

static bool read_v1_address(const char *word, int family, struct address *address)
{
    struct in6_addr bytes;

    if (!word || inet_pton(family, word, &bytes) != 1)
        return false;
    *address = address_from_bytes(family, &bytes);
    return true;
}

static bool read_v1_port(const char *word, __be16 *port)
{
    if (!word || !*word || word[strspn(word, "0123456789")] || (word[0] == '0' && word[1]))
        return false;

    unsigned long number = strtoul(word, NULL, 10);

    *port = htons((uint16_t)number);
    return number <= UINT16_MAX;
}

static bool read_v1_fields(char *rest, struct tuple *client)
{
    const char *protocol = strsep(&rest, " ");
    int family = strcmp(protocol, "TCP4") == 0 ? AF_INET : AF_INET6;

    if (strcmp(protocol, "UNKNOWN") == 0)
        return true;
    return (family == AF_INET || strcmp(protocol, "TCP6") == 0) &&
           read_v1_address(strsep(&rest, " "), family, &client->remote) &&
           read_v1_address(strsep(&rest, " "), family, &client->local) &&
           read_v1_port(strsep(&rest, " "), &client->remote_port) &&
           read_v1_port(strsep(&rest, " "), &client->local_port) && !rest;
}

static int read_v1(const char *bytes, size_t size, struct tuple *client)
{
    const char *end = memchr(bytes, '\n', MIN(size, V1_SIZE_MAX));

    if (!end)
        return size < V1_SIZE_MAX ? 0 : -1;

    size_t length = (size_t)(end - bytes) - 1;
    char line[V1_SIZE_MAX] = "";
    struct tuple named = *client;

    memcpy(line, bytes, length);
    if (bytes[length] != '\r' || strlen(line) != length ||
        !read_v1_fields(line + LENGTH(V1_SIGNATURE), &named))
        return -1;
    *client = named;
    return (int)(length + LENGTH("\r\n"));
}

static void read_v2_addresses(const char *block, int family, struct tuple *client)
{
    const char *ports = block + 2 * size_in(family);

    client->remote = address_from_bytes(family, block);
    client->local = address_from_bytes(family, block + size_in(family));
    memcpy(&client->remote_port, ports, sizeof(__be16));
    memcpy(&client->local_port, ports + sizeof(__be16), sizeof(__be16));
}

static int read_v2(const char *bytes, size_t size, struct tuple *client)
{
    static const size_t block_sizes[] = {[V2_IPV4] = 2 * (sizeof(struct in_addr) + sizeof(__be16)),
                                         [V2_IPV6] = 2 * (sizeof(struct in6_addr) + sizeof(__be16)),
                                         [V2_UNIX] = 2 * (size_t)V2_UNIX_PATH_SIZE};
    struct v2_start start;

    if (size < sizeof(start))
        return 0;
    memcpy(&start, bytes, sizeof(start));

    /* A proxy's own connection has no client, whatever its protocol byte says. */
    unsigned protocol = start.command == V2_LOCAL ? 0 : start.protocol;
    unsigned family = protocol >> 4;
    unsigned transport = protocol & 0xf;
    size_t total = sizeof(start) + ntohs(start.length);

    if ((start.command != V2_LOCAL && start.command != V2_PROXY) || family > V2_UNIX ||
        transport > V2_DATAGRAM || ntohs(start.length) < block_sizes[family] ||
        total > PROXY_HEADER_READ_MAX)
        return -1;
    if (size < total)
        return 0;
    if (transport == V2_STREAM && (family == V2_IPV4 || family == V2_IPV6))
        read_v2_addresses(bytes + sizeof(start), family == V2_IPV4 ? AF_INET : AF_INET6, client);
    return (int)total;
}

int proxy_header_read(const char *bytes, size_t size, struct tuple *client)
{
    if (memcmp(bytes, V1_SIGNATURE, MIN(size, LENGTH(V1_SIGNATURE))) == 0)
        return read_v1(bytes, size, client);
    if (memcmp(bytes, V2_SIGNATURE, MIN(size, LENGTH(V2_SIGNATURE))) == 0)
        return read_v2(bytes, size, client);
    return -1;
}
