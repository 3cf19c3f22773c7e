#include "config/lists.h"

#include <string.h>

#include "base/address.h"
#include "base/memory.h"
#include "config/addresses.h"
#include "config/array.h"
#include "config/text.h"

static struct endpoint wildcard_of(const struct endpoint *endpoint)
{
    struct endpoint wildcard = {.port = endpoint->port};

    if (address_is_ipv4(&endpoint->address))
        wildcard.address = address_from_ipv4(INADDR_ANY);
    return wildcard;
}

/* Each protocol has ports of its own. */
static struct seen_key listen_key(enum seen_kind kind, const struct endpoint *endpoint, bool udp)
{
    static const char udp_ports;

    return (struct seen_key){kind, udp ? &udp_ports : NULL, endpoint, sizeof(*endpoint)};
}

static bool holds(const struct draft *draft, const struct block *service,
                  const struct endpoint *endpoint, bool udp)
{
    const struct occurrence *occurrence =
        seen_find(&draft->seen, listen_key(SEEN_LISTEN_ADDRESS, endpoint, udp));

    return occurrence && occurrence->owner == service;
}

bool lists_reaches(const struct draft *draft, const struct block *service,
                   const struct endpoint *endpoint)
{
    struct endpoint wildcard = wildcard_of(endpoint);

    for (int udp = 0; udp < 2; udp++)
        if (holds(draft, service, endpoint, udp) ||
            (address_is_loopback(&endpoint->address) && holds(draft, service, &wildcard, udp)))
            return true;
    return false;
}

/* Returns the listener or guard that is in the way, or NULL. */
static const struct occurrence *note_listen(struct draft *draft, const struct block *service,
                                            const struct endpoint *endpoint, bool udp)
{
    struct occurrence occurrence = {draft->origin, service};
    struct endpoint wildcard = wildcard_of(endpoint);
    const struct occurrence *clash =
        seen_add(&draft->seen, listen_key(SEEN_LISTEN_PORT, &wildcard, udp), occurrence);

    if (!address_is_any(&endpoint->address))
        clash = seen_find(&draft->seen, listen_key(SEEN_LISTEN_ADDRESS, &wildcard, udp));
    return clash
               ?: seen_add(&draft->seen, listen_key(SEEN_LISTEN_ADDRESS, endpoint, udp),
                           occurrence);
}

static char *parse_listen(const char *value, enum setting_kind kind, struct listen_config *listen)
{
    AUTO_FREE char *copy = must_format("%s", value);
    char *rest;
    const char *first = strtok_r(copy, " ", &rest);

    listen->heavy = kind == SETTING_SORT_LISTEN;
    if (!first || !is_protocol(first))
        return parse_listen_address(value, listen);
    listen->udp = strcasecmp(first, "udp") == 0;
    if (listen->udp && kind == SETTING_GUARD)
        return must_format("a guard is for TCP only");
    if (!*rest)
        return must_format("%s needs an address after it, as in %s :53", first, first);
    return parse_listen_address(rest, listen);
}

static char *add_listen(struct draft *draft, struct block *block, enum setting_kind kind,
                        const char *value)
{
    struct service_config *service = &block->as.service;
    struct listen_config listen = {};
    char *fault = parse_listen(value, kind, &listen);

    if (fault || !draft_count(draft, &draft->listens, CONFIG_LISTENS_MAX, "listen addresses"))
        return fault;
    const struct occurrence *clash = note_listen(draft, block, &listen.endpoint, listen.udp);

    if (!clash && listen.both_families)
        clash =
            note_listen(draft, block, &(struct endpoint){.port = listen.endpoint.port}, listen.udp);
    if (clash)
        return must_format("%s clashes with the address of %s at %s", quote(value).text,
                           block_title(clash->owner).text, origin_text(&clash->origin).text);
    if (kind == SETTING_GUARD)
        APPEND(service->guards, service->guard_count) = listen;
    else
        APPEND(service->listens, service->listen_count) = listen;
    return NULL;
}

static struct seen_key rule_key(const struct block *service, const struct prefix *prefix,
                                bool allow)
{
    return (struct seen_key){allow ? SEEN_ALLOW : SEEN_DENY, service, prefix, sizeof(*prefix)};
}

static char *add_access_rule(struct draft *draft, struct block *block, bool allow, const char *word)
{
    struct service_config *service = &block->as.service;
    struct access_rule rule = {.allow = allow};
    char *fault = parse_prefix(word, &rule.prefix);

    if (fault)
        return fault;
    const struct occurrence *opposite =
        seen_find(&draft->seen, rule_key(block, &rule.prefix, !allow));

    if (opposite)
        return must_format("%s is both allowed and denied; see %s", quote(word).text,
                           origin_text(&opposite->origin).text);
    /* Block lists overlap, so a repeat is no mistake. */
    if (!seen_add(&draft->seen, rule_key(block, &rule.prefix, allow),
                  (struct occurrence){draft->origin, block}) &&
        draft_count(draft, &draft->access_rules, CONFIG_ACCESS_RULES_MAX,
                    "Allow and Deny prefixes"))
        APPEND(service->access_rules, service->access_rule_count) = rule;
    return NULL;
}

static char *add_source(struct draft *draft, struct block *block, const char *word)
{
    struct backend_config *backend = &block->as.backend;
    struct address source;
    char *fault = parse_source_address(word, &source);

    if (fault)
        return fault;
    if (backend->source_count == CONFIG_SOURCES_MAX)
        return must_format("more than %d Source addresses", CONFIG_SOURCES_MAX);
    if (seen_add(&draft->seen, (struct seen_key){SEEN_SOURCE, block, &source, sizeof(source)},
                 (struct occurrence){draft->origin, block}))
        return must_format("Source %s is given twice", quote(word).text);
    APPEND(backend->sources, backend->source_count) = source;
    return NULL;
}

char *lists_add(struct draft *draft, struct block *block, const struct setting *setting,
                const char *word)
{
    if (setting_is_address(setting))
        return add_listen(draft, block, setting->kind, word);
    if (setting->kind == SETTING_ALLOW || setting->kind == SETTING_DENY)
        return add_access_rule(draft, block, setting->kind == SETTING_ALLOW, word);
    char *fault = add_source(draft, block, word);

    block->incomplete |= fault != NULL;
    return fault;
}
