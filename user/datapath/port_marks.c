#include "datapath/port_marks.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <dirent.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/pins.h"

static void note_port(void *context, const void *key, const void *)
{
    bool *ports = context;
    const struct tuple *back = key;

    ports[ntohs(back->local_port)] = true;
}

int port_marks_in_use(const struct programs *programs, bool *ports)
{
    int error = map_walk(programs->map.returns, note_port, ports);

    return error ? error : map_walk(programs->map.session_returns, note_port, ports);
}

static void note_marks(const struct instance *other, bool *ports)
{
    struct conductor_state state;

    if (pins_read_conductor(other, &state) || state.format != STATE_FORMAT ||
        state.network_namespace != network_namespace_cookie())
        return;

    AUTO_CLOSE int fd = pins_open(other, "ports");
    AUTO_FREE struct port_roles *roles = must_calloc(1, sizeof(*roles));

    if (fd < 0 || bpf_map_lookup_elem(fd, &(__u32){}, roles))
        return;
    for (size_t port = 0; port < PORT_COUNT; port++)
        ports[port] |= (roles->of[port] & PORT_SOURCE) != 0;
}

void port_marks_of_others(const struct instance *instance, bool *ports)
{
    AUTO_FREE char *path = must_format("%s", instance->pin_directory);
    const char *root = dirname(path);
    DIR *directory = opendir(root);
    struct instance other = {};

    if (!directory)
        return;
    for (const struct dirent *entry = readdir(directory); entry; entry = readdir(directory)) {
        if (entry->d_name[0] == '.' || strcmp(entry->d_name, instance->name) == 0)
            continue;
        snprintf(other.pin_directory, PATH_MAX, "%s/%s", root, entry->d_name);
        note_marks(&other, ports);
    }
    closedir(directory);
}
