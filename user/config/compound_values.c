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

#define MULTIMAX_OWNER(field) CONTAINER_OF(field, struct backend_config, multimax)

static char *parse_tuned_range(char *rest, struct span *range)
{
    static const struct bounds positive = {.least = 1};
    const char *least = next_word(&rest);
    const char *most = next_word(&rest);

    if (!most || next_word(&rest))
        return must_format("auto takes two numbers: auto MIN MAX");
    char *fault = count_type.parse(least, &positive, &range->least);

    if (!fault)
        fault = count_type.parse(most, &positive, &range->most);
    if (!fault && range->least > range->most)
        fault = must_format("MIN %u is above MAX %u", range->least, range->most);
    return fault;
}

static char *parse_multimax(const char *value, const struct bounds *bounds, void *field)
{
    AUTO_FREE char *copy = must_format("%s", value);
    char *rest = copy;
    const char *first = next_word(&rest);
    struct span range = {};
    char *fault = first && strcasecmp(first, "auto") == 0
                      ? parse_tuned_range(rest, &range)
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

static size_t multimax_words(const char *first)
{
    return strcasecmp(first, "auto") == 0 ? 3 : 1;
}

static char *parse_text(const char *word, const char *marks, void *field)
{
    char *fault = check_characters(word, marks, CONFIG_TEXT_MAX);

    if (!fault)
        *(const char **)field = intern(word);
    return fault;
}

static char *plain_text(const void *field)
{
    return must_format("%s", *(const char *const *)field);
}

static char *parse_check_host(const char *word, const struct bounds *, void *field)
{
    return parse_text(word, "-._:[]", field);
}

static char *parse_agent_send(const char *word, const struct bounds *, void *field)
{
    return parse_text(word, "-._:/@+", field);
}

static char *parse_member(const char *word, const struct bounds *, void *field)
{
    return parse_text(word, "-._:/@", field);
}

/* systemd writes a dash in a cgroup's name as \x2d. */
static char *parse_path(const char *word, const struct bounds *, void *field)
{
    char *fault = word[0] == '/' ? check_characters(word, PATH_MARKS "\\", PATH_MAX - 1)
                                 : must_format("%s is not an absolute path", quote(word).text);

    if (!fault)
        *(const char **)field = intern(word);
    return fault;
}

static char *parse_dns_check(const char *name, struct check_method *method)
{
    char *fault = name ? check_domain_name(name)
                       : must_format("dns needs a name to ask for, as in dns example.com");

    if (!fault) {
        method->kind = CHECK_DNS;
        method->path = intern(name);
    }
    return fault;
}

static char *parse_check(const char *value, const struct bounds *, void *field)
{
    AUTO_FREE char *copy = must_format("%s", value);
    char *rest = copy;
    const char *kind = next_word(&rest);
    const char *path = next_word(&rest);
    struct check_method *method = field;

    if (strcasecmp(value, "tcp") == 0) {
        method->kind = CHECK_TCP;
        method->path = NULL;
        return NULL;
    }
    bool dns = kind && strcasecmp(kind, "dns") == 0;

    if (!kind || (!dns && strcasecmp(kind, "http") != 0) || next_word(&rest))
        return must_format("%s is not none, tcp, http PATH or dns NAME", quote(value).text);
    if (dns)
        return parse_dns_check(path, method);
    if (!path || path[0] != '/')
        return must_format("http needs a path that starts with /, as in http /health");
    char *fault = parse_text(path, PATH_MARKS, (void *)&method->path);

    if (!fault)
        method->kind = CHECK_HTTP;
    return fault;
}

static char *check_text(const void *field)
{
    const struct check_method *method = field;

    if (method->kind == CHECK_TCP)
        return must_format("tcp");
    return must_format("%s %s", method->kind == CHECK_DNS ? "dns" : "http", method->path);
}

static size_t check_words(const char *first)
{
    return strcasecmp(first, "http") == 0 || strcasecmp(first, "dns") == 0 ? 2 : 1;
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
    AUTO_FREE char *copy = must_format("%s", value);
    char *rest = copy;
    const char *most = next_word(&rest);
    const char *least = next_word(&rest);
    struct span times = {};

    if (!most || next_word(&rest))
        return must_format("%s is not MAX, MAX MIN or off", quote(value).text);
    char *fault = duration_type.parse(most, bounds, &times.most);

    if (!fault)
        fault = duration_type.parse(least ? least : most, bounds, &times.least);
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

static size_t idle_timeout_words(const char *first)
{
    return strcasecmp(first, "off") == 0 ? 1 : 2;
}

const struct value_type multimax_type = {.placeholder = "N",
                                         .parse = parse_multimax,
                                         .text = multimax_text,
                                         .describe = describe_number,
                                         .words = multimax_words};
const struct value_type check_type = {.placeholder = "tcp|http PATH|dns NAME",
                                      .parse = parse_check,
                                      .text = check_text,
                                      .words = check_words};
const struct value_type check_status_type = {
    .placeholder = "CODE|LOW-HIGH", .parse = parse_check_status, .text = check_status_text};
const struct value_type idle_timeout_type = {.placeholder = "MAX [MIN]",
                                             .json_suffix = "_ms",
                                             .parse = parse_idle_timeout,
                                             .text = idle_timeout_text,
                                             .describe = describe_idle_timeout,
                                             .words = idle_timeout_words};
const struct value_type check_host_type = {
    .placeholder = "HOST", .parse = parse_check_host, .text = plain_text};
const struct value_type agent_send_type = {
    .placeholder = "WORD", .parse = parse_agent_send, .text = plain_text};
const struct value_type member_type = {
    .placeholder = "NAME", .parse = parse_member, .text = plain_text};
const struct value_type path_type = {
    .placeholder = "PATH", .parse = parse_path, .text = plain_text};
const struct value_type file_type = {
    .placeholder = "FILE", .parse = parse_path, .text = plain_text};
