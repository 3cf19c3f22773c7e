#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/instance.h"
#include "base/memory.h"
#include "scratch.h"

static void the_flag_beats_the_variable(void **)
{
    struct instance instance;

    unsetenv("XDG_RUNTIME_DIR");
    unsetenv("PENSTOCK_INSTANCE");
    assert_null(instance_init(&instance, NULL));
    assert_string_equal(instance.socket_path, "/run/penstock/default.sock");
    setenv("PENSTOCK_INSTANCE", "green", 1);
    assert_null(instance_init(&instance, NULL));
    assert_string_equal(instance.name, "green");
    assert_null(instance_init(&instance, "Blue-2_b"));
    assert_string_equal(instance.pin_directory, "/sys/fs/bpf/penstock/Blue-2_b");
}

static void rejects_names_that_are_no_file_names(void **)
{
    static const char *const names[] = {"",    "a.b", "..",
                                        "a/b", "a b", "a123456789b123456789c123456789d12"};
    struct instance instance;

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        AUTO_FREE char *fault = instance_init(&instance, names[i]);

        assert_contains(fault, "--instance: an instance's name is");
    }
}

static void an_instance_has_one_owner(void **)
{
    struct instance blue = {.name = "blue", .run_directory = "run"};
    struct instance green = {.name = "green", .run_directory = "run"};
    struct instance lost = {.name = "lost", .run_directory = "no/run"};

    assert_int_equal(instance_lock(&blue), 0);
    assert_int_equal(instance_lock(&blue), -EWOULDBLOCK);
    assert_int_equal(instance_lock(&green), 0);
    assert_int_equal(instance_lock(&lost), -ENOENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_flag_beats_the_variable),
        scratch_test(rejects_names_that_are_no_file_names),
        scratch_test(an_instance_has_one_owner),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
