#include "config/one_line.h"

#include <string.h>

#include "base/memory.h"
#include "config/array.h"
#include "config/draft.h"
#include "config/values.h"

#define HELP_FLAG_WIDTH 28

/* Such a flag serves directors only, since a sorter's numbers are seldom the same. */
static bool is_per_backend(const struct setting *setting)
{
    return setting->scope == SCOPE_BACKEND && setting->kind == SETTING_VALUE;
}

static struct flag make_flag(const struct setting *setting, bool for_sorters)
{
    struct flag flag = {.setting = setting, .for_sorters = for_sorters};

    snprintf(flag.name, sizeof(flag.name), "--%s%s", for_sorters ? "sorter-" : "", setting->name);
    for (char *c = strchr(flag.name, '_'); c; c = strchr(c, '_'))
        *c = '-';
    return flag;
}

struct flag *one_line_flags(size_t *count)
{
    struct flag *flags = NULL;

    *count = 0;
    for (const struct setting *row = settings; row < settings + setting_count; row++) {
        if (!row->name || setting_find(row->key, SCOPE_BACKEND) != row)
            continue;
        APPEND(flags, *count) = make_flag(row, false);
        if (is_per_backend(row) && !row->directors_only)
            APPEND(flags, *count) = make_flag(row, true);
    }
    return flags;
}

void one_line_print_help(const struct flag *flags, size_t count, FILE *out)
{
    for (const struct flag *flag = flags; flag < flags + count; flag++) {
        const struct setting *setting = flag->setting;
        AUTO_FREE char *usage = must_format("%s %s", flag->name, setting_placeholder(setting));

        if (flag->for_sorters && setting->type != &multimax_type)
            continue;
        if (strlen(usage) > HELP_FLAG_WIDTH)
            fprintf(out, "  %s\n", usage);
        fprintf(out, "  %-*s  %s", HELP_FLAG_WIDTH, strlen(usage) > HELP_FLAG_WIDTH ? "" : usage,
                flag->for_sorters ? "the same per sorter; alone, a budget" : setting->help);
        if (setting->initial && !setting->variant && !flag->for_sorters)
            fprintf(out, " (%s)", setting->initial);
        fputc('\n', out);
    }
}

static bool uses_kind(const struct flag_use *uses, size_t count, enum setting_kind kind)
{
    for (size_t i = 0; i < count; i++)
        if (uses[i].flag->setting->kind == kind)
            return true;
    return false;
}

/* The index of the first flag that is for sorters, or `count`. */
static size_t first_for_sorters(const struct flag_use *uses, size_t count)
{
    size_t i = 0;

    while (i < count && !uses[i].flag->for_sorters)
        i++;
    return i;
}

static char *check_guard_flags(const struct flag_use *uses, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!setting_suits(uses[i].flag->setting, true))
            return must_format("%s cannot be used with --guard%s", uses[i].flag->name,
                               uses[i].flag->setting->type == &multimax_type
                                   ? "; its limit is --max-connection"
                                   : "");
    return NULL;
}

char *one_line_check(const struct flag_use *uses, size_t count)
{
    bool sort_listen = uses_kind(uses, count, SETTING_SORT_LISTEN);

    if (uses_kind(uses, count, SETTING_GUARD))
        return check_guard_flags(uses, count);
    if (!sort_listen && !uses_kind(uses, count, SETTING_LISTEN))
        return must_format("--listen is missing");
    if (!uses_kind(uses, count, SETTING_DIRECTOR))
        return must_format("--director is missing");
    if (sort_listen && !uses_kind(uses, count, SETTING_SORTER) &&
        first_for_sorters(uses, count) == count)
        return must_format("--sort-listen needs --sorter or --sorter-multimax");
    return NULL;
}

struct builder {
    struct draft draft;
    struct block *service;
    const struct flag_use *uses;
    size_t count;
    const size_t *per_backend; /* indexes of the uses that each backend takes */
    size_t per_backend_count;
};

static void move_to(struct builder *builder, size_t index)
{
    builder->draft.origin =
        (struct origin){.name = builder->uses[index].flag->name, .order = (unsigned)index};
}

static void apply_to_service(struct builder *builder, size_t index)
{
    const struct setting *setting = builder->uses[index].flag->setting;
    struct block *const blocks[SCOPE_COUNT] = {&builder->draft.conductor, builder->service,
                                               builder->service->defaults};

    if (setting->kind == SETTING_DIRECTOR || setting->kind == SETTING_SORTER)
        return;
    move_to(builder, index);
    draft_apply(&builder->draft, blocks[setting->scope], setting, builder->uses[index].value);
}

static void add_backend(struct builder *builder, const struct setting *opener, size_t number,
                        const char *address)
{
    bool sorter = opener->kind == SETTING_SORTER;
    AUTO_FREE char *name = must_format("%c%zu", sorter ? 's' : 'd', number);
    struct block *backend =
        draft_open_backend(&builder->draft, builder->service, opener, name, address);

    for (size_t i = 0; i < builder->per_backend_count; i++) {
        const struct flag_use *use = &builder->uses[builder->per_backend[i]];

        if (use->flag->for_sorters == sorter && !builder->draft.report.stopped) {
            move_to(builder, builder->per_backend[i]);
            draft_apply(&builder->draft, backend, use->flag->setting, use->value);
        }
    }
}

static size_t add_backends(struct builder *builder, const struct setting *opener)
{
    size_t added = 0;

    for (size_t i = 0; i < builder->count; i++) {
        if (builder->uses[i].flag->setting == opener) {
            move_to(builder, i);
            add_backend(builder, opener, ++added, builder->uses[i].value);
        }
    }
    return added;
}

struct config *one_line_build(const struct flag_use *uses, size_t count, FILE *messages)
{
    AUTO_FREE size_t *per_backend = must_calloc(count, sizeof(*per_backend));
    struct builder builder = {.uses = uses, .count = count, .per_backend = per_backend};
    const struct setting *sorter = setting_find("Sorter", SCOPE_SERVICE);
    size_t budget = first_for_sorters(uses, count);

    draft_init(&builder.draft, "the command line");
    builder.service = draft_open_service(&builder.draft, "default");
    for (size_t i = 0; i < count; i++) {
        if (is_per_backend(uses[i].flag->setting))
            per_backend[builder.per_backend_count++] = i;
        else
            apply_to_service(&builder, i);
    }
    add_backends(&builder, setting_find("Director", SCOPE_SERVICE));
    if (add_backends(&builder, sorter) == 0 && budget < count) {
        move_to(&builder, budget);
        add_backend(&builder, sorter, 1, NULL);
    }
    return draft_finish(&builder.draft, "penstockd: ", messages);
}
