/* The types whose value has several parts, or is free text. */
#include <limits.h>
#include <string.h>

#include "base/memory.h"
#include "config/addresses.h"
#include "config/config.h"
#include "config/intern.h"
#include "config/text.h"
#include "config/values.h"

#define HTTP_STATUS_LEAST 100
#define HTTP_STATUS_MOST 599
#define POOL_FORM "tcp|udp MIN MAX STEP"
#define THRESHOLDS_FORM "BATCH POLL"
#define FLEET_FORM "NAME URL..."

#define MULTIMAX_OWNER(field) CONTAINER_OF(field, struct backend_config, multimax)

/* Two positive numbers in rising order. The names are for the message. */
static char *parse_span(const char *const words[2], const char *low, const char *high,
                        struct span *field)
{
    static const struct bounds positive = {.least = 1};
    struct span span = {};
    char *fault = count_type.parse(words[0], &positive, &span.least)
                      ?: count_type.parse(words[1], &positive, &span.most);

    if (!fault && span.least > span.most)
        fault = must_format("%s %u is above %s %u", low, span.least, high, span.most);
    if (!fault)
        *field = span;
    return fault;
}

static bool is_fixed_limit(const char *first)
{
    return strcasecmp(first, "auto") != 0;
}

static char *parse_multimax(const char *value, const struct bounds *bounds, void *field)
{
    AUTO_FREE struct words *words = split_words(value);
    bool tuned = words->count && !is_fixed_limit(words->at[0]);
    struct span range = {};

    if (tuned && words->count != 3)
        return must_format("auto takes two numbers: auto MIN MAX");
    char *fault = tuned ? parse_span(words->at + 1, "MIN", "MAX", &range)
                        : count_type.parse(value, bounds, &range.most);

    if (!fault) {
        MULTIMAX_OWNER(field)->multimax = range.most;
        MULTIMAX_OWNER(field)->multimax_least = range.least;
    }
    return fault;
}

static char *multimax_text(const void *field)
{
    uint32_t least = MULTIMAX_OWNER(field)->multimax_least;

    return least ? must_format("auto %u %u", least, *(const uint32_t *)field)
                 : count_type.text(field);
}

static char *parse_text(const char *word, const struct bounds *bounds, void *field)
{
    char *fault = check_characters(word, bounds->marks, bounds->most ?: CONFIG_TEXT_MAX);

    if (!fault)
        *(const char **)field = intern(word);
    return fault;
}

static char *plain_text(const void *field)
{
    return must_format("%s", *(const char *const *)field);
}

/* systemd writes a dash in a cgroup's name as \x2d. */
static char *parse_path(const char *word, const struct bounds *, void *field)
{
    if (word[0] != '/')
        return must_format("%s is not an absolute path", quote(word).text);
    return parse_text(word, &(struct bounds){.most = PATH_MAX - 1, .marks = PATH_MARKS "\\"},
                      field);
}

static bool takes_no_path(const char *kind)
{
    return strcasecmp(kind, "http") != 0 && strcasecmp(kind, "dns") != 0;
}

static char *parse_check(const char *value, const struct bounds *, void *field)
{
    AUTO_FREE struct words *words = split_words(value);
    struct check_method *method = field;

    if (strcasecmp(value, "tcp") == 0) {
        method->kind = CHECK_TCP;
        method->path = NULL;
        return NULL;
    }
    if (!words->count || words->count > 2 || takes_no_path(words->at[0]))
        return must_format("%s is not none, tcp, http PATH or dns NAME", quote(value).text);
    bool dns = strcasecmp(words->at[0], "dns") == 0;
    const char *path = words->at[1];

    if (dns && !path)
        return must_format("dns needs a name to ask for, as in dns example.com");
    if (!dns && (!path || path[0] != '/'))
        return must_format("http needs a path that starts with /, as in http /health");
    char *fault =
        dns ? check_domain_name(path) : check_characters(path, PATH_MARKS, CONFIG_TEXT_MAX);

    if (!fault) {
        method->kind = dns ? CHECK_DNS : CHECK_HTTP;
        method->path = intern(path);
    }
    return fault;
}

static char *check_text(const void *field)
{
    const struct check_method *method = field;

    if (method->kind == CHECK_TCP)
        return must_format("tcp");
    return must_format("%s %s", method->kind == CHECK_DNS ? "dns" : "http", method->path);
}

static char *parse_check_status(const char *word, const struct bounds *, void *field)
{
    AUTO_FREE char *copy = must_format("%s", word);
    char *high = copy;
    const char *low = strsep(&high, "-");
    struct span codes;

    if (!parse_decimal(low, &codes.least) || !parse_decimal(high ? high : low, &codes.most) ||
        codes.least < HTTP_STATUS_LEAST || codes.least > codes.most ||
        codes.most > HTTP_STATUS_MOST)
        return must_format("%s is not a CODE or a range LOW-HIGH from %d to %d", quote(word).text,
                           HTTP_STATUS_LEAST, HTTP_STATUS_MOST);
    *(struct span *)field = codes;
    return NULL;
}

static char *check_status_text(const void *field)
{
    const struct span *codes = field;

    return codes->least == codes->most ? must_format("%u", codes->least)
                                       : must_format("%u-%u", codes->least, codes->most);
}

static char *parse_idle_timeout(const char *value, const struct bounds *bounds, void *field)
{
    AUTO_FREE struct words *words = split_words(value);
    struct span times = {};

    if (!words->count || words->count > 2)
        return must_format("%s is not MAX, MAX MIN or off", quote(value).text);
    const char *most = words->at[0];
    const char *least = words->at[1] ?: most;
    char *fault = duration_type.parse(most, bounds, &times.most)
                      ?: duration_type.parse(least, bounds, &times.least);

    if (!fault && times.least > times.most)
        fault = must_format("MIN %s is above MAX %s; MAX comes first", least, most);
    if (!fault)
        *(struct span *)field = times;
    return fault;
}

static char *idle_timeout_text(const void *field)
{
    const struct span *times = field;
    AUTO_FREE char *most = duration_type.text(&times->most);
    AUTO_FREE char *least = duration_type.text(&times->least);

    return times->least == times->most ? must_format("%s", most)
                                       : must_format("%s %s", most, least);
}

static json_t *describe_idle_timeout(const void *field)
{
    return json_integer(((const struct span *)field)->most);
}

static bool is_off(const char *first)
{
    return strcasecmp(first, "off") == 0;
}

static char *parse_pool(const char *value, const struct bounds *bounds, void *field)
{
    AUTO_FREE struct words *words = split_words(value);
    struct pool_size size = {};

    if (words->count != 4 || !is_protocol(words->at[0]))
        return must_format("%s is not " POOL_FORM, quote(value).text);
    char *fault = count_type.parse(words->at[1], &(struct bounds){.most = bounds->most}, &size.least)
        ?: count_type.parse(words->at[2], bounds, &size.most)
        ?: count_type.parse(words->at[3], &(struct bounds){.least = 1, .most = bounds->most}, &size.step);

    if (!fault && size.least > size.most)
        fault = must_format("MIN %u is above MAX %u", size.least, size.most);
    if (!fault)
        *(struct pool_size *)field = size;
    return fault;
}

static char *pool_text(const void *field)
{
    const struct pool_size *size = field;
    AUTO_FREE char *most = count_type.text(&size->most);

    return must_format("%u %s %u", size->least, most, size->step);
}

static char *parse_thresholds(const char *value, const struct bounds *, void *field)
{
    AUTO_FREE struct words *words = split_words(value);

    if (words->count != 2)
        return must_format("%s is not " THRESHOLDS_FORM ", in events a second", quote(value).text);
    return parse_span(words->at, "BATCH", "POLL", field);
}

static char *thresholds_text(const void *field)
{
    const struct span *rates = field;

    return must_format("%u %u", rates->least, rates->most);
}

static json_t *describe_thresholds(const void *field)
{
    const struct span *rates = field;

    return json_pack("{s:i,s:i}", "batch", (int)rates->least, "poll", (int)rates->most);
}

static char *add_url(struct fleet_config *fleet, const char *url)
{
    const char *scheme = strncasecmp(url, "https:", strlen("https:")) == 0 ? "https://" : "http://";
    bool known = strncasecmp(url, scheme, strlen(scheme)) == 0;
    const char *rest = known ? url + strlen(scheme) : "";
    size_t length = strcspn(rest, "/");
    AUTO_FREE char *place = must_format("%.*s", (int)length, rest);
    struct backend_config server = {};

    if (!length || (rest[length] && rest[length + 1]))
        return must_format("%s is not http://HOST:PORT or https://HOST:PORT", quote(url).text);
    if (fleet->url_count == CONFIG_FLEET_URLS_MAX)
        return must_format("more than %d URLs", CONFIG_FLEET_URLS_MAX);
    char *fault = parse_backend_address(place, &server);
    AUTO_FREE char *text = must_format("%s%s", scheme, config_backend_text(&server).text);

    if (!fault)
        fleet->urls[fleet->url_count++] = intern(text);
    return fault;
}

static char *parse_fleet(const char *value, const struct bounds *, void *field)
{
    AUTO_FREE struct words *words = split_words(value);
    struct fleet_config fleet = *(struct fleet_config *)field;

    if (words->count < 2 || strstr(words->at[0], "://"))
        return must_format("write " FLEET_FORM ", as in shop http://10.0.0.5:2379");
    char *fault = check_characters(words->at[0], "-._", CONFIG_NAME_MAX);

    fleet.url_count = 0;
    for (size_t i = 1; i < words->count && !fault; i++)
        fault = add_url(&fleet, words->at[i]);
    if (fault)
        return fault;
    fleet.name = intern(words->at[0]);
    *(struct fleet_config *)field = fleet;
    return NULL;
}

static char *fleet_text(const void *field)
{
    const struct fleet_config *fleet = field;
    AUTO_FREE char *urls = join_words(fleet->urls, fleet->url_count);

    return must_format("%s %s", fleet->name, urls);
}

const struct value_type multimax_type = {.placeholder = "N",
                                         .parse = parse_multimax,
                                         .text = multimax_text,
                                         .describe = describe_number,
                                         .words = 3,
                                         .stands_alone = is_fixed_limit};
const struct value_type check_type = {.placeholder = "tcp|http PATH|dns NAME",
                                      .parse = parse_check,
                                      .text = check_text,
                                      .words = 2,
                                      .stands_alone = takes_no_path};
const struct value_type check_status_type = {
    .placeholder = "CODE|LOW-HIGH", .parse = parse_check_status, .text = check_status_text};
const struct value_type idle_timeout_type = {.placeholder = "MAX [MIN]",
                                             .json_suffix = "_ms",
                                             .parse = parse_idle_timeout,
                                             .text = idle_timeout_text,
                                             .describe = describe_idle_timeout,
                                             .words = 2,
                                             .stands_alone = is_off};
const struct value_type text_type = {.parse = parse_text, .text = plain_text};
const struct value_type path_type = {
    .placeholder = "FILE", .parse = parse_path, .text = plain_text};
const struct value_type pool_type = {
    .placeholder = POOL_FORM, .parse = parse_pool, .text = pool_text, .words = 4};
const struct value_type thresholds_type = {.placeholder = THRESHOLDS_FORM,
                                           .parse = parse_thresholds,
                                           .text = thresholds_text,
                                           .describe = describe_thresholds,
                                           .words = 2};
const struct value_type fleet_type = {
    .placeholder = FLEET_FORM, .parse = parse_fleet, .text = fleet_text, .words = SIZE_MAX};
