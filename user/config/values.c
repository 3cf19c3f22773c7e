#include "config/values.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"
#include "config/addresses.h"
#include "config/text.h"

#define DIGITS "0123456789"
#define DURATION_MAX (DURATION_DAYS_MAX * 24U * 3600 * 1000 - 1)
#define FRACTION_DIGITS_MAX 9

static const struct {
    const char *name;
    uint32_t milliseconds;
} units[] = {{"ms", 1}, {"s", 1000}, {"m", 60 * 1000}, {"h", 3600 * 1000}};

static uint32_t read_digits(const char **cursor)
{
    uint64_t number = 0;

    for (; isdigit((unsigned char)**cursor); ++*cursor) {
        number = number * 10 + (unsigned)(**cursor - '0');
        number = MIN(number, UINT32_MAX);
    }
    return (uint32_t)number;
}

bool parse_decimal(const char *word, uint32_t *number)
{
    const char *end = word;

    *number = read_digits(&end);
    return end != word && !*end;
}

static bool parse_unlimited(const char *word, const struct bounds *bounds, void *field)
{
    if (!bounds->unlimited || strcasecmp(word, "unlimited") != 0)
        return false;
    *(uint32_t *)field = UNLIMITED;
    return true;
}

json_t *describe_number(const void *field)
{
    uint32_t number = *(const uint32_t *)field;

    return number == UNLIMITED ? json_string("unlimited") : json_integer(number);
}

static char *parse_count(const char *word, const struct bounds *bounds, void *field)
{
    uint32_t most = bounds->most ?: COUNT_MAX;
    uint32_t count;

    if (parse_unlimited(word, bounds, field))
        return NULL;
    if (!parse_decimal(word, &count) || count < bounds->least || count > most)
        return must_format("%s is not a whole number from %u to %u%s", quote(word).text,
                           bounds->least, most, bounds->unlimited ? ", or unlimited" : "");
    *(uint32_t *)field = count;
    return NULL;
}

static char *count_text(const void *field)
{
    uint32_t count = *(const uint32_t *)field;

    return count == UNLIMITED ? must_format("unlimited") : must_format("%u", count);
}

static uint64_t unit_milliseconds(const char *unit)
{
    for (size_t i = 0; i < ARRAY_SIZE(units); i++)
        if (strcasecmp(unit, units[i].name) == 0)
            return units[i].milliseconds;
    return 0;
}

/* Returns NULL, or what is wrong with the word. Integers only, so that 0.1s is exactly 100. */
static const char *read_duration(const char *word, uint64_t *milliseconds)
{
    const char *cursor = word;
    uint64_t whole = read_digits(&cursor);
    uint64_t fraction = 0;
    uint64_t scale = 1;

    if (cursor[0] == '.' && isdigit((unsigned char)cursor[1])) {
        size_t digits = strspn(++cursor, DIGITS);

        if (digits > FRACTION_DIGITS_MAX)
            return "has too many decimals";
        while (digits--)
            scale *= 10;
        fraction = read_digits(&cursor);
    }
    uint64_t unit = unit_milliseconds(cursor);

    if (cursor == word || (*cursor && !unit))
        return "is not a duration: a number and then ms, s, m or h, as in 30s";
    if (!unit && (whole || fraction))
        return "needs a unit: ms, s, m or h";
    if (fraction * unit % scale)
        return "is not a whole number of milliseconds";
    *milliseconds = whole * unit + fraction * unit / scale;
    return NULL;
}

static char *parse_duration(const char *word, const struct bounds *bounds, void *field)
{
    uint64_t milliseconds = 0;

    if (parse_unlimited(word, bounds, field))
        return NULL;
    const char *fault = read_duration(word, &milliseconds);

    if (fault)
        return must_format("%s %s", quote(word).text, fault);
    if (milliseconds < bounds->least)
        return must_format("%s is too short; the least is %ums", quote(word).text, bounds->least);
    if (milliseconds > DURATION_MAX)
        return must_format("%s is too long; a duration is under %d days", quote(word).text,
                           DURATION_DAYS_MAX);
    *(uint32_t *)field = (uint32_t)milliseconds;
    return NULL;
}

static char *duration_text(const void *field)
{
    uint32_t milliseconds = *(const uint32_t *)field;
    size_t unit = ARRAY_SIZE(units) - 1;

    if (milliseconds == 0 || milliseconds == UNLIMITED)
        return count_text(field);
    while (unit > 0 && milliseconds % units[unit].milliseconds)
        unit--;
    return must_format("%u%s", milliseconds / units[unit].milliseconds, units[unit].name);
}

static char *parse_auto_duration(const char *word, const struct bounds *bounds, void *field)
{
    if (strcasecmp(word, "auto") != 0)
        return parse_duration(word, bounds, field);
    *(uint32_t *)field = DURATION_AUTO;
    return NULL;
}

static char *auto_duration_text(const void *field)
{
    return *(const uint32_t *)field == DURATION_AUTO ? must_format("auto") : duration_text(field);
}

static json_t *describe_auto_duration(const void *field)
{
    return *(const uint32_t *)field == DURATION_AUTO ? json_string("auto") : describe_number(field);
}

static char *parse_switch(const char *word, const struct bounds *, void *field)
{
    bool yes = strcasecmp(word, "yes") == 0;

    if (!yes && strcasecmp(word, "no") != 0)
        return must_format("%s is neither yes nor no", quote(word).text);
    *(bool *)field = yes;
    return NULL;
}

static char *switch_text(const void *field)
{
    return must_format("%s", *(const bool *)field ? "yes" : "no");
}

static json_t *describe_switch(const void *field)
{
    return json_boolean(*(const bool *)field);
}

/* `choices` names an enumeration's values in their order, with '|' between them. */
static char *parse_choice(const char *choices, const char *word, unsigned *field)
{
    AUTO_FREE char *copy = must_format("%s", choices);
    AUTO_FREE char *listed = NULL;
    FILE *out = must_open_text(&listed);
    bool found = false;
    char *rest = copy;

    for (unsigned index = 0; rest && !found; index++) {
        const char *name = strsep(&rest, "|");

        found = strcasecmp(word, name) == 0;
        if (found)
            *field = index;
        if (index)
            fputs(rest ? ", " : " or ", out);
        fputs(name, out);
    }
    fclose(out);
    return found ? NULL : must_format("%s is not %s", quote(word).text, listed);
}

static char *choice_text(const char *choices, unsigned index)
{
    while (index--)
        choices += strcspn(choices, "|") + 1;
    return must_format("%.*s", (int)strcspn(choices, "|"), choices);
}

#define CHOICE_TYPE(name, choices)                                                                 \
    static char *parse_##name(const char *word, const struct bounds *, void *field)                \
    {                                                                                              \
        return parse_choice(choices, word, field);                                                 \
    }                                                                                              \
    static char *name##_text(const void *field)                                                    \
    {                                                                                              \
        return choice_text(choices, *(const unsigned *)field);                                     \
    }                                                                                              \
    const struct value_type name##_type = {                                                        \
        .placeholder = (choices), .parse = parse_##name, .text = name##_text}

CHOICE_TYPE(lane, "auto|kernel|relay");
CHOICE_TYPE(mode, "auto|sleep|batch|poll");
CHOICE_TYPE(balance, "least-load|round-robin|first|source");
CHOICE_TYPE(on_down, "keep|reset");
CHOICE_TYPE(proxy_version, "no|v1|v2");
CHOICE_TYPE(resolve_family, "auto|ipv4|ipv6|both");

static char *parse_percent(const char *word, const struct bounds *bounds, void *field)
{
    const char *end = word;
    uint32_t percent = read_digits(&end);

    if (end == word || strcmp(end, "%") != 0 || percent > bounds->most)
        return must_format("%s is not a percentage from 0%% to %u%%", quote(word).text,
                           bounds->most);
    *(uint32_t *)field = percent;
    return NULL;
}

static char *percent_text(const void *field)
{
    return must_format("%u%%", *(const uint32_t *)field);
}

static char *parse_port_range(const char *word, const struct bounds *, void *field)
{
    const char *cursor = word;
    uint32_t low = read_digits(&cursor);
    uint32_t high = 0;

    if (*cursor != '-' || !parse_decimal(cursor + 1, &high) || low == 0 || low > high ||
        high > UINT16_MAX)
        return must_format("%s is not a range LOW-HIGH of ports from 1 to 65535, or auto",
                           quote(word).text);
    *(struct port_range *)field = (struct port_range){(uint16_t)low, (uint16_t)high};
    return NULL;
}

static char *port_range_text(const void *field)
{
    const struct port_range *range = field;

    return must_format("%u-%u", range->low, range->high);
}

static char *parse_http_address(const char *word, const struct bounds *, void *field)
{
    struct listen_config listen = {};
    char *fault = parse_listen_address(word, &listen);

    if (listen.both_families)
        listen.endpoint.address = (struct address){};
    if (!fault)
        *(struct endpoint *)field = listen.endpoint;
    return fault;
}

static char *http_address_text(const void *field)
{
    struct listen_config listen = {.endpoint = *(const struct endpoint *)field};

    listen.both_families = address_equal(&listen.endpoint.address, &(struct address){});
    return must_format("%s", config_listen_text(&listen).text);
}

static char *parse_group(const char *word, const struct bounds *, void *field)
{
    AUTO_FREE char *fault = check_characters(word, "_-.@$", CONFIG_NAME_MAX);

    if (fault)
        return must_format("%s is not the name of a group, or none", quote(word).text);
    snprintf(field, CONFIG_NAME_MAX + 1, "%s", word);
    return NULL;
}

static char *group_text(const void *field)
{
    return must_format("%s", (const char *)field);
}

const struct value_type count_type = {
    .placeholder = "N", .parse = parse_count, .text = count_text, .describe = describe_number};
const struct value_type agent_type = {.placeholder = "PORT",
                                      .json_suffix = "_port",
                                      .parse = parse_count,
                                      .text = count_text,
                                      .describe = describe_number};
const struct value_type percent_type = {
    .placeholder = "N%", .parse = parse_percent, .text = percent_text, .describe = describe_number};
const struct value_type duration_type = {.placeholder = "TIME",
                                         .json_suffix = "_ms",
                                         .parse = parse_duration,
                                         .text = duration_text,
                                         .describe = describe_number};
const struct value_type auto_duration_type = {.placeholder = "auto|TIME",
                                              .json_suffix = "_ms",
                                              .parse = parse_auto_duration,
                                              .text = auto_duration_text,
                                              .describe = describe_auto_duration};
const struct value_type switch_type = {.placeholder = "yes|no",
                                       .parse = parse_switch,
                                       .text = switch_text,
                                       .describe = describe_switch};
const struct value_type port_range_type = {
    .placeholder = "LOW-HIGH", .parse = parse_port_range, .text = port_range_text};
const struct value_type http_address_type = {
    .placeholder = "[ADDRESS]:PORT", .parse = parse_http_address, .text = http_address_text};
const struct value_type group_type = {
    .placeholder = "NAME", .parse = parse_group, .text = group_text};
