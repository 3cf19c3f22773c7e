#include "config/statement.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "config/addresses.h"
#include "config/text.h"

void nesting_open(struct nesting *nesting, enum scope scope, struct block *block)
{
    for (unsigned inner = scope; inner < SCOPE_COUNT; inner++)
        nesting->open[inner] = (struct open_block){};
    nesting->open[scope] = (struct open_block){
        .block = block, .depth = nesting->depth, .indent = nesting->indents[nesting->depth]};
}

/* For a block in an including file, the line has the indentation of the Include. */
static bool is_indented_under(const struct nesting *nesting, enum scope scope)
{
    const struct open_block *open = &nesting->open[scope];

    return open->block && nesting->indents[open->depth] > open->indent;
}

static enum scope suggested_scope(const struct nesting *nesting)
{
    if (is_indented_under(nesting, SCOPE_BACKEND))
        return SCOPE_BACKEND;
    return is_indented_under(nesting, SCOPE_SERVICE) ? SCOPE_SERVICE : SCOPE_CONDUCTOR;
}

/* Returns NULL, or a warning if the indentation suggests another block than the key's own. */
static char *check_indent(struct nesting *nesting, const struct setting *setting)
{
    struct open_block *service = &nesting->open[SCOPE_SERVICE];
    const struct block *backend = nesting->open[SCOPE_BACKEND].block;
    enum scope real = setting->scope == SCOPE_BACKEND && !backend ? SCOPE_SERVICE : setting->scope;
    enum scope suggested = suggested_scope(nesting);
    bool also_conductors = real == SCOPE_SERVICE && setting_find(setting->key, SCOPE_CONDUCTOR);
    const struct block *owner = nesting->open[real].block;

    service->indents_its_keys |= suggested == SCOPE_SERVICE;
    if (suggested == real || setting->kind == SETTING_DIRECTOR || setting->kind == SETTING_SORTER)
        return NULL;
    /*
     * An unindented line looks like the conductor's only if the conductor takes its key and the
     * service's own keys are indented.
     */
    if (suggested != SCOPE_CONDUCTOR || (also_conductors && service->indents_its_keys))
        return must_format("%s belongs to %s, though its indentation suggests %s", setting->key,
                           block_title(owner).text,
                           block_title(nesting->open[suggested].block).text);
    if (also_conductors && backend)
        return must_format("%s belongs to %s, not to %s or the conductor; move it above the "
                           "backends",
                           setting->key, block_title(owner).text, block_title(backend).text);
    return NULL;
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

        draft_apply(draft, block, setting, value ?: words[i]);
    }
}

static void apply_words(struct draft *draft, struct block *block, const struct setting *setting,
                        char *const *words, size_t count)
{
    char *fault = statement_check_count(setting, words, count);

    if (fault) {
        block->incomplete = true;
        draft_fail(draft, fault);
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
            draft_fail(draft, fault);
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
        draft_fail(draft, must_format("%s needs %s: %s NAME %s", opener->key,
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

    draft_fail(draft, must_format("%s belongs in a service; write 'Service NAME' before it", key));
    service->incomplete = true;
    nesting_open(nesting, SCOPE_SERVICE, service);
}

static void apply_key(struct draft *draft, struct nesting *nesting, const struct setting *setting,
                      char *const *words, size_t count)
{
    struct block *service = nesting->open[SCOPE_SERVICE].block;
    struct block *block = nesting->open[setting->scope].block;

    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a backend's block can be missing
    if (!block && service->has_backend)
        draft_fail(draft,
                   must_format("%s has no backend to belong to: those of the included file ended "
                               "with it, and defaults come before the first",
                               setting->key));
    else
        apply_words(draft, block ?: service->defaults, setting, words, count);
}

void statement_apply(struct draft *draft, struct nesting *nesting, const struct setting *setting,
                     char *const *words, size_t count)
{
    if (setting->kind == SETTING_SERVICE) {
        draft_fail(draft, statement_check_count(setting, words, count));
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

    report_warning(&draft->report, &draft->origin, check_indent(nesting, setting));
    if (setting->kind == SETTING_DIRECTOR || setting->kind == SETTING_SORTER)
        nesting_open(nesting, SCOPE_BACKEND, open_backend(draft, service, setting, words, count));
    else
        apply_key(draft, nesting, setting, words, count);
}
