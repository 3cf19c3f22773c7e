/* The lists of prefixes that can be replaced live. Their field is the service_config's pointer. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/addresses.h"
#include "config/array.h"
#include "config/seen.h"
#include "config/text.h"
#include "config/values.h"

#define OWNER(field, member) CONTAINER_OF(field, struct service_config, member)

static bool same_prefix(const struct prefix *a, const struct prefix *b)
{
    return a->length == b->length && address_equal(&a->address, &b->address);
}

static bool is_none(const char *value)
{
    return strcasecmp(value, "none") == 0;
}

/* Returns false if the number is one more than a service may have. */
static bool assign_level(struct service_config *service, struct priority_rule *rule)
{
    uint32_t levels = 0;

    for (size_t i = 0; i < service->priority_count; i++) {
        const struct priority_rule *other = &service->priorities[i];

        if (other->number == rule->number) {
            rule->level = other->level;
            return true;
        }
        if (other->number < rule->number && other->level >= rule->level)
            rule->level = other->level + 1;
        if (other->level >= levels)
            levels = other->level + 1;
    }
    if (levels == CONFIG_PRIORITIES_MAX)
        return false;
    for (size_t i = 0; i < service->priority_count; i++)
        service->priorities[i].level += service->priorities[i].number > rule->number;
    return true;
}

static char *add_priority(struct service_config *service, uint32_t number, const char *word)
{
    struct priority_rule rule = {.number = number};
    char *fault = parse_prefix(word, &rule.prefix);

    if (fault)
        return fault;
    for (size_t i = 0; i < service->priority_count; i++) {
        const struct priority_rule *earlier = &service->priorities[i];

        if (same_prefix(&earlier->prefix, &rule.prefix))
            return earlier->number == number
                       ? NULL
                       : must_format("%s has both %u and %u", quote(word).text, earlier->number,
                                     number);
    }
    if (service->priority_count == CONFIG_PREFIXES_MAX)
        return must_format("more than %d prefixes", CONFIG_PREFIXES_MAX);
    if (!assign_level(service, &rule))
        return must_format("more than %d different numbers", CONFIG_PRIORITIES_MAX);
    APPEND(service->priorities, service->priority_count) = rule;
    return NULL;
}

static bool is_number(const char *word)
{
    return !strpbrk(word, ".:/");
}

static char *extend_priorities(const char *value, void *field)
{
    AUTO_FREE struct words *words = split_words(value);
    char *fault =
        words->count && is_number(words->at[0]) ? NULL : must_format("write N PREFIX..., or none");
    uint32_t number = 0;

    for (const char **word = words->at; *word && !fault; word++) {
        fault = is_number(*word) ? count_type.parse(*word, &(struct bounds){}, &number)
                                 : add_priority(OWNER(field, priorities), number, *word);
        if (!fault && is_number(*word) && (!word[1] || is_number(word[1])))
            fault = must_format("%u needs a prefix after it: N PREFIX...", number);
    }
    return fault;
}

static char *parse_priorities(const char *value, const struct bounds *, void *field)
{
    struct service_config *service = OWNER(field, priorities);
    struct service_config fresh = {};
    char *fault = is_none(value) ? NULL : extend_priorities(value, (void *)&fresh.priorities);

    free(fault ? fresh.priorities : service->priorities);
    if (!fault) {
        service->priorities = fresh.priorities;
        service->priority_count = fresh.priority_count;
    }
    return fault;
}

static char *priorities_text(const void *field)
{
    const struct service_config *service = OWNER(field, priorities);
    char *text;
    FILE *out = must_open_text(&text);

    fputs(service->priority_count ? "" : "none", out);
    for (size_t i = 0; i < service->priority_count; i++) {
        const struct priority_rule *rule = &service->priorities[i];

        if (i == 0 || rule[-1].number != rule->number)
            fprintf(out, "%s%u", i ? " " : "", rule->number);
        fprintf(out, " %s", config_prefix_text(&rule->prefix).text);
    }
    fclose(out);
    return text;
}

static json_t *describe_priorities(const void *field)
{
    const struct service_config *service = OWNER(field, priorities);
    json_t *array = json_array();

    for (size_t i = 0; i < service->priority_count; i++)
        json_array_append_new(
            array, json_pack("{s:i,s:s}", "number", (int)service->priorities[i].number, "prefix",
                             config_prefix_text(&service->priorities[i].prefix).text));
    return array;
}

static char *add_proxy(struct service_config *service, const char *word)
{
    struct prefix prefix;
    char *fault = parse_prefix(word, &prefix);

    if (fault)
        return fault;
    for (size_t i = 0; i < service->proxy_count; i++)
        if (same_prefix(&service->proxies[i], &prefix))
            return NULL;
    if (service->proxy_count == CONFIG_PREFIXES_MAX)
        return must_format("more than %d prefixes", CONFIG_PREFIXES_MAX);
    APPEND(service->proxies, service->proxy_count) = prefix;
    return NULL;
}

static char *extend_proxies(const char *value, void *field)
{
    AUTO_FREE struct words *words = split_words(value);
    char *fault = words->count ? NULL : must_format("write PREFIX..., or none");

    for (size_t i = 0; i < words->count && !fault; i++)
        fault = add_proxy(OWNER(field, proxies), words->at[i]);
    return fault;
}

static char *parse_proxies(const char *value, const struct bounds *, void *field)
{
    struct service_config *service = OWNER(field, proxies);
    struct service_config fresh = {};
    char *fault = is_none(value) ? NULL : extend_proxies(value, (void *)&fresh.proxies);

    free(fault ? fresh.proxies : service->proxies);
    if (!fault) {
        service->proxies = fresh.proxies;
        service->proxy_count = fresh.proxy_count;
    }
    return fault;
}

static char *proxies_text(const void *field)
{
    const struct service_config *service = OWNER(field, proxies);
    char *text;
    FILE *out = must_open_text(&text);

    fputs(service->proxy_count ? "" : "none", out);
    for (size_t i = 0; i < service->proxy_count; i++)
        fprintf(out, "%s%s", i ? " " : "", config_prefix_text(&service->proxies[i]).text);
    fclose(out);
    return text;
}

static json_t *describe_proxies(const void *field)
{
    const struct service_config *service = OWNER(field, proxies);
    json_t *array = json_array();

    for (size_t i = 0; i < service->proxy_count; i++)
        json_array_append_new(array, json_string(config_prefix_text(&service->proxies[i]).text));
    return array;
}

static struct seen_key rule_key(const struct access_rule *rule)
{
    return (struct seen_key){SEEN_ALLOW, NULL, &rule->prefix, sizeof(rule->prefix)};
}

static char *add_rules(struct service_config *fresh, struct seen *added, bool allow,
                       const char *value)
{
    AUTO_FREE struct words *words = split_words(value);
    char *fault = words->count ? NULL : must_format("write PREFIX..., or none");

    for (size_t i = 0; i < words->count && !fault; i++) {
        struct access_rule rule = {.allow = allow};

        fault = parse_prefix(words->at[i], &rule.prefix);
        if (!fault && !seen_add(added, rule_key(&rule), (struct occurrence){}))
            APPEND(fresh->access_rules, fresh->access_rule_count) = rule;
    }
    return fault;
}

/* The rules of the other kind stay. */
static char *replace_rules(struct service_config *service, bool allow, const char *value)
{
    struct service_config fresh = {};
    struct seen added = {};
    char *fault = is_none(value) ? NULL : add_rules(&fresh, &added, allow, value);

    for (size_t i = 0; i < service->access_rule_count && !fault; i++) {
        const struct access_rule *rule = &service->access_rules[i];

        if (rule->allow == allow)
            continue;
        if (seen_find(&added, rule_key(rule)))
            fault = must_format("%s would be both allowed and denied",
                                config_prefix_text(&rule->prefix).text);
        APPEND(fresh.access_rules, fresh.access_rule_count) = *rule;
    }
    seen_free(&added);
    free(fault ? fresh.access_rules : service->access_rules);
    if (!fault) {
        service->access_rules = fresh.access_rules;
        service->access_rule_count = fresh.access_rule_count;
    }
    return fault;
}

static char *rules_text(const struct service_config *service, bool allow)
{
    char *text;
    FILE *out = must_open_text(&text);
    size_t count = 0;

    for (size_t i = 0; i < service->access_rule_count; i++)
        if (service->access_rules[i].allow == allow)
            fprintf(out, "%s%s", count++ ? " " : "",
                    config_prefix_text(&service->access_rules[i].prefix).text);
    fputs(count ? "" : "none", out);
    fclose(out);
    return text;
}

#define RULES_TYPE(name, allow)                                                                    \
    static char *parse_##name(const char *value, const struct bounds *, void *field)               \
    {                                                                                              \
        return replace_rules(OWNER(field, access_rules), allow, value);                            \
    }                                                                                              \
    static char *name##_text(const void *field)                                                    \
    {                                                                                              \
        return rules_text(OWNER(field, access_rules), allow);                                      \
    }                                                                                              \
    const struct value_type name##_type = {                                                        \
        .placeholder = "PREFIX", .parse = parse_##name, .text = name##_text}

RULES_TYPE(allow, true);
RULES_TYPE(deny, false);

const struct value_type priority_type = {.placeholder = "N PREFIX...",
                                         .parse = parse_priorities,
                                         .extend = extend_priorities,
                                         .text = priorities_text,
                                         .describe = describe_priorities,
                                         .words = SIZE_MAX,
                                         .stands_alone = is_none};
const struct value_type accept_proxy_type = {.placeholder = "PREFIX...",
                                             .parse = parse_proxies,
                                             .extend = extend_proxies,
                                             .text = proxies_text,
                                             .describe = describe_proxies,
                                             .words = SIZE_MAX,
                                             .stands_alone = is_none};
