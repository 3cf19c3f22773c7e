#include "config/command_line.h"

#include <stdlib.h>

#include <penstock/version.h>

#include "base/memory.h"
#include "config/arguments.h"
#include "config/intern.h"
#include "config/one_line.h"

struct invocation {
    const struct flag *flags;
    size_t flag_count;
    struct flag_use *uses;
    size_t use_count;
    const char *path;
    const char *instance;
    bool takeover;
    bool help;
    bool version;
};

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
    one_line_print_help(invocation->flags, invocation->flag_count, stdout);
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
        invocation->uses[invocation->use_count++] = (struct flag_use){flag, value ? value : "yes"};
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
    return invocation->path ? NULL : one_line_check(invocation->uses, invocation->use_count);
}

struct command_line command_line_parse(int argc, char **argv)
{
    struct invocation invocation = {};
    AUTO_FREE struct flag *flags = one_line_flags(&invocation.flag_count);
    AUTO_FREE struct flag_use *uses = must_calloc((size_t)argc, sizeof(*uses));

    invocation.flags = flags;
    invocation.uses = uses;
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
        result.config = one_line_build(uses, invocation.use_count, stderr);
        result.exit_status = result.config ? EXIT_SUCCESS : EXIT_MISUSE;
    }
    return result;
}
