#include "config/addresses.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>
#include <sys/un.h>

#include "base/address.h"
#include "base/memory.h"
#include "config/intern.h"
#include "config/text.h"
#include "config/values.h"

#define ADDRESS_BITS 128
#define HOST_NAME_LENGTH_MAX 253
#define LABEL_LENGTH_MAX 63
#define UNIX_MARK "unix:"

static char *complain(const char *word, const char *fault)
{
    return fault ? must_format("%s %s", quote(word).text, fault) : NULL;
}

/* The static functions return NULL, or what is wrong with the word. */
static const char *read_address(const char *start, size_t length, struct address *address)
{
    AUTO_FREE char *text = must_format("%.*s", (int)length, start);
    int family = strchr(text, ':') ? AF_INET6 : AF_INET;
    struct in6_addr bytes;

    if (inet_pton(family, text, &bytes) == 1) {
        *address = address_from_bytes(family, &bytes);
        return NULL;
    }
    if (strchr(text, '%'))
        return "has a zone; link-local addresses are not supported";
    if (family == AF_INET && isalpha((unsigned char)text[0]))
        return "has a host name where an IP address is needed";
    return "does not hold a valid IP address";
}

static const char *read_port(const char *text, struct endpoint *endpoint)
{
    uint32_t port;

    if (!parse_decimal(text, &port) || port == 0 || port > UINT16_MAX)
        return "needs a port from 1 to 65535 after the colon";
    endpoint->port = htons((uint16_t)port);
    return NULL;
}

static const char *read_endpoint(const char *word, struct endpoint *endpoint)
{
    bool bracketed = word[0] == '[';
    const char *host = word + bracketed;
    size_t length = strcspn(host, bracketed ? "]" : ":");
    const char *colon = host + length + (host[length] == ']');

    if (strstr(word, "://"))
        return "is a URL; write ADDRESS:PORT";
    if (!bracketed && *colon && strchr(colon + 1, ':'))
        return "needs brackets around an IPv6 address, as in [2001:db8::1]:80";
    return read_address(host, length, &endpoint->address)
               ?: (*colon == ':' ? read_port(colon + 1, endpoint)
                                 : "has no port; write ADDRESS:PORT");
}

static const char *check_routable(const struct address *address)
{
    uint32_t ipv4 = ntohl(address->word[3]);

    if (address_is_ipv4(address) ? IN_MULTICAST(ipv4) || ipv4 == INADDR_BROADCAST
                                 : ntohl(address->word[0]) >> 24 == 0xff)
        return "is a multicast or broadcast address";
    if (address_is_link_local(address))
        return "is a link-local address, which is not supported";
    return NULL;
}

static const char *check_one_host(const struct address *address)
{
    if (address_is_any(address))
        return "is a wildcard; the address of one host is needed";
    return check_routable(address);
}

static bool is_bare_port(const char *word)
{
    return word[0] == ':' && !strchr(word + 1, ':');
}

bool is_protocol(const char *word)
{
    return strcasecmp(word, "tcp") == 0 || strcasecmp(word, "udp") == 0;
}

char *parse_listen_address(const char *word, struct listen_config *listen)
{
    uint32_t number;

    listen->endpoint = (struct endpoint){.address = address_from_ipv4(INADDR_ANY)};
    listen->both_families = is_bare_port(word);
    if (listen->both_families)
        return complain(word, read_port(word + 1, &listen->endpoint));
    if (word[0] == '*' || parse_decimal(word, &number))
        return complain(word, "is not an address; for every address write :PORT");
    const char *fault = read_endpoint(word, &listen->endpoint);

    return complain(word, fault ?: check_routable(&listen->endpoint.address));
}

struct address_text config_listen_text(const struct listen_config *listen)
{
    const char *protocol = listen->udp ? "udp " : "";
    struct address_text out;

    if (listen->both_families)
        snprintf(out.text, sizeof(out.text), "%s:%u", protocol, ntohs(listen->endpoint.port));
    else
        snprintf(out.text, sizeof(out.text), "%s%.*s", protocol,
                 (int)(sizeof(out.text) - sizeof("udp ")), endpoint_text(&listen->endpoint).text);
    return out;
}

struct address_text config_prefix_text(const struct prefix *prefix)
{
    struct address_text out = address_text(&prefix->address);
    size_t used = strlen(out.text);

    snprintf(out.text + used, sizeof(out.text) - used, "/%u",
             prefix->length - (address_is_ipv4(&prefix->address) ? IPV4_MAPPED_BITS : 0));
    return out;
}

struct place_text config_backend_text(const struct backend_config *backend)
{
    struct place_text out = {""};

    if (backend->socket_path)
        snprintf(out.text, sizeof(out.text), UNIX_MARK "%s", backend->socket_path);
    else if (backend->host)
        snprintf(out.text, sizeof(out.text), "%s:%u", backend->host, ntohs(backend->endpoint.port));
    else if (backend->endpoint.port)
        snprintf(out.text, sizeof(out.text), "%s", endpoint_text(&backend->endpoint).text);
    return out;
}

static char *parse_socket_path(const char *path, struct backend_config *backend)
{
    char *fault = path[0] == '/' ? check_characters(path, PATH_MARKS,
                                                    sizeof((struct sockaddr_un){}.sun_path) - 1)
                                 : complain(path, "is not an absolute path; write unix:/PATH");

    if (!fault)
        backend->socket_path = intern(path);
    return fault;
}

/* What has only digits and dots before its port is a mistaken IPv4 address, and no name. */
static bool names_a_host(const char *word)
{
    const char *colon = strchrnul(word, ':');

    return word[0] != '[' && word + strspn(word, "0123456789.") < colon && !strstr(word, "://") &&
           !(*colon && strchr(colon + 1, ':'));
}

static bool has_valid_labels(const char *host)
{
    while (*host) {
        size_t length = strcspn(host, ".");

        if (length == 0 || length > LABEL_LENGTH_MAX || host[0] == '-' || host[length - 1] == '-')
            return false;
        host += length + (host[length] == '.');
    }
    return true;
}

char *check_domain_name(const char *name)
{
    bool rooted = name[0] && name[strlen(name) - 1] == '.';
    char *fault = check_characters(name, "-._", HOST_NAME_LENGTH_MAX + rooted);

    if (fault || strcmp(name, ".") == 0 || has_valid_labels(name))
        return fault;
    return complain(name, "is not a valid domain name");
}

static char *parse_host(const char *word, struct backend_config *backend)
{
    const char *colon = strchrnul(word, ':');
    AUTO_FREE char *host = must_format("%.*s", (int)(colon - word), word);
    char *fault = check_characters(host, "-._", HOST_NAME_LENGTH_MAX);

    if (fault)
        return fault;
    if (!has_valid_labels(host))
        return complain(word, "does not hold a valid host name");
    fault = complain(word, *colon ? read_port(colon + 1, &backend->endpoint)
                                  : "has no port; write HOST:PORT");
    for (char *c = host; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    if (!fault)
        backend->host = intern(host);
    return fault;
}

char *parse_backend_address(const char *word, struct backend_config *backend)
{
    struct endpoint parsed = {};

    if (word[0] == '/')
        return parse_socket_path(word, backend);
    if (strncasecmp(word, UNIX_MARK, strlen(UNIX_MARK)) == 0)
        return parse_socket_path(word + strlen(UNIX_MARK), backend);
    if (names_a_host(word))
        return parse_host(word, backend);
    if (is_bare_port(word))
        return complain(word, "has no IP address; for this host write 127.0.0.1:PORT");
    const char *fault = read_endpoint(word, &parsed) ?: check_one_host(&parsed.address);

    if (!fault)
        backend->endpoint = parsed;
    return complain(word, fault);
}

char *parse_source_address(const char *word, struct address *address)
{
    return complain(word, read_address(word, strlen(word), address) ?: check_one_host(address));
}

static struct address network_of(const struct prefix *prefix)
{
    struct address network = prefix->address;

    for (unsigned bit = prefix->length; bit < ADDRESS_BITS; bit++)
        network.word[bit / 32] &= ~htonl(0x80000000U >> bit % 32);
    return network;
}

char *parse_prefix(const char *word, struct prefix *prefix)
{
    const char *slash = strchrnul(word, '/');
    const char *fault = read_address(word, (size_t)(slash - word), &prefix->address);
    uint32_t most = strchr(word, ':') ? ADDRESS_BITS : ADDRESS_BITS - IPV4_MAPPED_BITS;
    uint32_t length = most;

    if (fault)
        return complain(word, fault);
    if (*slash && (!parse_decimal(slash + 1, &length) || length > most))
        return must_format("%s needs a length from 0 to %u after the slash", quote(word).text,
                           most);
    prefix->length = ADDRESS_BITS - most + length;
    struct address network = network_of(prefix);

    if (address_equal(&network, &prefix->address))
        return NULL;
    if (address_is_ipv4(&network))
        length = prefix->length - IPV4_MAPPED_BITS;
    return must_format("%s has host bits set; the network is %s/%u", quote(word).text,
                       address_text(&network).text, length);
}

char *parse_client(const char *word, struct prefix *prefix, __be16 *port)
{
    const char *colon = strchr(word, ':');
    struct endpoint endpoint = {};

    *port = 0;
    if (word[0] != '[' && (!colon || strchr(colon + 1, ':')))
        return parse_prefix(word, prefix);
    const char *fault = read_endpoint(word, &endpoint);

    *prefix = (struct prefix){endpoint.address, ADDRESS_BITS};
    *port = endpoint.port;
    return complain(word, fault);
}
