#include "datapath/fallback.h"

#include <uthash.h>

#include "base/memory.h"

struct client_count {
    struct client_key key;
    struct count count;
    UT_hash_handle hh;
};

struct fallback {
    struct conductor_state conductor;
    struct doorbell doorbell;
    struct client_count *clients;
    struct service_state services[SERVICES_MAX];
};

static struct fallback *fallback_of(const struct programs *programs)
{
    return CONTAINER_OF(programs->conductor, struct fallback, conductor);
}

static enum command_result count_client(struct fallback *fallback,
                                        const struct flow_command *command)
{
    struct client_key key = client_key_for(command->flow.service, &command->tuple.remote);
    uint32_t limit = command->opcode == OP_TAKE_CLIENT
                         ? fallback->services[key.service].max_per_client
                         : UNLIMITED;
    enum command_result result = COMMAND_DONE;
    struct client_count *entry;

    HASH_FIND(hh, fallback->clients, &key, sizeof(key), entry);
    if (!entry) {
        entry = must_calloc(1, sizeof(*entry));
        entry->key = key;
        HASH_ADD(hh, fallback->clients, key, sizeof(key), entry);
    }
    if (command->opcode == OP_RELEASE_CLIENT)
        entry->count.open--;
    else if (count_take(&entry->count, limit, count_step(1, 0)) != TAKE_DONE)
        result = COMMAND_DECLINED;
    if (!entry->count.open) {
        HASH_DEL(fallback->clients, entry);
        free(entry);
    }
    return result;
}

static enum command_result run(struct programs *programs, struct flow_command *command)
{
    switch (command->opcode) {
    case OP_TAKE_CLIENT:
    case OP_COUNT_CLIENT:
    case OP_RELEASE_CLIENT:
        return count_client(fallback_of(programs), command);
    case OP_ENTER:
        command->metadata.relay_reason = RELAY_REASON_NO_EBPF;
        return COMMAND_DONE;
    default:
        return COMMAND_GONE;
    }
}

void fallback_open(struct programs *programs)
{
    struct fallback *fallback = must_calloc(1, sizeof(*fallback));

    programs->unavailable =
        programs->unavailable ?: "the daemon lacks the privilege to load eBPF programs";
    programs->conductor = &fallback->conductor;
    programs->services = fallback->services;
    programs->doorbell = &fallback->doorbell;
    programs->run = run;
    programs->map.reports = programs->map.closing = -1;
}

void fallback_close(struct programs *programs)
{
    if (programs->run == run)
        free(fallback_of(programs));
}
