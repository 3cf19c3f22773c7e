#include "daemon/daemon.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/pins.h"
#include "base/systemd.h"
#include "core/conductor.h"
#include "core/connections.h"
#include "core/listeners.h"
#include "core/unload.h"
#include "daemon/adopt.h"
#include "daemon/control_thread.h"
#include "daemon/last_good.h"
#include "daemon/main_loop.h"
#include "daemon/reconfigure.h"
#include "daemon/release.h"
#include "daemon/release_pipe.h"
#include "daemon/takeover.h"
#include "guard/guards.h"

/* The running daemon may be just starting, or just leaving. */
#define FIND_TRIES 500
#define FIND_PAUSE_US 20000
#define NO_PREDECESSOR INT_MAX

struct daemon {
    struct conductor conductor;
    struct control_thread control;
    struct access_plan access;
    struct reconfiguration first;
    struct main_loop *loop;
    int stop_signals;
};

/* What every attempt to start is given. */
struct launch {
    const struct instance *instance;
    char **argv;
    int operator_signals;
    int predecessor;
    const char *file_text; /* what the last good configuration will be; NULL if not from a file */
};

static int report(char *fault)
{
    if (!fault)
        return 0;
    log_line("%s", fault);
    free(fault);
    return -EINVAL;
}

/* A stop of the unit signals only its main process, so a successor has to give up by itself. */
static int try_to_lock(const struct instance *instance, bool started_by_daemon)
{
    if (!started_by_daemon)
        return release_pipe_lock_instance(instance, RELEASE_YIELD);

    int error = release_pipe_has_reader(instance) ? -ECANCELED : instance_lock(instance);

    if (!error)
        instance_remove_file(instance, "lock");
    return error ?: -ECANCELED;
}

/* Returns a socket to the daemon that is to be replaced, or NO_PREDECESSOR with the lock held. */
static int find_predecessor(const struct instance *instance,
                            const struct command_line *command_line)
{
    bool takeover = command_line->takeover;
    pid_t first_pid = getpid();
    int error = instance_lock(instance);

    /* A running daemon has a good configuration, and is not replaced for a bad one. */
    if (error == -EWOULDBLOCK && !command_line->config)
        return -EINVAL;

    int fork_error = error == -EWOULDBLOCK && takeover ? systemd_become_child() : 0;

    if (fork_error)
        return log_failure(fork_error, "cannot become systemd's child");

    bool started_by_daemon = getpid() != first_pid;

    if (error == -EWOULDBLOCK)
        error = try_to_lock(instance, started_by_daemon);
    for (int tries = 0; error == -EWOULDBLOCK && takeover; tries++) {
        int socket = takeover_connect(instance);

        if (socket >= 0)
            return socket;
        if (tries == FIND_TRIES || (socket != -ENOENT && socket != -ECONNREFUSED))
            return log_failure(socket, "cannot reach the running daemon");
        usleep(FIND_PAUSE_US);
        error = try_to_lock(instance, started_by_daemon);
    }
    if (error == -EWOULDBLOCK)
        log_line("instance %s is already running; --takeover replaces it", instance->name);
    else if (error == -ECANCELED)
        log_line("the unit has stopped, so there is nothing to take over");
    else if (error)
        log_failure(error, "cannot use %s", instance->run_directory);
    return error ?: NO_PREDECESSOR;
}

static int prepare(struct daemon *daemon, struct handover_sockets inherited)
{
    struct control_thread *control = &daemon->control;

    daemon->first = (struct reconfiguration){.config = control->config,
                                             .drained = &control->overrides.drained,
                                             .access = &daemon->access};
    reconfigure_prepare(&daemon->conductor, &daemon->first, UNLIMITED_BUDGET);

    int error = report(daemon->first.listeners.fault);

    error = error ?: control_thread_open(control, inherited);
    error = error ?: report(fleet_commands_open(control, inherited.lock >= 0));
    return error ? error
                 : datapath_watch_network(&daemon->conductor.datapath, sweep_on_network_change,
                                          &daemon->conductor.sweep);
}

/* The last steps that can fail. They follow an adoption, which removes rules that are not in use.
 */
static int prepare_to_serve(struct daemon *daemon)
{
    const struct config *config = daemon->control.config;
    int error = report(reconfigure_plan_access(&daemon->conductor, config->services,
                                               config->service_count, &daemon->access));

    if (error) {
        access_plan_close(&daemon->access);
        return error;
    }
    daemon->stop_signals = signals_open(SIGTERM, SIGINT);
    if (daemon->stop_signals < 0)
        return log_failure(-errno, "cannot wait for signals");
    daemon->loop =
        main_loop_open(&daemon->conductor, &daemon->control.mailbox, daemon->stop_signals);
    return daemon->loop ? 0 : -ENOMEM;
}

/* State of another format is left for the load to refuse. */
static int start_clean(const struct instance *instance)
{
    struct conductor_state pinned;
    struct unload_result result;

    if (pins_read_conductor(instance, &pinned) || pinned.format != STATE_FORMAT)
        return 0;

    int error = kernel_unload(instance, UNLOAD_FORCE, &result);

    if (result.open)
        log_line("reset %u connections, since AutoResume is no", result.open);
    return error ? log_failure(error, "cannot remove the earlier state") : 0;
}

static int start_alone(struct daemon *daemon)
{
    struct conductor *conductor = &daemon->conductor;
    struct control_thread *control = &daemon->control;
    struct config *config = control->config;
    int error = conductor_open(conductor, config);

    if (!error && config->auto_resume)
        overrides_restore(&control->overrides, config);
    /* The ports first: a clash must leave the kernel as it was. */
    if (!error)
        listeners_bind(&conductor->listeners, config, &control->overrides.drained,
                       &daemon->first.listeners, UNLIMITED_BUDGET);
    error = error ?: report(daemon->first.listeners.fault);
    if (!error && !config->auto_resume)
        error = start_clean(conductor->instance);
    error = error ?: conductor_load(conductor, config, false);
    error = error ?: prepare(daemon, (struct handover_sockets){-1, -1, -1, -1});
    if (error)
        return error;
    conductor_engage(conductor, config);
    error = adopt(conductor, config);
    return error ?: prepare_to_serve(daemon);
}

static int receive_state(struct daemon *daemon, int predecessor, struct handover_sockets *sockets)
{
    struct handover stream;
    int error = takeover_receive(predecessor, &stream);

    if (error)
        return log_failure(error, "the running daemon did not hand over; its log says why");
    daemon->conductor.loop.now = clock_now();

    const char *fault =
        handover_restore(&daemon->conductor, daemon->control.config, &stream, sockets);

    handover_close(&stream);
    return fault ? report(must_format("cannot take over: %s", fault)) : 0;
}

/* All that can fail comes before the commit, while the running daemon can still carry on. */
static void take_over(struct daemon *daemon, int predecessor)
{
    struct control_thread *control = &daemon->control;
    struct handover_sockets sockets = {-1, -1, -1, -1};
    int error = conductor_open(&daemon->conductor, control->config);

    error = error ?: conductor_load(&daemon->conductor, control->config, true);
    if (!error)
        guards_preload(daemon->conductor.services.guards);
    error = error ?: receive_state(daemon, predecessor, &sockets);
    if (!error)
        overrides_restore(&control->overrides, control->config);
    error = error ?: prepare(daemon, sockets);
    error = error ?: prepare_to_serve(daemon);
    if (!error && (error = takeover_commit(predecessor)))
        log_failure(error, "the running daemon did not let go");
    /* Cleaning up would end connections that are still the other daemon's. */
    if (error) {
        close(predecessor);
        log_writer_flush();
        _exit(EXIT_FAILURE);
    }
    close(predecessor);
    instance_inherit_lock(sockets.lock);
    log_line("took over %u connections", daemon->conductor.services.places->count.open);
    conductor_engage(&daemon->conductor, control->config);
    /* The maps are the truth, whatever the other daemon believed. */
    sweep_request(&daemon->conductor.sweep, SWEEP_REVIEW);
}

static void serve(struct daemon *daemon)
{
    struct conductor *conductor = &daemon->conductor;
    struct control_thread *control = &daemon->control;

    conductor->loop.now = clock_now();
    reconfigure_apply(conductor, &daemon->first, UNLIMITED_BUDGET);
    report(daemon->first.listeners.fault);
    access_plan_close(&daemon->access);
    reconfigure_drained(&conductor->services, &control->overrides.drained);
    overrides_save(&control->overrides);
    if (control->fleet)
        fleet_start(control->fleet, conductor->loop.now - conductor->loop.started);
    control_thread_start(control);
    main_loop_run(daemon->loop);
    control_thread_stop(control);
    /* Whoever starts it again means it to listen, and by the file. */
    name_set_put(&control->overrides.drained, "conductor", false);
    overrides_save(&control->overrides);
    instance_remove_file(conductor->instance, "last-good");
    loop_read_clock(&conductor->loop);
    connections_cut_relayed(&conductor->tickets);
    conductor_catch_up(conductor);
    release_shares(control, daemon->loop);
}

/* Returns whether anything stays in the kernel. */
static bool clean_up(struct daemon *daemon)
{
    control_thread_stop(&daemon->control);
    access_plan_close(&daemon->access);
    main_loop_close(daemon->loop);
    close_indirect(&daemon->stop_signals);
    conductor_release_connections(&daemon->conductor);
    fleet_close(daemon->control.fleet);
    control_thread_close(&daemon->control);
    return conductor_close(&daemon->conductor);
}

/* A pipe's name says nothing of what came through it. */
static bool is_regular_file(const char *path)
{
    struct stat status;

    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

/* Frees the configuration. Fails only if it could not start, and then keeps the run directory. */
static int run(const struct launch *launch, const struct command_line *command_line,
               const char *config_error)
{
    const struct instance *instance = launch->instance;
    AUTO_FREE struct daemon *daemon = must_calloc(1, sizeof(*daemon));
    int error = 0;

    daemon->conductor.instance = instance;
    daemon->stop_signals = -1;
    control_thread_init(&daemon->control, &daemon->conductor, command_line, launch->argv,
                        launch->operator_signals);
    daemon->control.config_error = config_error;
    if (launch->predecessor == NO_PREDECESSOR)
        error = start_alone(daemon);
    else
        take_over(daemon, launch->predecessor);
    if (!error && !config_error && launch->file_text)
        last_good_save(instance, launch->file_text);
    else if (!error && !config_error)
        instance_remove_file(instance, "last-good");
    if (!error)
        serve(daemon);
    if (!clean_up(daemon) && !error)
        instance_remove_file(instance, "live");
    return error;
}

/* Only a daemon that did not stop in order leaves a last good configuration. */
static int resume_last_good(const struct launch *launch, struct command_line command_line)
{
    command_line.config =
        command_line.path ? last_good_load(launch->instance, command_line.path) : NULL;
    if (!command_line.config)
        return -EINVAL;

    AUTO_FREE char *text = last_good_text(command_line.path, command_line.config);

    /* Then the file is not what stands in the way. */
    if (launch->file_text && strcmp(text, launch->file_text) == 0) {
        config_free(command_line.config);
        return -EINVAL;
    }
    log_line("WARNING: cannot start with %s, so resuming with its last good version; "
             "correct the file and reload",
             command_line.path);
    return run(launch, &command_line,
               "the last good configuration is in force, since the file failed at the start; "
               "correct it and reload");
}

static bool has_last_good(const struct instance *instance)
{
    AUTO_FREE char *path = instance_file(instance, "last-good");

    return access(path, F_OK) == 0;
}

static int start_threads(void)
{
    int error = log_writer_start();

    error = error ?: systemd_start();
    return error ? log_failure(error, "cannot start a thread") : 0;
}

int daemon_run(const struct instance *instance, const struct command_line *command_line,
               char **argv)
{
    if (!command_line->config && !has_last_good(instance))
        return -EINVAL;

    AUTO_CLOSE int operator_signals = signals_open(SIGHUP, SIGUSR2);
    int predecessor = find_predecessor(instance, command_line);
    int error = predecessor < 0 ? predecessor : start_threads();

    if (error) {
        config_free(command_line->config);
        return error;
    }
    signal(SIGPIPE, SIG_IGN);

    /* Now, before live changes are made to it. */
    AUTO_FREE char *text = command_line->config && is_regular_file(command_line->path)
                               ? last_good_text(command_line->path, command_line->config)
                               : NULL;
    const struct launch launch = {instance, argv, operator_signals, predecessor, text};

    error = command_line->config ? run(&launch, command_line, NULL) : -EINVAL;
    error = error ? resume_last_good(&launch, *command_line) : 0;
    instance_remove_file(instance, "lock");
    /* Only now, since without it a held lock is taken for a running daemon's. */
    instance_remove_file(instance, "release");
    return error;
}
