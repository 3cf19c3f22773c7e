#include <stdlib.h>

#include "base/memory.h"
#include "cli.h"
#include "config/config.h"
#include "config/text.h"

int run_check(const struct call *call)
{
    struct config *config = config_load(call->operands[0], stderr);
    AUTO_FREE char *path = text_printable(call->operands[0]);
    size_t directors = 0;
    size_t sorters = 0;
    size_t guards = 0;

    if (!config)
        return EXIT_FAILURE;
    for (size_t i = 0; i < config->service_count; i++) {
        directors += config->services[i].director_count;
        sorters += config->services[i].sorter_count;
        guards += config->services[i].guard_count;
    }
    printf("%s: ok, %zu service%s, %zu director%s, %zu sorter%s", path, config->service_count,
           plural(config->service_count), directors, plural(directors), sorters, plural(sorters));
    if (guards)
        printf(", %zu guard%s", guards, plural(guards));
    putchar('\n');
    config_free(config);
    return EXIT_SUCCESS;
}
