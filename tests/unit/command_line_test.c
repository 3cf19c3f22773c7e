#include <stdlib.h>
#include <string.h>

#include <penstock/version.h>

#include "base/address.h"
#include "base/memory.h"
#include "config/command_line.h"
#include "scratch.h"

#define ARGUMENTS_MAX 64
#define BASE "--listen :80 --director 10.0.0.1:80 "

static char *output;
static char *errors;
static char words[1024];

/* Splits the line at its spaces, and captures what is printed. */
static struct command_line parse(const char *line)
{
    FILE *real_out = stdout;
    FILE *real_errors = stderr;
    char *argv[ARGUMENTS_MAX] = {NULL};
    int argc = 0;
    size_t sizes[2];

    snprintf(words, sizeof(words), "penstockd %s", line);
    for (char *word = strtok(words, " "); word; word = strtok(NULL, " "))
        argv[argc++] = word;
    free(output);
    free(errors);
    stdout = open_memstream(&output, &sizes[0]);
    stderr = open_memstream(&errors, &sizes[1]);
    struct command_line result = command_line_parse(argc, argv);

    fclose(stdout);
    fclose(stderr);
    stdout = real_out;
    stderr = real_errors;
    return result;
}

static void flags_describe_one_service(void **)
{
    struct command_line result =
        parse("--director 10.0.0.1:80 --multimax 30 --director=10.0.0.2:80 --max-connection 120 "
              "--abandon-on-close --listen :80 --sort-listen :81 --sorter 10.0.0.3:80 "
              "--sorter-multimax 4 --queue-timeout=1s --source-ports 2000-3000 --instance blue "
              "--deny 10.0.0.0/8 --deny ::1 --source 10.0.0.9");
    const struct service_config *service = &result.config->services[0];

    assert_string_equal(errors, "");
    assert_string_equal(result.instance, "blue");
    assert_string_equal(service->name, "default");
    assert_int_equal(service->max_connection, 120);
    assert_int_equal(result.config->max_connection, UNLIMITED);
    assert_int_equal(result.config->source_ports.high, 3000);
    assert_int_equal(service->queue_timeout, 1000);
    assert_true(service->abandon_on_close);
    assert_int_equal(service->access_rule_count, 2);
    assert_int_equal(service->director_count, 2);
    assert_string_equal(service->directors[1].name, "d2");
    assert_int_equal(service->directors[0].multimax, 30);
    assert_int_equal(service->directors[1].multimax, 30);
    assert_int_equal(service->sorter_count, 1);
    assert_string_equal(service->sorters[0].name, "s1");
    assert_string_equal(endpoint_text(&service->sorters[0].endpoint).text, "10.0.0.3:80");
    assert_int_equal(service->sorters[0].multimax, 4);
    assert_int_equal(service->sorters[0].source_count, 1);
    config_free(result.config);
}

static void sorter_multimax_alone_makes_a_budget(void **)
{
    struct config *config = parse(BASE "--multimax 9 --sort-listen :81 --sorter-multimax 2").config;

    assert_int_equal(config->services[0].sorter_count, 1);
    assert_int_equal(config->services[0].sorters[0].endpoint.port, 0);
    assert_int_equal(config->services[0].sorters[0].multimax, 2);
    config_free(config);
}

static void multimax_does_not_reach_sorters(void **)
{
    struct config *config = parse(BASE "--multimax 9 --sort-listen :81 --sorter [::2]:1").config;

    assert_int_equal(config->services[0].sorters[0].multimax, UNLIMITED);
    assert_contains(errors, "penstockd: --sorter: warning: sorter s1 has no MultiMax");
    config_free(config);
}

static void misuse_exits_2_and_names_the_flag(void **)
{
    static const char *const misuses[][2] = {
        {"", "give -c FILE, or --listen and --director"},
        {"penstock.conf", "a file follows -c"},
        {"-c", "-c needs a value"},
        {"-c a -c b", "-c is given twice"},
        {"-c a --lane relay", "--lane cannot be used with -c"},
        {"--help=yes", "--help takes no value"},
        {"--listen :80", "--director is missing"},
        {"--director [::2]:1", "--listen is missing"},
        {BASE "--sort-listen :81", "--sort-listen needs --sorter or --sorter-multimax"},
        {BASE "--max-connections 5", "did you mean --max-connection?"},
        {BASE "--multi 5", "unknown flag '--multi'; did you mean --multimax?"},
        {BASE "--include f", "unknown flag '--include'"},
        {BASE "--multimax --lane relay", "--multimax needs a value"},
        {BASE "--multimax -1", "penstockd: --multimax: error: MultiMax: '-1' is not"},
        {BASE "--multimax 1 --multimax 2", "--multimax: error: MultiMax is given twice"},
        {BASE "--queue-timeout 5", "--queue-timeout: error: QueueTimeout: '5' needs a unit"},
        {"--guard :80 --multimax 5", "--multimax cannot be used with --guard; its limit is"},
        {BASE "--guard :81", "--listen cannot be used with --guard"},
        {BASE "--observe", "--observe: error: service default has no Guard"},
        {BASE "--listen udp", "udp needs an address"},
        {BASE "--director db", "--director: error: 'db' has no port"},
        {BASE "--director 127.0.0.1:80", "--director: error: director d2 would loop"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(misuses); i++) {
        struct command_line result = parse(misuses[i][0]);

        assert_contains(errors, misuses[i][1]);
        assert_null(result.config);
        assert_int_equal(result.exit_status, 2);
    }
}

static void one_bad_flag_gives_one_message(void **)
{
    parse(BASE "--director 10.0.0.2:80 --multimax x");
    assert_contains(errors, "--multimax");
    assert_string_equal(strchr(errors, '\n'), "\n");
}

static void a_bad_file_exits_1(void **)
{
    assert_int_equal(parse("-c f").exit_status, 1);
    assert_string_equal(errors, "f: error: cannot read the file: No such file or directory\n");
    scratch_write("f", "Service web\nListen :80\nDirector a 10.0.0.1:80 MultiMax 1\n");
    struct command_line result = parse("--config=f");

    assert_string_equal(result.config->services[0].name, "web");
    assert_null(result.instance);
    config_free(result.config);
}

static void values_may_have_several_words(void **)
{
    struct command_line result = parse("--listen :80 --director db:80 --multimax auto 2 9 "
                                       "--check=http /up --priority 1 ::/0 ::1 --fair-share");
    const struct service_config *service = result.config->services;

    assert_string_equal(service->directors[0].host, "db");
    assert_int_equal(service->directors[0].multimax_least, 2);
    assert_string_equal(service->directors[0].check.path, "/up");
    assert_int_equal(service->priority_count, 2);
    assert_true(service->fair_share);
    config_free(result.config);
}

static void flags_describe_udp_a_guard_and_the_conductor(void **)
{
    struct config *config =
        parse("--listen udp :53 --listen :53 --director 10.0.0.1:53 --multimax 1 "
              "--pool udp 1 2 3 --pool tcp 4 5 6 --check dns a.example "
              "--fleet f http://a:1 http://b:1 --mode-thresholds 7 8")
            .config;

    assert_string_equal(errors, "");
    assert_true(config->services->listens[0].udp && !config->services->listens[1].udp);
    assert_int_equal(config->pools[POOL_UDP].step, 3);
    assert_int_equal(config->pools[POOL_TCP].step, 6);
    assert_int_equal(config->fleet.url_count, 2);
    assert_int_equal(config->mode_thresholds.most, 8);
    config_free(config);
    config = parse("--guard :5432 --max-connection 100 --observe --http :9100").config;
    assert_string_equal(errors, "");
    assert_int_equal(config->services->guard_count, 1);
    assert_int_equal(config->services->max_connection, 100);
    assert_true(config->services->observe);
    config_free(config);
}

static void help_and_version_exit_0(void **)
{
    struct command_line result = parse("--help");

    assert_null(result.config);
    assert_int_equal(result.exit_status, 0);
    assert_contains(output, "--probe-after TIME");
    for (char *line = strtok(output, "\n"); line; line = strtok(NULL, "\n"))
        if (strlen(line) > 80)
            fail_msg("too wide: %s", line);
    assert_int_equal(parse("--version").exit_status, 0);
    assert_string_equal(output, "penstockd " PENSTOCK_VERSION "\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(flags_describe_one_service),
        scratch_test(sorter_multimax_alone_makes_a_budget),
        scratch_test(multimax_does_not_reach_sorters),
        scratch_test(misuse_exits_2_and_names_the_flag),
        scratch_test(one_bad_flag_gives_one_message),
        scratch_test(a_bad_file_exits_1),
        scratch_test(values_may_have_several_words),
        scratch_test(flags_describe_udp_a_guard_and_the_conductor),
        scratch_test(help_and_version_exit_0),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
