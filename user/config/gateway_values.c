/* The conductor's types that have several parts. */
#include <string.h>

#include "base/memory.h"
#include "config/addresses.h"
#include "config/intern.h"
#include "config/text.h"
#include "config/values.h"

#define POOL_FORM "tcp|udp MIN MAX STEP"
#define THRESHOLDS_FORM "BATCH POLL"
#define FLEET_FORM "NAME URL..."

static const struct bounds positive = {.least = 1};

/* Cuts `text` up in place. Returns false unless it has exactly `count` words. */
static bool split_exactly(char *text, const char **words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        words[i] = next_word(&text);
    return words[count - 1] && !next_word(&text);
}

static char *parse_pool(const char *value, bool udp, struct pool_size *field)
{
    AUTO_FREE char *copy = must_format("%s", value);
    const char *words[4];
    struct pool_size size = {};

    if (!split_exactly(copy, words, ARRAY_SIZE(words)) || !is_protocol(words[0]))
        return must_format("%s is not " POOL_FORM, quote(value).text);
    char *fault =
        count_type.parse(words[1], &(struct bounds){0, CONFIG_POOL_MAX, false}, &size.least);

    if (!fault)
        fault = count_type.parse(words[2], &(struct bounds){1, CONFIG_POOL_MAX, !udp}, &size.most);
    if (!fault)
        fault = count_type.parse(words[3], &(struct bounds){1, CONFIG_POOL_MAX, false}, &size.step);
    if (!fault && size.least > size.most)
        fault = must_format("MIN %u is above MAX %u", size.least, size.most);
    if (!fault)
        *field = size;
    return fault;
}

static char *parse_tcp_pool(const char *value, const struct bounds *, void *field)
{
    return parse_pool(value, false, field);
}

static char *parse_udp_pool(const char *value, const struct bounds *, void *field)
{
    return parse_pool(value, true, field);
}

static char *pool_text(const char *protocol, const struct pool_size *size)
{
    AUTO_FREE char *most = count_type.text(&size->most);

    return must_format("%s %u %s %u", protocol, size->least, most, size->step);
}

static char *tcp_pool_text(const void *field)
{
    return pool_text("tcp", field);
}

static char *udp_pool_text(const void *field)
{
    return pool_text("udp", field);
}

static size_t pool_words(const char *)
{
    return 4;
}

static char *parse_thresholds(const char *value, const struct bounds *, void *field)
{
    AUTO_FREE char *copy = must_format("%s", value);
    const char *words[2];
    struct span rates = {};

    if (!split_exactly(copy, words, ARRAY_SIZE(words)))
        return must_format("%s is not " THRESHOLDS_FORM ", in events a second", quote(value).text);
    char *fault = count_type.parse(words[0], &positive, &rates.least);

    if (!fault)
        fault = count_type.parse(words[1], &positive, &rates.most);
    if (!fault && rates.least > rates.most)
        fault = must_format("BATCH %u is above POLL %u", rates.least, rates.most);
    if (!fault)
        *(struct span *)field = rates;
    return fault;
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

static size_t thresholds_words(const char *)
{
    return 2;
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
    AUTO_FREE char *copy = must_format("%s", value);
    char *rest = copy;
    const char *name = next_word(&rest);
    const char *url = next_word(&rest);
    struct fleet_config fleet = *(struct fleet_config *)field;

    if (!url || strstr(name, "://"))
        return must_format("write " FLEET_FORM ", as in shop http://10.0.0.5:2379");
    char *fault = check_characters(name, "-._", CONFIG_NAME_MAX);

    for (fleet.url_count = 0; url && !fault; url = next_word(&rest))
        fault = add_url(&fleet, url);
    if (fault)
        return fault;
    fleet.name = intern(name);
    *(struct fleet_config *)field = fleet;
    return NULL;
}

static char *fleet_text(const void *field)
{
    const struct fleet_config *fleet = field;
    AUTO_FREE char *urls = join_words(fleet->urls, fleet->url_count);

    return must_format("%s %s", fleet->name, urls);
}

static size_t fleet_words(const char *)
{
    return SIZE_MAX;
}

const struct value_type tcp_pool_type = {
    .placeholder = POOL_FORM, .parse = parse_tcp_pool, .text = tcp_pool_text, .words = pool_words};
const struct value_type udp_pool_type = {
    .placeholder = POOL_FORM, .parse = parse_udp_pool, .text = udp_pool_text, .words = pool_words};
const struct value_type thresholds_type = {.placeholder = THRESHOLDS_FORM,
                                           .parse = parse_thresholds,
                                           .text = thresholds_text,
                                           .describe = describe_thresholds,
                                           .words = thresholds_words};
const struct value_type fleet_type = {
    .placeholder = FLEET_FORM, .parse = parse_fleet, .text = fleet_text, .words = fleet_words};
