/* penstockd */
#include <stdlib.h>

#include "base/instance.h"
#include "base/log.h"
#include "base/memory.h"
#include "config/arguments.h"
#include "config/command_line.h"
#include "daemon/daemon.h"

int main(int argc, char **argv)
{
    log_writer_open();

    struct command_line command_line = command_line_parse(argc, argv);
    struct instance instance;

    /* EXIT_FAILURE is for a bad file, which the last good configuration may stand in for. */
    if (!command_line.config && command_line.exit_status != EXIT_FAILURE)
        return command_line.exit_status;

    AUTO_FREE char *misuse = instance_init(&instance, command_line.instance);

    if (misuse) {
        log_line("%s", misuse);
        config_free(command_line.config);
        return EXIT_MISUSE;
    }

    return daemon_run(&instance, &command_line, argv) ? EXIT_FAILURE : EXIT_SUCCESS;
}
