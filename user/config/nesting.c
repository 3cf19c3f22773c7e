#include "config/nesting.h"

#include "base/memory.h"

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

char *nesting_check_indent(struct nesting *nesting, const struct setting *setting)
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
