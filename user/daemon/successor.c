#include "daemon/successor.h"

#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"

struct launch {
    char *program;
    char *const *argv;
};

static atomic_bool launching;

static int spawn(const struct launch *launch, pid_t *pid)
{
    static char flag[] = "--takeover";
    size_t count = 0;
    bool has_flag = false;

    for (; launch->argv[count]; count++)
        has_flag |= strcmp(launch->argv[count], flag) == 0;

    AUTO_FREE char **argv = must_calloc(count + 2, sizeof(char *));
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    sigset_t none;

    memcpy(argv, launch->argv, count * sizeof(char *));
    argv[count] = has_flag ? NULL : flag;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    /* Until its exec() returned, the child would keep open the connections that we close. */
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

    int error = posix_spawn(pid, launch->program, &actions, &attributes, argv, environ);

    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return -error;
}

static void finish(struct launch *launch, int error)
{
    free(launch->program);
    free(launch);
    launching = false;
    if (error)
        log_failure(error, "cannot start a successor");
}

/* On a thread, since posix_spawn() waits for the program's file, which may be on a hung mount. */
static void *run(void *launch)
{
    pid_t pid;
    int error = spawn(launch, &pid);

    finish(launch, error);
    /* One that fails must not stay a zombie. One that takes over outlives this process. */
    if (!error)
        waitpid(pid, NULL, 0);
    return NULL;
}

void successor_start(const char *program, char *const *argv)
{
    if (atomic_exchange(&launching, true)) {
        log_line("cannot start a successor: the last one's program has not loaded yet");
        return;
    }

    struct launch *launch = must_calloc(1, sizeof(*launch));

    *launch = (struct launch){must_format("%s", program ?: ""), argv};

    int error = thread_start(NULL, run, launch);

    if (error)
        finish(launch, error);
}
