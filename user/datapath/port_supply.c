#include "datapath/port_supply.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <dirent.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/pins.h"

/* Some servers trust a client for its port if that is below this. */
#define FIRST_UNPRIVILEGED_PORT 1024

static void note_port(void *context, const void *key, const void *)
{
    bool *ports = context;
    const struct tuple *back = key;

    ports[ntohs(back->local_port)] = true;
}

/* Sets `ports[port]` for those that this instance's flows and sessions have. */
static int port_marks_in_use(const struct programs *programs, bool *ports)
{
    int error = map_walk(programs->map.returns, note_port, ports);

    return error ?: map_walk(programs->map.session_returns, note_port, ports);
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

/* The same for those that other instances of this network namespace have marked PORT_SOURCE. */
static void port_marks_of_others(const struct instance *instance, bool *ports)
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

static char *read_setting(const char *path)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t capacity = 0;

    if (!file)
        return NULL;
    if (getline(&line, &capacity, file) < 0) {
        free(line);
        line = NULL;
    }
    fclose(file);
    return line;
}

static void set_allowed(struct port_supply *supply, unsigned long low, unsigned long high,
                        bool allowed)
{
    for (unsigned long port = MAX(low, supply->range.low); port <= MIN(high, supply->range.high);
         port++) {
        supply->usable_count += (size_t)(allowed - supply->allowed[port]);
        supply->allowed[port] = allowed;
        supply->usable[port] = allowed && supply->has_block[port / PORT_BLOCK_SIZE];
    }
}

/* The text is "LOW HIGH", and then the reserved ports, as in "8080,9000-9100". */
static void apply_host_settings(struct port_supply *supply)
{
    char *rest;
    unsigned long low = strtoul(supply->host_settings, &rest, 10);
    unsigned long high = strtoul(rest, &rest, 10);

    set_allowed(supply, 0, PORT_COUNT, true);
    set_allowed(supply, low, high, false);
    while (*rest && (low = strtoul(rest + 1, &rest, 10))) {
        high = *rest == '-' ? strtoul(rest + 1, &rest, 10) : low;
        set_allowed(supply, low, high, true);
    }
}

void port_supply_refresh(struct port_supply *supply)
{
    AUTO_FREE char *range = read_setting("/proc/sys/net/ipv4/ip_local_port_range");
    AUTO_FREE char *reserved = read_setting("/proc/sys/net/ipv4/ip_local_reserved_ports");

    supply->exhausted = false;
    if (!range || !reserved)
        return; // NOLINT(clang-analyzer-unix.Malloc): AUTO_FREE frees them

    char *settings = must_format("%s%s", range, reserved);
    bool changed = !supply->host_settings || strcmp(settings, supply->host_settings) != 0;

    free(supply->host_settings);
    supply->host_settings = settings;
    if (changed)
        apply_host_settings(supply);
}

/* An abstract socket name belongs to one process in the network namespace, until it ends. */
static int claim(unsigned low, unsigned high)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int length =
        snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "penstock/ports/%u-%u", low, high);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd >= 0 &&
        bind(fd, (struct sockaddr *)&name, offsetof(struct sockaddr_un, sun_path) + 1 + length)) {
        close(fd);
        return -1;
    }
    return fd;
}

/* The part of a block that lies in the range. */
struct block {
    unsigned index;
    unsigned low;
    unsigned size;
};

static struct block block_at(const struct port_supply *supply, unsigned index)
{
    unsigned low = MAX(index * PORT_BLOCK_SIZE, supply->range.low);
    unsigned end = MIN((index + 1) * PORT_BLOCK_SIZE, supply->range.high + 1U);

    return (struct block){index, low, end > low ? end - low : 0};
}

static bool has_any(const bool *ports, struct block block)
{
    return memchr(&ports[block.low], true, block.size);
}

static bool claim_block(struct port_supply *supply, struct block block)
{
    supply->claims[block.index] = claim(block.low, block.low + block.size - 1);
    if (supply->claims[block.index] < 0)
        return false;
    supply->has_block[block.index] = true;
    for (unsigned port = block.low; port < block.low + block.size; port++) {
        supply->roles->of[port] |= PORT_SOURCE;
        supply->usable[port] = supply->allowed[port];
    }
    return true;
}

/* Shuffled, so that a port is as hard to guess as the host's own. */
static void list_block(struct port_supply *supply, struct block block)
{
    uint16_t *ports = &supply->claimed[supply->claimed_count];

    for (unsigned i = 0; i < block.size; i++) {
        unsigned other = arc4random_uniform(i + 1);

        ports[i] = ports[other];
        ports[other] = block.low + i;
    }
    supply->claimed_count += block.size;
    supply->is_listed[block.index] = true;
}

static bool list_another_block(struct port_supply *supply)
{
    AUTO_FREE bool *foreign = must_calloc(PORT_COUNT, sizeof(bool));
    unsigned first = arc4random_uniform(PORT_BLOCKS);

    port_marks_of_others(supply->instance, foreign);
    for (unsigned i = 0; i < PORT_BLOCKS; i++) {
        struct block block = block_at(supply, (first + i) % PORT_BLOCKS);

        if (supply->is_listed[block.index] || !has_any(supply->allowed, block))
            continue;
        if (supply->has_block[block.index] ||
            (!has_any(foreign, block) && claim_block(supply, block))) {
            list_block(supply, block);
            return true;
        }
    }
    return false;
}

uint16_t port_supply_at(struct port_supply *supply, size_t index)
{
    if (index >= supply->claimed_count && !supply->exhausted)
        supply->exhausted = !list_another_block(supply);
    return index < supply->claimed_count ? supply->claimed[index] : 0;
}

/*
 * These blocks are not listed first, since backends hold many of their ports in TIME_WAIT. A port
 * whose block cannot be had keeps its mark for its connection, and is not used again.
 */
static void reclaim(struct port_supply *supply, const struct programs *programs)
{
    AUTO_FREE bool *in_use = must_calloc(PORT_COUNT, sizeof(bool));

    if (port_marks_in_use(programs, in_use))
        return;
    for (unsigned index = 0; index < PORT_BLOCKS; index++)
        if (has_any(in_use, block_at(supply, index)))
            claim_block(supply, block_at(supply, index));
    for (unsigned port = 0; port < PORT_COUNT; port++)
        if (!in_use[port] && !supply->has_block[port / PORT_BLOCK_SIZE])
            supply->roles->of[port] &= ~PORT_SOURCE;
}

void port_supply_open(struct port_supply *supply, struct port_range range,
                      const struct programs *programs, const struct instance *instance)
{
    supply->range = range.low ? range : (struct port_range){FIRST_UNPRIVILEGED_PORT, UINT16_MAX};
    supply->instance = instance;
    supply->roles = programs->ports;
    for (size_t block = 0; block < PORT_BLOCKS; block++)
        supply->claims[block] = -1;
    port_supply_refresh(supply);
    reclaim(supply, programs);
    /* One block now, before a busier instance has taken them all. */
    port_supply_at(supply, 0);
}

void port_supply_release_claims(struct port_supply *supply)
{
    for (size_t block = 0; supply->roles && block < PORT_BLOCKS; block++) {
        close_indirect(&supply->claims[block]);
        supply->claims[block] = -1;
    }
}

void port_supply_close(struct port_supply *supply)
{
    port_supply_release_claims(supply);
    free(supply->host_settings);
}
