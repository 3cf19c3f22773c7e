#include "guard/addresses.h"

#include <bpf/bpf.h>
#include <sys/param.h>

#include "base/memory.h"
#include "base/pins.h"

static int compare_endpoints(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct endpoint));
}

static const struct guarded_address *find_exactly(const struct guarded_addresses *addresses,
                                                  const struct endpoint *endpoint)
{
    return addresses->count ? bsearch(endpoint, addresses->at, addresses->count,
                                      sizeof(*addresses->at), compare_endpoints)
                            : NULL;
}

uint32_t guarded_addresses_find(const struct guarded_addresses *addresses,
                                const struct endpoint *local)
{
    __be32 family = address_is_ipv4(&local->address) ? IPV4_MAPPED_WORD : 0;
    struct endpoint wildcard = {.address = {{0, 0, family, 0}}, .port = local->port};
    const struct guarded_address *found = find_exactly(addresses, local);

    found = found ? found : find_exactly(addresses, &wildcard);
    return found ? found->service : NOT_GUARDED;
}

uint32_t guarded_addresses_ask_kernel(const struct guard_programs *programs,
                                      const struct listen_config *address)
{
    uint32_t index;

    return bpf_map_lookup_elem(programs->map.addresses, &address->endpoint, &index) ? NOT_GUARDED
                                                                                    : index;
}

static void add(struct guarded_addresses *addresses, struct endpoint endpoint, uint32_t service)
{
    addresses->at[addresses->count++] = (struct guarded_address){endpoint, service};
    addresses->ports.low = MIN(addresses->ports.low, ntohs(endpoint.port));
    addresses->ports.high = MAX(addresses->ports.high, ntohs(endpoint.port));
}

static void collect(struct guarded_addresses *addresses, const struct conductor *conductor)
{
    const struct config *config = conductor->config;
    size_t most = 1;

    for (size_t i = 0; i < config->service_count; i++)
        most += 2 * config->services[i].guard_count;
    *addresses = (struct guarded_addresses){
        .at = must_resize(addresses->at, most, sizeof(*addresses->at)), .ports.low = UINT16_MAX};
    for (size_t i = 0; i < config->service_count; i++) {
        for (size_t j = 0; j < config->services[i].guard_count; j++) {
            const struct listen_config *guard = &config->services[i].guards[j];
            uint32_t service = conductor->services[i]->index;

            add(addresses, guard->endpoint, service);
            if (guard->both_families)
                add(addresses, (struct endpoint){.port = guard->endpoint.port}, service);
        }
    }
    qsort(addresses->at, addresses->count, sizeof(*addresses->at), compare_endpoints);
}

static void set_wildcard(const struct guard_programs *programs, const struct endpoint *endpoint,
                         uint16_t value)
{
    if (address_is_any(&endpoint->address))
        WRITE_ONCE(
            programs->host->wildcards[ntohs(endpoint->port)][address_is_ipv4(&endpoint->address)],
            value);
}

struct pruning {
    const struct guarded_addresses *wanted;
    const struct guard_programs *programs;
};

static void prune(void *context, const void *endpoint, const void *)
{
    const struct pruning *pruning = context;

    if (find_exactly(pruning->wanted, endpoint))
        return;
    set_wildcard(pruning->programs, endpoint, 0);
    bpf_map_delete_elem(pruning->programs->map.addresses, endpoint);
}

int guarded_addresses_publish(struct guarded_addresses *addresses,
                              const struct guard_programs *programs,
                              const struct conductor *conductor)
{
    AUTO_FREE uint8_t *ports = must_calloc(PORT_COUNT, 1);
    int error = 0;

    collect(addresses, conductor);
    for (size_t i = 0; !error && i < addresses->count; i++) {
        const struct guarded_address *each = &addresses->at[i];
        uint16_t port = ntohs(each->endpoint.port);

        ports[port] |=
            address_is_any(&each->endpoint.address) ? GUARD_PORT_WILDCARD : GUARD_PORT_ADDRESS;
        programs->host->ports[port] |= ports[port];
        error =
            bpf_map_update_elem(programs->map.addresses, &each->endpoint, &each->service, BPF_ANY);
        if (!error)
            set_wildcard(programs, &each->endpoint, each->service + 1);
    }
    if (error)
        return error;
    error = map_walk(programs->map.addresses, prune, &(struct pruning){addresses, programs});
    memcpy(programs->host->ports, ports, PORT_COUNT);
    return error;
}
