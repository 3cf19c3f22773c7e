#include "config/command_line.h"

#include <stdlib.h>
#include <string.h>

#include <penstock/version.h>

#include "base/memory.h"
#include "config/arguments.h"
#include "config/array.h"
#include "config/draft.h"
#include "config/intern.h"

#define HELP_FLAG_WIDTH 28

/* Without a file, a flag stands for each key, and together they describe one service. */
struct flag {
    char name[40]; /* with its dashes */
    const struct setting *setting;
    bool for_sorters; /* the --sorter- twin of a backend's single-valued key */
};

struct flag_use {
    const struct flag *flag;
    const char *value;
};

struct invocation {
    struct flag *flags;
    size_t flag_count;
    struct flag_use *uses;
    size_t use_count;
    unsigned kinds;                 /* a bit for each setting_kind among the uses */
    const struct flag_use *sorters; /* the first use that is for sorters, or NULL */
    const char *path;
    const char *instance;
    bool takeover;
    bool help;
    bool version;
};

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

static void list_flags(struct invocation *invocation)
{
    for (const struct setting *row = settings; row < settings + setting_count; row++) {
        if (!row->name || setting_find(row->key, SCOPE_BACKEND) != row)
            continue;
        APPEND(invocation->flags, invocation->flag_count) = make_flag(row, false);
        if (is_per_backend(row) && !row->directors_only)
            APPEND(invocation->flags, invocation->flag_count) = make_flag(row, true);
    }
}

static void print_flag(const struct flag *flag)
{
    const struct setting *setting = flag->setting;
    AUTO_FREE char *help = setting->initial && !setting->variant
                               ? must_format("%s (%s)", setting->help, setting->initial)
                               : NULL;

    if (!flag->for_sorters || setting->type == &multimax_type)
        arguments_print_help(HELP_FLAG_WIDTH, flag->name, setting_placeholder(setting), flag->for_sorters ? "the same per sorter; alone, a budget" : help ?: setting->help);
}

static void print_help(const struct invocation *invocation)
{
    puts("Usage: penstockd -c FILE\n"
         "       penstockd --listen :PORT --director ADDRESS:PORT --multimax N [FLAG...]\n"
         "       penstockd --guard :PORT --max-connection N [FLAG...]\n"
         "\n"
         "Balances TCP and UDP, and protects backends from more than they can take.\n"
         "\n"
         "  -c, --config FILE             read the configuration from FILE\n"
         "  --instance NAME               default: $PENSTOCK_INSTANCE, or else 'default'\n"
         "  --takeover                    replace a running daemon, and lose no connection\n"
         "  -h, --help                    show this help\n"
         "  --version                     show the version\n"
         "\n"
         "Without a file, flags describe one service. Address and prefix flags may repeat.\n"
         "A backend's flag is for every director; --sorter-FLAG is the same for sorters.\n"
         "A backend is at ADDRESS:PORT, HOST:PORT or unix:/PATH.\n"
         "N may be 'unlimited'. TIME has a unit: ms, s, m or h. Defaults stand last.\n");
    for (size_t i = 0; i < invocation->flag_count; i++)
        print_flag(&invocation->flags[i]);
}

static char *unknown_flag(const struct invocation *invocation, const char *flag)
{
    static const char *const general[] = {"--config", "--instance", "--takeover", "--help",
                                          "--version"};
    struct spelling spelling = {.word = flag};

    for (size_t i = 0; i < ARRAY_SIZE(general); i++)
        spelling_offer(&spelling, general[i]);
    for (size_t i = 0; i < invocation->flag_count; i++)
        spelling_offer(&spelling, invocation->flags[i].name);
    return spelling_complain(&spelling, "unknown flag");
}

/* A value of several words may be one argument or several. */
static const char *take_value(const struct setting *setting, struct arguments *arguments)
{
    const char *first = arguments_value(arguments);
    char *const *more = arguments->rest;
    size_t count = 0;

    arguments->attached = NULL;
    while (first && count + 1 < setting_words(setting, first) && arguments_value(arguments))
        count++;
    if (!count)
        return first;
    AUTO_FREE char *others = join_words((const char *const *)more, count);
    AUTO_FREE char *value = must_format("%s %s", first, others);

    return intern(value);
}

static char *take_setting(struct invocation *invocation, struct arguments *arguments)
{
    for (size_t i = 0; i < invocation->flag_count; i++) {
        const struct flag *flag = &invocation->flags[i];

        if (!arguments_match(arguments, flag->name, NULL))
            continue;
        const char *value = take_value(flag->setting, arguments);

        if (!value && flag->setting->type != &switch_type)
            return must_format("%s needs a value: %s", flag->name,
                               setting_placeholder(flag->setting));
        if (flag->for_sorters && !invocation->sorters)
            invocation->sorters = &invocation->uses[invocation->use_count];
        invocation->kinds |= 1U << flag->setting->kind;
        invocation->uses[invocation->use_count++] = (struct flag_use){flag, value ?: "yes"};
        return NULL;
    }
    return unknown_flag(invocation, arguments->flag);
}

static char *take_argument(struct invocation *invocation, struct arguments *arguments)
{
    if (!arguments->flag[0])
        return must_format("unexpected %s; a flag takes one value, and a file follows -c",
                           quote(arguments->word).text);
    if (arguments_match(arguments, "--config", "-c"))
        return arguments_take_once(arguments, &invocation->path);
    if (arguments_match(arguments, "--instance", NULL))
        return arguments_take_once(arguments, &invocation->instance);
    if (arguments_match(arguments, "--takeover", NULL))
        return arguments_take_switch(arguments, &invocation->takeover);
    if (arguments_match(arguments, "--help", "-h"))
        return arguments_take_switch(arguments, &invocation->help);
    if (arguments_match(arguments, "--version", NULL))
        return arguments_take_switch(arguments, &invocation->version);
    return take_setting(invocation, arguments);
}

static bool uses_kind(const struct invocation *invocation, enum setting_kind kind)
{
    return invocation->kinds & 1U << kind;
}

static char *check_guard_flags(const struct invocation *invocation)
{
    for (size_t i = 0; i < invocation->use_count; i++) {
        const struct flag *flag = invocation->uses[i].flag;

        if (!setting_suits(flag->setting, true))
            return must_format(
                "%s cannot be used with --guard%s", flag->name,
                flag->setting->type == &multimax_type ? "; its limit is --max-connection" : "");
    }
    return NULL;
}

static char *check_flags(const struct invocation *invocation)
{
    bool sort_listen = uses_kind(invocation, SETTING_SORT_LISTEN);

    if (uses_kind(invocation, SETTING_GUARD))
        return check_guard_flags(invocation);
    if (!sort_listen && !uses_kind(invocation, SETTING_LISTEN))
        return must_format("--listen is missing");
    if (!uses_kind(invocation, SETTING_DIRECTOR))
        return must_format("--director is missing");
    if (sort_listen && !uses_kind(invocation, SETTING_SORTER) && !invocation->sorters)
        return must_format("--sort-listen needs --sorter or --sorter-multimax");
    return NULL;
}

static char *read_arguments(struct invocation *invocation, char **argv)
{
    struct arguments arguments = {.rest = argv + 1};

    while (arguments_next(&arguments)) {
        char *fault = take_argument(invocation, &arguments);

        if (fault || invocation->help || invocation->version)
            return fault;
    }
    if (invocation->path && invocation->use_count)
        return must_format("%s cannot be used with -c; put it in the file",
                           invocation->uses[0].flag->name);
    if (!invocation->path && !invocation->use_count)
        return must_format("give -c FILE, or --listen and --director, or --guard");
    return invocation->path ? NULL : check_flags(invocation);
}

struct builder {
    struct draft draft;
    struct block *service;
    const struct flag_use *uses;
    size_t *per_backend; /* indexes of the uses that each backend takes */
    size_t per_backend_count;
};

static void move_to(struct builder *builder, const struct flag_use *use)
{
    builder->draft.origin =
        (struct origin){.name = use->flag->name, .order = (unsigned)(use - builder->uses)};
}

static void apply(struct builder *builder, struct block *block, const struct flag_use *use)
{
    move_to(builder, use);
    draft_apply(&builder->draft, block, use->flag->setting, use->value);
}

static void add_backend(struct builder *builder, const struct flag_use *cause, bool sorter,
                        size_t number, const char *address)
{
    const struct setting *opener = setting_find(sorter ? "Sorter" : "Director", SCOPE_SERVICE);
    AUTO_FREE char *name = must_format("%c%zu", sorter ? 's' : 'd', number);

    move_to(builder, cause);
    struct block *backend =
        draft_open_backend(&builder->draft, builder->service, opener, name, address);

    for (size_t i = 0; i < builder->per_backend_count; i++) {
        const struct flag_use *use = &builder->uses[builder->per_backend[i]];

        if (use->flag->for_sorters == sorter && !builder->draft.report.stopped)
            apply(builder, backend, use);
    }
}

static void add_backends(struct builder *builder, size_t use_count, enum setting_kind kind)
{
    size_t added = 0;

    for (const struct flag_use *use = builder->uses; use < builder->uses + use_count; use++)
        if (use->flag->setting->kind == kind)
            add_backend(builder, use, kind == SETTING_SORTER, ++added, use->value);
}

static struct config *build(const struct invocation *invocation)
{
    AUTO_FREE size_t *per_backend = must_calloc(invocation->use_count, sizeof(*per_backend));
    struct builder builder = {.uses = invocation->uses, .per_backend = per_backend};

    draft_init(&builder.draft, "the command line");
    builder.service = draft_open_service(&builder.draft, "default");
    struct block *const blocks[SCOPE_COUNT] = {&builder.draft.conductor, builder.service,
                                               builder.service->defaults};

    for (size_t i = 0; i < invocation->use_count; i++) {
        const struct setting *setting = builder.uses[i].flag->setting;

        if (is_per_backend(setting))
            per_backend[builder.per_backend_count++] = i;
        else if (setting->kind != SETTING_DIRECTOR && setting->kind != SETTING_SORTER)
            apply(&builder, blocks[setting->scope], &builder.uses[i]);
    }
    add_backends(&builder, invocation->use_count, SETTING_DIRECTOR);
    add_backends(&builder, invocation->use_count, SETTING_SORTER);
    if (invocation->sorters && !uses_kind(invocation, SETTING_SORTER))
        add_backend(&builder, invocation->sorters, true, 1, NULL);
    return draft_finish(&builder.draft, "penstockd: ", stderr);
}

struct command_line command_line_parse(int argc, char **argv)
{
    AUTO_FREE struct flag_use *uses = must_calloc((size_t)argc, sizeof(*uses));
    struct invocation invocation = {.uses = uses};

    list_flags(&invocation);
    char *fault = read_arguments(&invocation, argv);
    struct command_line result = {
        .instance = invocation.instance, .path = invocation.path, .takeover = invocation.takeover};

    if (fault) {
        result.exit_status = arguments_misuse("penstockd", fault);
    } else if (invocation.help) {
        print_help(&invocation);
    } else if (invocation.version) {
        puts("penstockd " PENSTOCK_VERSION);
    } else if (invocation.path) {
        result.config = config_load(invocation.path, stderr);
        result.exit_status = result.config ? EXIT_SUCCESS : EXIT_FAILURE;
    } else {
        result.config = build(&invocation);
        result.exit_status = result.config ? EXIT_SUCCESS : EXIT_MISUSE;
    }
    free(invocation.flags);
    return result;
}
