#include "config/validate.h"

#include <stdlib.h>
#include <string.h>

#include "base/address.h"
#include "config/conflicts.h"
#include "config/lists.h"
#include "config/text.h"

/* An error that starts with the block's title. Takes ownership of `conflict`, which may be NULL. */
static void report_conflict(struct draft *draft, const struct origin *origin,
                            const struct block *block, char *conflict)
{
    report_error(&draft->report, origin, fault_about(block_title(block).text, " ", conflict));
}

static bool is_guard(const struct block *service)
{
    return block_given(service, "Guard") != NULL;
}

static void validate_keys(struct draft *draft, const struct block *block)
{
    bool guard = is_guard(block);

    for (const struct setting *row = settings; row < settings + setting_count; row++) {
        const struct block *holder = row->scope == SCOPE_BACKEND ? block->defaults : block;
        const struct origin *origin =
            setting_suits(row, guard) ? NULL : block_given(holder, row->key);

        if (origin)
            report_conflict(draft, origin, block, key_conflict(row, guard));
    }
}

static void validate_service(struct draft *draft, const struct block *block)
{
    const struct service_config *service = &block->as.service;
    const struct origin *sort_listen = block_given(block, "SortListen");

    validate_keys(draft, block);
    if (is_guard(block))
        return;
    report_conflict(draft, block_given(block, "AcceptProxy"), block, service_conflict(service));
    if (!sort_listen && !block_given(block, "Listen"))
        FAIL(draft, &block->origin, "%s has no Listen, SortListen or Guard",
             block_title(block).text);
    if (!service->director_count)
        FAIL(draft, &block->origin, "%s has no Director", block_title(block).text);
    if (sort_listen && !service->sorter_count)
        FAIL(draft, sort_listen, "%s has a SortListen but no Sorter", block_title(block).text);
}

/* Returns the first backend `within` a service, or anywhere for NULL, with the same address. */
static const struct occurrence *note_address(struct draft *draft, const struct block *block,
                                             const struct block *within)
{
    const struct backend_config *backend = &block->as.backend;
    const char *name = backend->host ?: backend->socket_path;
    unsigned char place[sizeof(name) + sizeof(backend->endpoint)];

    memcpy(place, (const void *)&name, sizeof(name));
    memcpy(place + sizeof(name), &backend->endpoint, sizeof(backend->endpoint));
    return seen_add(&draft->seen,
                    (struct seen_key){SEEN_BACKEND_ADDRESS, within, place, sizeof(place)},
                    (struct occurrence){block->origin, block});
}

static void warn_of_shared_address(struct draft *draft, const struct block *block,
                                   const struct block *other)
{
    if (block->as.backend.multimax != UNLIMITED || other->as.backend.multimax != UNLIMITED)
        WARN(draft, &block->origin, "%s is also %s of %s; the limits are separate, so they add up",
             config_backend_text(&block->as.backend).text, block_title(other).text,
             block_title(other->parent).text);
}

static void validate_backend_address(struct draft *draft, const struct block *block)
{
    const struct backend_config *backend = &block->as.backend;
    const struct endpoint *endpoint = &backend->endpoint;
    const struct occurrence *twin = note_address(draft, block, block->parent);
    const struct occurrence *first = note_address(draft, block, NULL);

    if (!backend->host && lists_reaches(draft, block->parent, endpoint))
        FAIL(draft, &block->origin, "%s would loop: its own service listens on %s",
             block_title(block).text, endpoint_text(endpoint).text);
    if (twin)
        WARN(draft, &block->origin, "%s has the same address as %s, so their MultiMax add up",
             block_title(block).text, block_title(twin->owner).text);
    else if (first)
        warn_of_shared_address(draft, block, first->owner);
}

static void validate_sources(struct draft *draft, const struct block *block)
{
    const struct backend_config *backend = &block->as.backend;
    const struct block *defaults = block->parent->defaults;
    const struct origin *own = block_given(block, "Source");

    if (!backend->endpoint.port) {
        if (own)
            FAIL(draft, own, "%s %s, so takes no Source", block_title(block).text,
                 backend->socket_path ? "is a Unix socket" : "has no address");
        return;
    }
    if (!backend->source_count &&
        (own || (!defaults->incomplete && block_given(defaults, "Source"))))
        FAIL(draft, own ?: &block->origin, "%s is IPv%d, but no Source address is",
             block_title(block).text, address_is_ipv4(&backend->endpoint.address) ? 4 : 6);
}

static void validate_backend(struct draft *draft, const struct block *block)
{
    const struct block *service = block->parent;

    if (is_guard(service)) {
        report_conflict(draft, &block->origin, service, key_conflict(block->opener, true));
        return;
    }
    report_conflict(draft, &block->origin, block,
                    backend_conflict(&service->as.service, &block->as.backend,
                                     block->opener->kind == SETTING_SORTER));
    if (config_has_address(&block->as.backend))
        validate_backend_address(draft, block);
    validate_sources(draft, block);
    if (service->as.service.total_multimax == UNLIMITED && !block_given(block, "MultiMax") &&
        !block_given(service->defaults, "MultiMax"))
        WARN(draft, &block->origin, "%s has no MultiMax, so nothing limits it",
             block_title(block).text);
    if (block->opener->kind == SETTING_SORTER && !service->incomplete &&
        !block_given(service, "SortListen"))
        WARN(draft, &block->origin, "%s is never used: its service has no SortListen",
             block_title(block).text);
}

static bool overlap(const struct endpoint *http, const struct listen_config *listen)
{
    const struct address *own = &http->address;
    const struct address *other = &listen->endpoint.address;

    if (listen->udp || http->port != listen->endpoint.port)
        return false;
    if (listen->both_families || address_equal(own, &(struct address){}))
        return true;
    return address_is_ipv4(own) == address_is_ipv4(other) &&
           (address_is_any(own) || address_is_any(other) || address_equal(own, other));
}

static void validate_http(struct draft *draft, const struct block *block,
                          const struct listen_config *listens, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (overlap(&draft->conductor.as.conductor.http, &listens[i]))
            FAIL(draft, block_given(&draft->conductor, "Http"),
                 "Http clashes with the address %s of %s", config_listen_text(&listens[i]).text,
                 block_title(block).text);
}

void validate_draft(struct draft *draft, const struct config *config)
{
    if (!draft->services && !draft->conductor.incomplete)
        FAIL(draft, &draft->conductor.origin, "there is no Service");
    report_error(&draft->report, block_given(&draft->conductor, "MaxConnection"),
                 reserve_conflict(config));
    if (config->fleet.key && !config->fleet.certificate)
        FAIL(draft, block_given(&draft->conductor, "FleetKey"),
             "FleetKey needs a FleetCertificate");
    for (const struct block *block = draft->conductor.next; block; block = block->next) {
        if (!block->opener || block->incomplete)
            continue;
        if (block->opener->kind == SETTING_SERVICE) {
            validate_service(draft, block);
            validate_http(draft, block, block->as.service.listens, block->as.service.listen_count);
            validate_http(draft, block, block->as.service.guards, block->as.service.guard_count);
        } else {
            validate_backend(draft, block);
        }
    }
}
