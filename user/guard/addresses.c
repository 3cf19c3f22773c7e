/* Which guard an address belongs to, here and in the kernel. */
#include <bpf/bpf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/pins.h"
#include "config/array.h"
#include "guard/state.h"

static int compare_endpoints(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct endpoint));
}

static const struct guarded_address *find_exactly(const struct guards *guards,
                                                  const struct endpoint *endpoint)
{
    return guards->address_count ? bsearch(endpoint, guards->addresses, guards->address_count,
                                           sizeof(*guards->addresses), compare_endpoints)
                                 : NULL;
}

uint32_t addresses_match(const struct guards *guards, const struct endpoint *local)
{
    __be32 family = address_is_ipv4(&local->address) ? IPV4_MAPPED_WORD : 0;
    struct endpoint wildcard = {.address = {{0, 0, family, 0}}, .port = local->port};
    const struct guarded_address *found =
        find_exactly(guards, local) ?: find_exactly(guards, &wildcard);

    return found ? found->service : NOT_GUARDED;
}

uint32_t guards_find(const struct guards *guards, const struct listen_config *address)
{
    uint32_t index;

    if (!guards_are_loaded(guards) ||
        bpf_map_lookup_elem(guards->programs.map.addresses, &address->endpoint, &index))
        return NOT_GUARDED;
    return index;
}

static void add(struct guards *guards, struct endpoint endpoint, uint32_t service)
{
    APPEND(guards->addresses, guards->address_count) = (struct guarded_address){endpoint, service};
    guards->ports.low = MIN(guards->ports.low, ntohs(endpoint.port));
    guards->ports.high = MAX(guards->ports.high, ntohs(endpoint.port));
}

static void collect(struct guards *guards, const struct config *config, const uint32_t *indexes)
{
    guards->address_count = 0;
    guards->ports = (struct port_range){.low = UINT16_MAX};
    for (size_t i = 0; i < config->service_count; i++) {
        for (size_t j = 0; j < config->services[i].guard_count; j++) {
            const struct listen_config *guard = &config->services[i].guards[j];

            add(guards, guard->endpoint, indexes[i]);
            if (guard->both_families)
                add(guards, (struct endpoint){.port = guard->endpoint.port}, indexes[i]);
        }
    }
    if (guards->address_count)
        qsort(guards->addresses, guards->address_count, sizeof(*guards->addresses),
              compare_endpoints);
}

static void set_wildcard(struct guard_host *host, const struct endpoint *endpoint, uint16_t value)
{
    if (address_is_any(&endpoint->address))
        WRITE_ONCE(host->wildcards[ntohs(endpoint->port)][address_is_ipv4(&endpoint->address)],
                   value);
}

static void delete_if_unwanted(void *context, const void *endpoint, const void *)
{
    const struct guards *guards = context;

    if (find_exactly(guards, endpoint))
        return;
    set_wildcard(guards->programs.host, endpoint, 0);
    bpf_map_delete_elem(guards->programs.map.addresses, endpoint);
}

int addresses_publish(struct guards *guards, const struct config *config, const uint32_t *indexes)
{
    const struct guard_programs *programs = &guards->programs;
    AUTO_FREE uint8_t *ports = must_calloc(PORT_COUNT, 1);
    int error;

    collect(guards, config, indexes);
    for (size_t i = 0; i < guards->address_count; i++) {
        const struct guarded_address *each = &guards->addresses[i];
        uint16_t port = ntohs(each->endpoint.port);

        ports[port] |=
            address_is_any(&each->endpoint.address) ? GUARD_PORT_WILDCARD : GUARD_PORT_ADDRESS;
        programs->host->ports[port] |= ports[port];
        error =
            bpf_map_update_elem(programs->map.addresses, &each->endpoint, &each->service, BPF_ANY);
        if (error)
            return error;
        set_wildcard(programs->host, &each->endpoint, each->service + 1);
    }
    error = map_walk(programs->map.addresses, delete_if_unwanted, guards);
    memcpy(programs->host->ports, ports, PORT_COUNT);
    return error;
}
