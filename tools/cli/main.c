#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <penstock/version.h>

#include "base/memory.h"
#include "cli.h"
#include "config/arguments.h"

#define TAKES(option) (1U << OPTION_##option)
#define GENERAL_OPTIONS (TAKES(INSTANCE) | TAKES(HELP) | TAKES(VERSION))
#define USAGE_WIDTH 26

struct subcommand {
    const char *name;
    const char *usage;
    const char *help;
    size_t least_operands;
    size_t most_operands;
    unsigned options; /* besides the general ones */
    int (*run)(const struct call *call);
};

static const struct subcommand subcommands[] = {
    {"status", "[SERVICE] [--json]", "show limits, counts, refusals, health and lanes", 0, 1,
     TAKES(JSON), run_status},
    {"top", "[SERVICE]", "watch limits, waits and refusals on a live screen", 0, 1, 0, run_top},
    {"connections", "[TARGET] [--client CLIENT] [--json]", "list open connections", 0, 1,
     TAKES(CLIENT) | TAKES(JSON), run_connections},
    {"events", "[--json]", "follow what happens", 0, 0, TAKES(JSON), run_events},
    {"config", "", "print the running configuration", 0, 0, 0, run_config},
    {"set", "TARGET KEY VALUE... [--fleet]", "change a value until the next reload", 3,
     OPERANDS_MAX, TAKES(FLEET), run_set},
    {"drain", "TARGET [--wait] [--timeout TIME] [--kill]", "take no new connections there", 1, 1,
     TAKES(WAIT) | TAKES(TIMEOUT) | TAKES(KILL), run_drain},
    {"enable", "TARGET", "end a drain", 1, 1, 0, run_enable},
    {"add", "SERVICE/NAME [ADDRESS:PORT] [KEY VALUE]... [--sorter]",
     "add a backend until the next reload", 1, OPERANDS_MAX, TAKES(SORTER), run_add},
    {"remove", "SERVICE/BACKEND", "drain a backend, and then forget it", 1, 1, 0, run_remove},
    {"kill", "ID|CLIENT|TARGET [--client CLIENT]", "reset both ends of connections", 1, 1,
     TAKES(CLIENT), run_kill},
    {"fleet", "[SERVICE] [--json] | forget MEMBER",
     "show the fleet, or free a lost member's shares", 0, 2, TAKES(JSON), run_fleet},
    {"reload", "", "apply the daemon's file again", 0, 0, 0, run_reload},
    {"check", "FILE", "validate a configuration file", 1, 1, 0, run_check},
    {"plan", "[FILE] [--service-time TIME] [--rate N] [--json]",
     "explain limits and waits, and recommend values", 0, 1,
     TAKES(SERVICE_TIME) | TAKES(RATE) | TAKES(JSON), run_plan},
    {"unload", "[--force]", "remove what a stopped daemon left in the kernel", 0, 0, TAKES(FORCE),
     run_unload},
};

static const struct {
    const char *flag;
    const char *placeholder; /* NULL for a switch */
    const char *help;
} options[OPTION_COUNT] = {
    [OPTION_INSTANCE] = {"--instance", "NAME", "default: $PENSTOCK_INSTANCE, or else 'default'"},
    [OPTION_JSON] = {"--json", NULL, "print JSON, for scripts"},
    [OPTION_WAIT] = {"--wait", NULL, "return when the last connection has ended"},
    [OPTION_TIMEOUT] = {"--timeout", "TIME", "wait at most this long, then exit 1"},
    [OPTION_KILL] = {"--kill", NULL, "reset what remains, at once or at the timeout"},
    [OPTION_SORTER] = {"--sorter", NULL, "add a sorter in place of a director"},
    [OPTION_CLIENT] = {"--client", "CLIENT", "only this client's connections"},
    [OPTION_FORCE] = {"--force", NULL, "unload though connections are open, resetting them"},
    [OPTION_FLEET] = {"--fleet", NULL, "change the limit on every gateway of the fleet"},
    [OPTION_SERVICE_TIME] = {"--service-time", "TIME", "how long a connection keeps its slot"},
    [OPTION_RATE] = {"--rate", "N", "connections that arrive per second"},
    [OPTION_HELP] = {"--help", NULL, "show this help; also -h"},
    [OPTION_VERSION] = {"--version", NULL, "show the version"},
};

int cli_fail(char *cause)
{
    AUTO_FREE char *text = text_printable(cause);

    fprintf(stderr, "penstock: %s\n", text);
    free(cause);
    return EXIT_FAILURE;
}

static void print_help(void)
{
    puts("Usage: penstock [--instance NAME] COMMAND\n");
    for (size_t i = 0; i < ARRAY_SIZE(subcommands); i++)
        arguments_print_help(USAGE_WIDTH, subcommands[i].name, subcommands[i].usage,
                             subcommands[i].help);
    putchar('\n');
    for (size_t i = 0; i < OPTION_COUNT; i++)
        arguments_print_help(USAGE_WIDTH, options[i].flag, options[i].placeholder, options[i].help);
    puts("\n"
         "TARGET is conductor, SERVICE or SERVICE/BACKEND.\n"
         "CLIENT is ADDRESS, ADDRESS:PORT or a prefix such as 192.0.2.0/24.\n"
         "Exit status: 0 done, 1 failed, 2 misuse.");
}

static char *take_subcommand(struct call *call, const char *word)
{
    struct spelling spelling = {.word = word};

    for (size_t i = 0; i < ARRAY_SIZE(subcommands); i++) {
        if (strcmp(word, subcommands[i].name) == 0) {
            call->subcommand = &subcommands[i];
            return NULL;
        }
        spelling_offer(&spelling, subcommands[i].name);
    }
    return spelling_complain(&spelling, "unknown command");
}

static char *take_operand(struct call *call, const char *word)
{
    const struct subcommand *subcommand = call->subcommand;

    if (!subcommand)
        return take_subcommand(call, word);
    if (call->operand_count == subcommand->most_operands)
        return must_format("unexpected %s; usage: penstock %s%s%s", quote(word).text,
                           subcommand->name, subcommand->usage[0] ? " " : "", subcommand->usage);
    call->operands[call->operand_count++] = word;
    return NULL;
}

static char *take_flag(struct call *call, struct arguments *arguments)
{
    struct spelling spelling = {.word = arguments->flag};

    for (size_t i = 0; i < OPTION_COUNT; i++) {
        spelling_offer(&spelling, options[i].flag);
        if (!arguments_match(arguments, options[i].flag, i == OPTION_HELP ? "-h" : NULL))
            continue;
        if (!options[i].placeholder)
            return arguments_take_switch(arguments, &call->given[i]);
        call->given[i] = true;
        return arguments_take_once(arguments, &call->values[i]);
    }
    return spelling_complain(&spelling, "unknown flag");
}

static char *check_complete(const struct call *call)
{
    const struct subcommand *subcommand = call->subcommand;

    if (!subcommand)
        return must_format("a command is missing");
    if (call->operand_count < subcommand->least_operands)
        return must_format("usage: penstock %s %s", subcommand->name, subcommand->usage);
    for (size_t i = 0; i < OPTION_COUNT; i++)
        if (call->given[i] && !((subcommand->options | GENERAL_OPTIONS) & 1U << i))
            return must_format("%s does not take %s", subcommand->name, options[i].flag);
    return NULL;
}

static char *read_arguments(struct call *call, char **argv)
{
    struct arguments arguments = {.rest = argv + 1};

    while (arguments_next(&arguments)) {
        char *fault =
            arguments.flag[0] ? take_flag(call, &arguments) : take_operand(call, arguments.word);

        if (fault || call->given[OPTION_HELP] || call->given[OPTION_VERSION])
            return fault;
    }
    return check_complete(call) ?: instance_init(&call->instance, call->values[OPTION_INSTANCE]);
}

int main(int, char **argv)
{
    struct call call = {};
    char *fault = read_arguments(&call, argv);
    int status = EXIT_SUCCESS;

    if (fault)
        return arguments_misuse("penstock", fault);
    if (call.given[OPTION_HELP])
        print_help();
    else if (call.given[OPTION_VERSION])
        puts("penstock " PENSTOCK_VERSION);
    else if (call.subcommand)
        status = call.subcommand->run(&call);
    if (fflush(stdout) != 0 || ferror(stdout))
        return cli_fail(must_format("cannot write the output: %s", strerror(errno)));
    return status;
}
