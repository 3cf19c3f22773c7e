#include "config/statement.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "config/addresses.h"
#include "config/text.h"

static void fail(struct draft *draft, char *cause)
{
    report_error(&draft->report, &draft->origin, cause);
}

static bool is_key(const char *word)
{
    return setting_find(word, SCOPE_BACKEND) != NULL;
}

/* Tells a key, even a misspelt one, from an address or a host name. */
static bool is_shaped_like_key(const char *word)
{
    return isalpha((unsigned char)word[0]) && !strpbrk(word, ":.");
}

/* Each of its words is applied by itself. */
static bool gathers_words(const struct setting *setting)
{
    return setting->kind != SETTING_VALUE && setting->kind != SETTING_SERVICE &&
           setting->kind != SETTING_INCLUDE;
}

char *statement_check_count(const struct setting *setting, char *const *words, size_t count)
{
    if (count == 0 && setting->type != &switch_type)
        return must_format("%s needs a value: %s %s", setting->key, setting->key,
                           setting_placeholder(setting));
    size_t most = count ? setting_words(setting, words[0]) : 0;

    if (count <= most || gathers_words(setting))
        return NULL;
    return must_format("%s takes %s, but %s follows%s", setting->key,
                       most == 1 ? "one value, without spaces" : "no more words",
                       quote(words[most]).text,
                       is_key(words[most]) ? "; give it its own line" : "");
}

/* How many of the words on a backend's line belong to the key before them. */
static size_t count_value_words(const struct setting *setting, char *const *words, size_t count)
{
    size_t taken = 0;

    if (gathers_words(setting)) {
        while (taken < count && !is_shaped_like_key(words[taken]))
            taken++;
        return taken;
    }
    taken = count && setting->type != &switch_type;
    /* A domain name may be spelled like a key. */
    while (taken < count && taken < setting_words(setting, words[0]) &&
           (!is_key(words[taken]) || strcasecmp(words[0], "dns") == 0))
        taken++;
    return taken;
}

/* A protocol holds for the addresses after it. */
static void apply_addresses(struct draft *draft, struct block *block, const struct setting *setting,
                            char *const *words, size_t count)
{
    const char *protocol = NULL;

    for (size_t i = 0; i < count && !draft->report.stopped; i++) {
        if (is_protocol(words[i]) && i + 1 < count && !is_protocol(words[i + 1]))
            protocol = words[i++];
        AUTO_FREE char *value =
            protocol && !is_protocol(words[i]) ? must_format("%s %s", protocol, words[i]) : NULL;

        draft_apply(draft, block, setting, value ? value : words[i]);
    }
}

static void apply_words(struct draft *draft, struct block *block, const struct setting *setting,
                        char *const *words, size_t count)
{
    char *fault = statement_check_count(setting, words, count);

    if (fault) {
        block->incomplete = true;
        fail(draft, fault);
        return;
    }
    if (setting_is_address(setting)) {
        apply_addresses(draft, block, setting, words, count);
        return;
    }
    if (!gathers_words(setting)) {
        AUTO_FREE char *value = join_words((const char *const *)words, count);

        draft_apply(draft, block, setting, count ? value : "yes");
        return;
    }
    for (size_t i = 0; i < count && !draft->report.stopped; i++)
        draft_apply(draft, block, setting, words[i]);
}

static char *check_backend_key(const struct setting *setting, const char *word)
{
    if (!setting)
        return setting_unknown(word);
    if (setting->scope == SCOPE_BACKEND)
        return NULL;
    return must_format("%s is not a backend's key, so it needs its own line%s", setting->key,
                       setting->type == &count_type ? "; a backend's limit is MultiMax" : "");
}

static void apply_backend_keys(struct draft *draft, struct block *backend, char *const *words,
                               size_t count)
{
    for (size_t at = 0; at < count;) {
        const struct setting *setting = setting_find(words[at], SCOPE_BACKEND);
        char *fault = check_backend_key(setting, words[at]);
        size_t first = ++at;

        if (fault) {
            backend->incomplete = true;
            fail(draft, fault);
            return;
        }
        at += count_value_words(setting, words + at, count - at);
        apply_words(draft, backend, setting, words + first, at - first);
    }
}

static struct block *open_backend(struct draft *draft, struct block *service,
                                  const struct setting *opener, char *const *words, size_t count)
{
    bool sorter = opener->kind == SETTING_SORTER;
    const struct setting *leading_key = count ? setting_find(words[0], SCOPE_BACKEND) : NULL;
    bool named =
        count && !strchr(words[0], ':') && !(leading_key && leading_key->scope == SCOPE_BACKEND);
    bool addressed = count > 1 && !(sorter ? is_shaped_like_key(words[1]) : is_key(words[1]));

    if (!named || (!addressed && !sorter)) {
        fail(draft, must_format("%s needs %s: %s NAME %s", opener->key,
                                named ? "an address" : "a name first", opener->key,
                                sorter ? "[ADDRESS:PORT]" : "ADDRESS:PORT"));
        return draft_open_backend(draft, service, opener, NULL, NULL);
    }
    struct block *backend =
        draft_open_backend(draft, service, opener, words[0], addressed ? words[1] : NULL);
    size_t used = addressed ? 2 : 1;

    if (!backend->incomplete || (used < count && is_key(words[used])))
        apply_backend_keys(draft, backend, words + used, count - used);
    return backend;
}

/* Opens a placeholder block, so that the lines after this one do not repeat the error. */
static void supply_service(struct draft *draft, struct nesting *nesting, const char *key)
{
    struct block *service = draft_open_service(draft, NULL);

    fail(draft, must_format("%s belongs in a service; write 'Service NAME' before it", key));
    service->incomplete = true;
    nesting_open(nesting, SCOPE_SERVICE, service);
}

static void apply_key(struct draft *draft, struct nesting *nesting, const struct setting *setting,
                      char *const *words, size_t count)
{
    struct block *service = nesting->open[SCOPE_SERVICE].block;
    struct block *block = nesting->open[setting->scope].block;

    if (!block && service->has_backend)
        fail(draft, must_format("%s has no backend to belong to: those of the included file ended "
                                "with it, and defaults come before the first",
                                setting->key));
    else
        apply_words(draft, block ? block : service->defaults, setting, words, count);
}

void statement_apply(struct draft *draft, struct nesting *nesting, const struct setting *setting,
                     char *const *words, size_t count)
{
    if (setting->kind == SETTING_SERVICE) {
        fail(draft, statement_check_count(setting, words, count));
        nesting_open(nesting, SCOPE_SERVICE, draft_open_service(draft, count ? words[0] : NULL));
        return;
    }
    if (!nesting->open[SCOPE_SERVICE].block) {
        const struct setting *conductors = setting_find(setting->key, SCOPE_CONDUCTOR);

        if (conductors)
            setting = conductors;
        else
            supply_service(draft, nesting, setting->key);
    }
    struct block *service = nesting->open[SCOPE_SERVICE].block;
    char *warning = nesting_check_indent(nesting, setting);

    report_warning(&draft->report, &draft->origin, warning);
    if (setting->kind == SETTING_DIRECTOR || setting->kind == SETTING_SORTER)
        nesting_open(nesting, SCOPE_BACKEND, open_backend(draft, service, setting, words, count));
    else
        apply_key(draft, nesting, setting, words, count);
}
