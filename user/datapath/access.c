#include "datapath/access.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/hash.h"
#include "base/memory.h"

#define SET_NUMBERS (UINT16_MAX + 1)

struct set_numbers {
    uint8_t bits[SET_NUMBERS / NBBY];
};

static uint64_t access_digest(const struct service_config *config)
{
    uint64_t digest = hash_bytes(config->proxies, config->proxy_count * sizeof(struct prefix));

    for (size_t i = 0; i < config->access_rule_count; i++)
        digest = hash_mix(digest + config->access_rules[i].allow) ^
                 hash_bytes(&config->access_rules[i].prefix, sizeof(struct prefix));
    return config->access_rule_count ? digest | 1 : 0;
}

static bool allows_unlisted(const struct service_config *config)
{
    for (size_t i = 0; i < config->access_rule_count; i++)
        if (config->access_rules[i].allow)
            return false;
    return true;
}

static int add_rule(const struct programs *programs, uint32_t set, struct prefix prefix,
                    enum access_verdict verdict)
{
    struct access_key key = access_key_for(set, &prefix.address, prefix.length);

    return bpf_map_update_elem(programs->map.access_rules, &key, &verdict, BPF_ANY);
}

static int fill_set(const struct programs *programs, uint32_t set,
                    const struct service_config *config)
{
    const struct access_rule *rules = config->access_rules;
    enum access_verdict unlisted = allows_unlisted(config) ? ACCESS_ALLOW : ACCESS_DENY;
    int error = add_rule(programs, set, prefix_make((struct address){{}}, 0), unlisted);

    error = error ?: add_rule(programs, set, prefix_make(address_from_ipv4(0), 0), unlisted);
    for (size_t i = 0; !error && i < config->proxy_count; i++)
        error = add_rule(programs, set, config->proxies[i], ACCESS_AS_PROXY);
    for (size_t i = 0; !error && i < config->access_rule_count; i++)
        error =
            add_rule(programs, set, rules[i].prefix, rules[i].allow ? ACCESS_ALLOW : ACCESS_DENY);
    return error;
}

/* A set's first rule is for the whole of IPv6. */
static bool has_rules(const struct programs *programs, uint32_t set)
{
    struct access_key key = access_key_for(set, &(struct address){{}}, 0);
    enum access_verdict verdict;

    return bpf_map_lookup_elem(programs->map.access_rules, &key, &verdict) == 0;
}

static int provide(struct access_plan *plan, const struct service_config *config,
                   uint32_t *last_number, struct access_set *set)
{
    *set = (struct access_set){.digest = access_digest(config)};
    for (size_t i = 0; set->digest && !set->number && i < plan->known_count; i++)
        if (plan->known[i].digest == set->digest)
            set->number = plan->known[i].number;
    if (!set->digest || set->number)
        return 0;
    while (++*last_number < SET_NUMBERS && has_rules(plan->programs, *last_number))
        continue;
    if (*last_number >= SET_NUMBERS)
        return -ENOSPC;

    int error = fill_set(plan->programs, *last_number, config);

    plan->known[plan->known_count++] = (struct access_set){error ? 0 : set->digest, *last_number};
    set->number = error ? 0 : *last_number;
    return error;
}

int access_plan_open(struct access_plan *plan, struct programs *programs,
                     const struct service_config *services, size_t count)
{
    uint32_t last_number = 0;
    int first_error = 0;

    *plan = (struct access_plan){.programs = programs};
    if (programs->unavailable)
        return 0;
    plan->known = must_calloc(programs->services_used + count, sizeof(*plan->known));
    plan->wanted = must_calloc(count, sizeof(*plan->wanted));
    for (uint32_t index = 0; index < programs->services_used; index++) {
        const struct service_state *state = &programs->services[index];
        struct access_set set = {READ_ONCE(state->access_digest), READ_ONCE(state->access_set)};

        if (set.number)
            plan->known[plan->known_count++] = set;
    }
    for (size_t i = 0; i < count; i++) {
        int error = provide(plan, &services[i], &last_number, &plan->wanted[i]);

        first_error = first_error ?: error;
    }
    return first_error;
}

void access_plan_apply(const struct access_plan *plan, size_t position, struct service_state *state)
{
    const struct access_set *set = plan->wanted ? &plan->wanted[position] : NULL;

    if (!set || (set->digest && !set->number))
        return;
    /* A crash in between must not leave a digest beside another set. */
    WRITE_ONCE(state->access_digest, 0);
    WRITE_ONCE(state->access_set, set->number);
    WRITE_ONCE(state->access_digest, set->digest);
}

static struct set_numbers numbers_in_use(const struct programs *programs)
{
    struct set_numbers used = {};

    for (uint32_t index = 0; index < programs->services_used; index++) {
        uint32_t number = READ_ONCE(programs->services[index].access_set) % SET_NUMBERS;

        setbit(used.bits, number);
    }
    return used;
}

void access_sets_sweep(const struct programs *programs)
{
    struct set_numbers used = numbers_in_use(programs);
    int fd = programs->map.access_rules;
    struct access_key next;

    for (bool more = bpf_map_get_next_key(fd, NULL, &next) == 0; more;) {
        struct access_key key = next;

        more = bpf_map_get_next_key(fd, &key, &next) == 0;
        if (isclr(used.bits, key.set))
            bpf_map_delete_elem(fd, &key);
    }
}

static bool has_unused_set(const struct access_plan *plan)
{
    struct set_numbers used = numbers_in_use(plan->programs);

    for (size_t i = 0; i < plan->known_count; i++)
        if (isclr(used.bits, plan->known[i].number % SET_NUMBERS))
            return true;
    return false;
}

void access_plan_close(struct access_plan *plan)
{
    if (plan->known_count && has_unused_set(plan))
        access_sets_sweep(plan->programs);
    free(plan->known);
    free(plan->wanted);
    *plan = (struct access_plan){};
}

static bool denies_by_list(const struct service_config *config, const struct address *client)
{
    bool allow = allows_unlisted(config);
    int64_t longest = -1;

    for (size_t i = 0; i < config->access_rule_count; i++) {
        const struct access_rule *rule = &config->access_rules[i];

        if (rule->prefix.length > longest && prefix_contains(&rule->prefix, client)) {
            longest = rule->prefix.length;
            allow = rule->allow;
        }
    }
    return !allow;
}

bool access_denies(const struct programs *programs, uint32_t service,
                   const struct service_config *config, const struct address *client,
                   bool passed_gate)
{
    struct access_key key = access_key_for(READ_ONCE(programs->services[service].access_set),
                                           client, sizeof(*client) * NBBY);
    enum access_verdict verdict = programs->unavailable ? ACCESS_AS_PROXY : ACCESS_ALLOW;

    if (key.set && !passed_gate)
        bpf_map_lookup_elem(programs->map.access_rules, &key, &verdict);
    return verdict == ACCESS_AS_PROXY ? denies_by_list(config, client) : verdict == ACCESS_DENY;
}
