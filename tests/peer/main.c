#include "peer.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/memory.h"
#include "wire.h"

#define EXIT_MISUSE 2

static struct options options = {.name = "peer", .deadline = 120, .count = 1};

static const struct subcommand {
    const char *name;
    int (*run)(const struct options *options);
    const char *help;
} subcommands[] = {
    {"serve", run_serve, "accept connections and print a record of them"},
    {"hold", run_hold, "connect all at once, hold, and print what becomes of each"},
    {"transfer", run_transfer, "send and receive a hashed stream; fail unless it is intact"},
    {"churn", run_churn, "open and close connections for a time, then print totals as JSON"},
    {"trickle", run_trickle, "--count clients a second for --seconds; print how each fared"},
    {"flood", run_flood, "--count SYNs a second (0: no pause) from --source, for --seconds"},
};

static void parse_number(const char *text, void *number)
{
    char *end;

    errno = 0;
    *(uint64_t *)number = strtoull(text, &end, 10);
    if (errno || *text < '0' || *text > '9' || *end)
        errx(EXIT_MISUSE, "not a number: %s", text);
}

static void parse_text(const char *text, void *pointer)
{
    *(const char **)pointer = text;
}

static void parse_flag(const char *, void *flag)
{
    *(bool *)flag = true;
}

static void parse_first(const char *text, void *first)
{
    if (strcmp(text, "client") == 0)
        *(enum first *)first = FIRST_CLIENT;
    else if (strcmp(text, "server") == 0)
        *(enum first *)first = FIRST_SERVER;
    else if (strcmp(text, "both") != 0)
        errx(EXIT_MISUSE, "--first takes client, server or both, not %s", text);
}

static struct address parse_address(const char *text)
{
    int family = strchr(text, ':') ? AF_INET6 : AF_INET;
    struct in6_addr bytes;

    if (inet_pton(family, text, &bytes) != 1)
        errx(EXIT_MISUSE, "not an address: %s", text);
    return address_from_bytes(family, &bytes);
}

static void parse_source(const char *text, void *sources)
{
    if (options.source_count == SOURCES_MAX)
        errx(EXIT_MISUSE, "more than %d sources", SOURCES_MAX);
    ((struct address *)sources)[options.source_count++] = parse_address(text);
}

static struct endpoint parse_endpoint(const char *text)
{
    const char *colon = strrchr(text, ':');
    int bracket = *text == '[';
    uint64_t port;

    if (!colon)
        errx(EXIT_MISUSE, "no port in %s", text);
    parse_number(colon + 1, &port);
    if (port > UINT16_MAX)
        errx(EXIT_MISUSE, "no such port: %s", text);

    AUTO_FREE char *host = must_format("%.*s", (int)(colon - text) - 2 * bracket, text + bracket);
    return (struct endpoint){.address = parse_address(*host ? host : "::"), .port = htons(port)};
}

static const struct setting {
    const char *name;
    void (*parse)(const char *text, void *value);
    void *value;
    const char *help;
} settings[] = {
    {"deadline", parse_number, &options.deadline, "die after these seconds, scaled (120)"},
    {"name", parse_text, (void *)&options.name, "a server's greeting, or the start of client ids"},
    {"defer-accept", parse_number, &options.defer_accept, "serve: seconds of TCP_DEFER_ACCEPT"},
    {"source", parse_source, options.sources, "a client address; repeat it to take turns"},
    {"source-port", parse_number, &options.source_port, "the port of the first client or thread"},
    {"timeout-ms", parse_number, &options.timeout_ms, "give up when not served by then, scaled"},
    {"reset-if-killed", parse_flag, &options.reset_if_killed, "serve: close cleanly only at will"},
    {"count", parse_number, &options.count, "hold: clients; churn: connections a thread (1)"},
    {"threads", parse_number, &options.threads, "hold, churn: threads (one for each CPU)"},
    {"control", parse_text, (void *)&options.control, "hold: a FIFO of lines 'ACTION ID|all'"},
    {"silent", parse_flag, &options.silent, "hold: send no id"},
    {"first", parse_first, &options.first, "transfer, churn: client, server or both close first"},
    {"up", parse_number, &options.up, "transfer, churn: hashed bytes to the server"},
    {"down", parse_number, &options.down, "transfer, churn: hashed bytes from the server"},
    {"pause-until", parse_text, (void *)&options.pause_until, "transfer: a file to await halfway"},
    {"seconds", parse_number, &options.seconds, "churn: run this long, whatever --count says"},
    {"hold-ms", parse_number, &options.hold_ms, "churn: stay up to this long once served"},
    {"reset-percent", parse_number, &options.reset_percent, "churn: reset once served"},
    {"abandon-percent", parse_number, &options.abandon_percent, "churn: leave at a random moment"},
};

static int usage(void)
{
    fputs("usage: peer SUBCOMMAND [OPTION]... [ADDRESS]:PORT\n\n", stderr);
    for (size_t i = 0; i < ARRAY_SIZE(subcommands); i++)
        fprintf(stderr, "  %-18s %s\n", subcommands[i].name, subcommands[i].help);
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
        fprintf(stderr, "  --%-16s %s\n", settings[i].name, settings[i].help);
    return EXIT_MISUSE;
}

static bool parse_options(int argc, char **argv)
{
    struct option table[ARRAY_SIZE(settings) + 1] = {{}};
    int index = 0;
    int result;

    for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
        table[i] =
            (struct option){.name = settings[i].name, .has_arg = settings[i].parse != parse_flag};
    while ((result = getopt_long(argc, argv, "", table, &index)) == 0)
        settings[index].parse(optarg, settings[index].value);
    return result == -1;
}

static void scale_deadlines(void)
{
    const char *text = getenv("PENSTOCK_TIME_SCALE");
    uint64_t scale = 1;

    if (text)
        parse_number(text, &scale);
    options.deadline *= scale;
    options.timeout_ms *= scale;
}

static void allow_many_descriptors(void)
{
    struct rlimit limit;

    must(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    limit.rlim_cur = limit.rlim_max;
    must(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

int main(int argc, char **argv)
{
    if (!parse_options(argc, argv) || argc - optind != 2)
        return usage();
    options.endpoint = parse_endpoint(argv[optind + 1]);
    scale_deadlines();
    allow_many_descriptors();
    signal(SIGPIPE, SIG_IGN);
    alarm(options.deadline);

    for (size_t i = 0; i < ARRAY_SIZE(subcommands); i++)
        if (strcmp(argv[optind], subcommands[i].name) == 0)
            return subcommands[i].run(&options);
    return usage();
}
