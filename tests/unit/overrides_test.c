/* Each test stores overrides as a daemon does, and reads them back as the next one would. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "daemon/overrides.h"
#include "scratch.h"

#define PATH "./t.live"
#define ADDRESS "10.0.0.9:80"

#define overrides_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

static const struct instance instance = {.name = "t", .run_directory = "."};
static struct overrides overrides;
static struct config *config;

static void restart(void)
{
    overrides_free(&overrides);
    config_free(config);
    config = config_load("f", stderr);
    overrides_init(&overrides, &instance);
    overrides_restore(&overrides, config);
}

static int start(void **state)
{
    if (scratch_enter(state) < 0)
        return -1;
    scratch_write("f", "Service s\nListen :80\nMaxQueue 5\nMultiMax 1\n"
                       "Director a 10.0.0.1:80\nDirector b 10.0.0.2:80\nDirector c 10.0.0.3:80\n");
    restart();
    return 0;
}

static int stop(void **state)
{
    overrides_free(&overrides);
    config_free(config);
    overrides = (struct overrides){};
    config = NULL;
    return scratch_leave(state);
}

static void record(struct override change)
{
    assert_null(overrides_reserve_record(&overrides, 0));
    overrides_record(&overrides, change);
}

static void set(const char *target, const char *key, const char *value, const char *was)
{
    record((struct override){OVERRIDE_SET, target, key, value, was, false});
}

static void change(enum override_command command, const char *target)
{
    record((struct override){.command = command, .target = target, .value = ADDRESS});
}

static void assert_value(const char *target, const char *key, const char *expected)
{
    AUTO_FREE char *value = config_value(config, target, key);

    assert_non_null(value);
    assert_string_equal(value, expected);
}

static bool exists(const char *target)
{
    return config_find(config, target, &(struct config_target){});
}

static struct stat file_status(void)
{
    struct stat status = {};

    stat(PATH, &status);
    return status;
}

static void reads_an_indented_snapshot_as_older_versions_wrote_it(void **)
{
    scratch_write(PATH, "{\n \"format\": 1,\n \"drained\": {\n  \"conductor\": true,\n"
                        "  \"s/b\": true\n },\n \"changes\": [\n"
                        "  {\n   \"command\": \"set\",\n   \"target\": \"s\",\n"
                        "   \"key\": \"MaxQueue\",\n   \"value\": \"6\",\n   \"was\": \"5\"\n  },\n"
                        "  {\n   \"command\": \"remove\",\n   \"target\": \"s/b\"\n  },\n"
                        "  {\n   \"command\": \"add\",\n   \"target\": \"s/b\",\n"
                        "   \"sorter\": true,\n   \"definition\": \"MultiMax 3\"\n  },\n"
                        "  {\n   \"command\": \"remove\",\n   \"target\": \"s/c\"\n  }\n ]\n}");
    for (int round = 0; round < 2; round++) {
        restart();
        assert_value("s", "MaxQueue", "6");
        assert_value("s/b", "MultiMax", "3");
        assert_int_equal(config->services[0].director_count, 1);
        assert_int_equal(config->services[0].sorter_count, 1);
        assert_true(name_set_has(&overrides.drained, "conductor"));
        assert_true(name_set_has(&overrides.drained, "s/b"));
        change(OVERRIDE_DRAIN, "s");
    }
}

static void later_changes_replace_earlier_ones(void **)
{
    set("s", "MaxQueue", "6", "5");
    set("s", "MaxQueue", "7", "6");
    set("s/a", "MultiMax", "2", "1");
    change(OVERRIDE_DRAIN, "s/a");
    change(OVERRIDE_REMOVE, "s/a");
    change(OVERRIDE_ADD, "s/a");
    change(OVERRIDE_ADD, "s/brief");
    change(OVERRIDE_REMOVE, "s/brief");
    change(OVERRIDE_DRAIN, "s/b");
    change(OVERRIDE_DRAIN, "s/c");
    change(OVERRIDE_ENABLE, "s/c");
    for (int round = 0; round < 2; round++) {
        restart();
        assert_value("s", "MaxQueue", "7");
        assert_value("s/a", "MultiMax", "1");
        assert_string_equal(config_backend_text(&config->services[0].directors[2]).text, ADDRESS);
        assert_false(exists("s/brief"));
        assert_int_equal(HASH_COUNT(overrides.drained.first), 1);
        assert_true(name_set_has(&overrides.drained, "s/b"));
        overrides_save(&overrides);
    }
}

static void a_torn_last_record_loses_nothing_else(void **)
{
    for (off_t missing = 2;; missing++) {
        unlink(PATH);
        restart();
        change(OVERRIDE_ADD, "s/whole");

        off_t start = file_status().st_size;

        change(OVERRIDE_ADD, "s/torn");

        off_t end = file_status().st_size;

        assert_true(end - start > 2);
        if (end - missing < start)
            break;
        /* What was reserved and not written reads as zeros. */
        assert_int_equal(truncate(PATH, end - missing), 0);
        assert_int_equal(truncate(PATH, end), 0);
        restart();
        change(OVERRIDE_ADD, "s/next");
        restart();
        assert_true(exists("s/whole") && !exists("s/torn") && exists("s/next"));
    }
}

static void the_bytes_written_grow_only_with_the_number_of_changes(void **)
{
    const int count = 3000;
    struct stat before = {};
    off_t written = 0;

    for (int i = 0; i < count; i++) {
        AUTO_FREE char *target = must_format("s/n%d", i);

        change(OVERRIDE_ADD, target);

        struct stat now = file_status();

        written += now.st_size - (now.st_ino == before.st_ino ? before.st_size : 0);
        before = now;
    }
    assert_in_range(written, before.st_size, 4 * before.st_size);
    restart();
    assert_int_equal(config->services[0].director_count, 3 + count);
}

static void the_file_stays_small_and_goes_when_nothing_is_left(void **)
{
    change(OVERRIDE_DRAIN, "s");
    for (int i = 0; i < 1000; i++) {
        change(OVERRIDE_ADD, "s/n");
        change(OVERRIDE_REMOVE, "s/n");
        assert_in_range(file_status().st_size, 1, 8192);
    }
    change(OVERRIDE_ENABLE, "s");
    assert_int_equal(access(PATH, F_OK), -1);
}

static void a_refusal_leaves_the_file_usable(void **)
{
    struct rlimit limit;

    change(OVERRIDE_ADD, "s/first");
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, limit.rlim_max});

    AUTO_FREE char *fault = overrides_reserve_record(&overrides, 0);

    setrlimit(RLIMIT_FSIZE, &limit);
    assert_contains(fault, "nothing has changed");
    change(OVERRIDE_ADD, "s/second");
    restart();
    assert_true(exists("s/first") && exists("s/second"));
}

static void a_deleted_file_is_written_again(void **)
{
    change(OVERRIDE_ADD, "s/first");
    unlink(PATH);
    change(OVERRIDE_ADD, "s/second");
    restart();
    assert_true(exists("s/first") && exists("s/second"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        overrides_test(reads_an_indented_snapshot_as_older_versions_wrote_it),
        overrides_test(later_changes_replace_earlier_ones),
        overrides_test(a_torn_last_record_loses_nothing_else),
        overrides_test(the_bytes_written_grow_only_with_the_number_of_changes),
        overrides_test(the_file_stays_small_and_goes_when_nothing_is_left),
        overrides_test(a_refusal_leaves_the_file_usable),
        overrides_test(a_deleted_file_is_written_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
