#include "config/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config/addresses.h"
#include "config/config.h"
#include "config/text.h"
#include "config/values.h"

#define NAMED(block_scope, block, field, status_name, value_type)                                  \
    .scope = (block_scope), .name = (status_name), .offset = offsetof(struct block, field),        \
    .type = &(value_type)
#define FIELD(block_scope, block, field, value_type, text)                                         \
    NAMED(block_scope, block, field, #field, value_type), .initial = (text),                       \
        .size = sizeof(((struct block *)0)->field)
/* A list's field is its pointer and the count after that. */
#define LIST(field, status_name, type)                                                             \
    NAMED(SCOPE_SERVICE, service_config, field, status_name, type), .initial = "none",             \
        .size = sizeof(void *) + sizeof(size_t)
#define CONDUCTOR(field, type, initial) FIELD(SCOPE_CONDUCTOR, config, field, type, initial)
#define SERVICE(field, type, initial) FIELD(SCOPE_SERVICE, service_config, field, type, initial)
#define BACKEND(field, type, initial) FIELD(SCOPE_BACKEND, backend_config, field, type, initial)
#define SPECIAL(block_scope, setting_kind, flag, text)                                             \
    .scope = (block_scope), .kind = (setting_kind), .name = (flag), .placeholder = (text)
#define PART(field, flag, value_type, text)                                                        \
    NAMED(SCOPE_CONDUCTOR, config, field, flag, value_type), .initial = (text),                    \
        .size = sizeof(((struct config *)0)->field), .unlisted = true
#define RULES(setting_kind, flag, value_type)                                                      \
    NAMED(SCOPE_SERVICE, service_config, access_rules, flag, value_type), .kind = (setting_kind),  \
        .unlisted = true
#define TEXT(word, allowed) .placeholder = (word), .bounds.marks = (allowed)
#define GUARDS_ONLY .applies_to = FOR_GUARDS
#define GUARDS_TOO .applies_to = FOR_ALL_SERVICES
#define LIVE .live = true
#define RESTART .needs_restart = true
#define OR_UNLIMITED .bounds.unlimited = true
#define POSITIVE .bounds.least = 1
#define RANGE(low, high) .bounds.least = (low), .bounds.most = (high)
#define PORT RANGE(1, UINT16_MAX)
#define INTERVAL .bounds.least = 10

const struct setting settings[] = {
    {"Service", SPECIAL(SCOPE_CONDUCTOR, SETTING_SERVICE, NULL, "NAME")},
    {"Include", SPECIAL(SCOPE_CONDUCTOR, SETTING_INCLUDE, NULL, "PATH"), .verbatim = true},

    {"Listen", SPECIAL(SCOPE_SERVICE, SETTING_LISTEN, "listen", "[udp] [ADDRESS]:PORT"),
     .help = "where clients connect"},
    {"SortListen",
     SPECIAL(SCOPE_SERVICE, SETTING_SORT_LISTEN, "sort_listen", "[udp] [ADDRESS]:PORT"),
     .help = "where clients with heavy work connect"},
    {"Guard", SPECIAL(SCOPE_SERVICE, SETTING_GUARD, "guard", "[ADDRESS]:PORT"), GUARDS_ONLY,
     .help = "limit a server that listens here"},
    {"Director", SPECIAL(SCOPE_SERVICE, SETTING_DIRECTOR, "director", "ADDRESS:PORT"),
     .help = "a backend; the excess waits"},
    {"Sorter", SPECIAL(SCOPE_SERVICE, SETTING_SORTER, "sorter", "ADDRESS:PORT"),
     .help = "a backend for heavy work; the excess is refused"},
    {"MultiMax", BACKEND(multimax, multimax_type, "unlimited"), OR_UNLIMITED, LIVE,
     .help = "connections at once, or auto MIN MAX"},
    {"Source", SPECIAL(SCOPE_BACKEND, SETTING_SOURCE, "source", "ADDRESS"),
     .help = "an address to reach backends from"},
    {"Weight", BACKEND(weight, count_type, "1"), RANGE(1, 1000), LIVE,
     .help = "its share of the work"},
    {"Backup", BACKEND(backup, switch_type, "no"), LIVE, .directors_only = true,
     .help = "use it when the others are down"},
    {"Spill", BACKEND(spill, switch_type, "no"), LIVE, .directors_only = true,
     .help = "use it when the others are full"},
    {"SlowStart", BACKEND(slow_start, duration_type, "0"), LIVE,
     .help = "how long its limit ramps up"},
    {"SendProxy", BACKEND(send_proxy, proxy_version_type, "no"), LIVE,
     .help = "send a PROXY protocol header"},
    {"ResolveInterval", BACKEND(resolve_interval, duration_type, "5s"), INTERVAL, LIVE,
     .help = "time between look-ups of a host name"},
    {"ResolveFamily", BACKEND(resolve_family, resolve_family_type, "auto"), LIVE,
     .help = "which of its addresses to use"},

    {"Check", BACKEND(check, check_type, "none"), .unset = "none", LIVE,
     .help = "how to check its health"},
    {"CheckPort", BACKEND(check_port, count_type, "auto"), .unset = "auto", PORT, LIVE,
     .help = "the port to check"},
    {"CheckHost", BACKEND(check_host, text_type, "auto"), TEXT("HOST", "-._:[]"), .unset = "auto",
     LIVE, .help = "the Host of an HTTP check"},
    {"CheckStatus", BACKEND(check_status, check_status_type, "200-399"), LIVE,
     .help = "HTTP statuses that pass"},
    {"CheckInterval", BACKEND(check_interval, duration_type, "2s"), INTERVAL, LIVE,
     .help = "time between checks"},
    {"CheckDownInterval", BACKEND(check_down_interval, duration_type, "auto"), .unset = "auto",
     INTERVAL, LIVE, .help = "the same while it is down"},
    {"CheckTimeout", BACKEND(check_timeout, duration_type, "2s"), POSITIVE, LIVE,
     .help = "the longest that a check may take"},
    {"CheckRise", BACKEND(check_rise, count_type, "2"), RANGE(1, 1000), LIVE,
     .help = "passes in a row that bring it up"},
    {"CheckFall", BACKEND(check_fall, count_type, "3"), RANGE(1, 1000), LIVE,
     .help = "failures in a row that put it down"},
    {"CheckJitter", BACKEND(check_jitter, percent_type, "10%"), .bounds.most = 100, LIVE,
     .help = "how much the interval varies"},
    {"CheckStall", BACKEND(check_stall, duration_type, "unlimited"), POSITIVE, OR_UNLIMITED, LIVE,
     .help = "how long it may be full and silent"},
    {"CheckPassive", BACKEND(check_passive, switch_type, "yes"), LIVE,
     .help = "count clients' failed connects too"},
    {"OnDown", BACKEND(on_down, on_down_type, "keep"), LIVE,
     .help = "what becomes of its connections"},
    {"Agent", NAMED(SCOPE_BACKEND, backend_config, agent_port, "agent", agent_type),
     .size = sizeof(uint32_t), .initial = "none", .unset = "none", PORT, LIVE,
     .help = "where its agent reports the load"},
    {"AgentInterval", BACKEND(agent_interval, duration_type, "2s"), INTERVAL, LIVE,
     .help = "time between questions to the agent"},
    {"AgentSend", BACKEND(agent_send, text_type, "none"), TEXT("WORD", "-._:/@+"), .unset = "none",
     LIVE, .help = "a line to send to the agent"},

    {"MaxConnection", SERVICE(max_connection, count_type, "unlimited"), OR_UNLIMITED, LIVE,
     GUARDS_TOO, .help = "running and waiting connections"},
    {"MaxQueue", SERVICE(max_queue, count_type, "unlimited"), OR_UNLIMITED, LIVE,
     .help = "waiting connections"},
    {"MaxPerClient", SERVICE(max_per_client, count_type, "unlimited"), OR_UNLIMITED, LIVE,
     GUARDS_TOO, .help = "connections of one client"},
    {"QueueTimeout", SERVICE(queue_timeout, duration_type, "30s"), OR_UNLIMITED, LIVE,
     .help = "the longest wait for a slot"},
    {"ConnectTimeout", SERVICE(connect_timeout, duration_type, "5s"), POSITIVE, LIVE,
     .help = "the longest wait for a backend's answer"},
    {"ListenBacklog", SERVICE(listen_backlog, count_type, "4096"), OR_UNLIMITED, LIVE,
     .help = "the listeners' accept queue"},
    {"AbortHold", SERVICE(abort_hold, auto_duration_type, "auto"), LIVE,
     .help = "how long a slot outlasts a reset"},
    {"AbsorbTimeout", SERVICE(absorb_timeout, duration_type, "10m"), LIVE,
     .help = "how long work outlasts a closed client"},
    {"HalfClosedTimeout", SERVICE(half_closed_timeout, auto_duration_type, "auto"), POSITIVE,
     OR_UNLIMITED, LIVE, .help = "silence after the backend has closed"},
    {"AbandonOnClose", SERVICE(abandon_on_close, switch_type, "no"), LIVE,
     .help = "drop a waiter that sent data and closed"},
    {"Lane", SERVICE(lane, lane_type, "auto"), LIVE, .help = "how the bytes travel"},
    {"ProbeAfter", SERVICE(probe_after, duration_type, "60s"), .bounds.least = 1000, LIVE,
     .help = "silence before keep-alive probes"},
    {"LogConnections", SERVICE(log_connections, switch_type, "no"), LIVE,
     .help = "log a line as each connection ends"},
    {"Allow", RULES(SETTING_ALLOW, "allow", allow_type), LIVE, GUARDS_TOO,
     .help = "admit these clients, and deny the unmatched"},
    {"Deny", RULES(SETTING_DENY, "deny", deny_type), LIVE, GUARDS_TOO,
     .help = "refuse these clients"},
    {"Balance", SERVICE(balance, balance_type, "least-load"), LIVE,
     .help = "how a backend is chosen"},
    {"TotalMultiMax", SERVICE(total_multimax, count_type, "unlimited"), OR_UNLIMITED, LIVE,
     .help = "slots of all directors together"},
    {"SpillAfter", SERVICE(spill_after, duration_type, "0"), LIVE,
     .help = "the wait before Spill directors serve"},
    {"Reserve", SERVICE(reserve, count_type, "0"), LIVE, GUARDS_TOO,
     .help = "places kept for it under the conductor"},
    {"Priority", LIST(priorities, "priority", priority_type), LIVE,
     .help = "serve these clients first, lowest N first"},
    {"PriorityAging", SERVICE(priority_aging, duration_type, "5s"), POSITIVE, LIVE,
     .help = "the wait that makes up for one step"},
    {"FairShare", SERVICE(fair_share, switch_type, "no"), LIVE,
     .help = "waiting clients take turns"},
    {"IdleTimeout", SERVICE(idle_timeout, idle_timeout_type, "off"), .unset = "off", POSITIVE, LIVE,
     .help = "reset idle connections, sooner when full"},
    {"AcceptProxy", LIST(proxies, "accept_proxy", accept_proxy_type), LIVE,
     .help = "these clients send a PROXY header"},
    {"SessionTimeout", SERVICE(session_timeout, duration_type, "10s"), POSITIVE, LIVE,
     .help = "the silence that ends a UDP session"},
    {"Replies", SERVICE(replies, count_type, "unlimited"), RANGE(0, UINT8_MAX), OR_UNLIMITED, LIVE,
     .help = "answers to each UDP request"},
    {"Observe", SERVICE(observe, switch_type, "no"), LIVE, GUARDS_ONLY,
     .help = "a guard counts, and refuses nobody"},
    {"Cgroup", SERVICE(cgroup, path_type, "none"), .placeholder = "PATH", .unset = "none",
     .verbatim = true, GUARDS_ONLY, .help = "where a guard attaches"},

    {"MaxConnection", CONDUCTOR(max_connection, count_type, "unlimited"), OR_UNLIMITED, LIVE,
     .help = "connections of all services"},
    {"MaxFlows", CONDUCTOR(max_flows, count_type, "262144"), .unlisted = true, RANGE(64, 16777216),
     RESTART, .help = "the size of the kernel's tables"},
    {"SourcePorts", CONDUCTOR(source_ports, port_range_type, "auto"), .unset = "auto", RESTART,
     .help = "ports to reach backends from"},
    {"StopTimeout", CONDUCTOR(stop_timeout, duration_type, "30s"), LIVE,
     .help = "grace for relayed connections at a stop"},
    {"AutoResume", CONDUCTOR(auto_resume, switch_type, "yes"),
     .help = "adopt what the last daemon left open"},
    {"Http", CONDUCTOR(http, http_address_type, "off"), .unset = "off",
     .help = "where to serve metrics and status"},
    {"ControlGroup", CONDUCTOR(control_group, group_type, "none"), .unset = "none",
     .help = "a group that may use the control socket"},
    {"Pool", PART(pools[POOL_TCP], "pool", pool_type, "tcp 1024 unlimited 1024"), .variant = "tcp",
     RANGE(1, CONFIG_POOL_MAX), OR_UNLIMITED, RESTART, .help = "memory for tickets"},
    {"Pool", PART(pools[POOL_UDP], "pool", pool_type, "udp 256 65536 256"), .variant = "udp",
     RANGE(1, CONFIG_POOL_MAX), RESTART},
    {"Mode", CONDUCTOR(mode, mode_type, "auto"), LIVE, .help = "how the daemon waits for events"},
    {"ModeThresholds", CONDUCTOR(mode_thresholds, thresholds_type, "60000 200000"), LIVE,
     .help = "events a second for each mode"},
    {"Workers", CONDUCTOR(workers, count_type, "auto"), .unset = "auto",
     RANGE(1, CONFIG_WORKERS_MAX), RESTART, .help = "threads for the relay lane"},
    {"SpreadAbove", CONDUCTOR(spread_above, percent_type, "50%"), .bounds.most = 100, LIVE,
     .help = "a thread's load at which relays move"},
    {"Fleet", NAMED(SCOPE_CONDUCTOR, config, fleet, "fleet", fleet_type), .initial = "none",
     .unset = "none", .size = offsetof(struct fleet_config, trust), .unlisted = true, RESTART,
     .help = "share each MultiMax through etcd"},
    {"FleetMember", PART(fleet.member, "fleet_member", text_type, "auto"), TEXT("NAME", "-._:/@"),
     .unset = "auto", RESTART, .help = "this gateway's name in the fleet"},
    {"FleetTrust", PART(fleet.trust, "fleet_trust", path_type, "none"), .unset = "none",
     .verbatim = true, RESTART, .help = "certificates that vouch for etcd"},
    {"FleetCertificate", PART(fleet.certificate, "fleet_certificate", path_type, "none"),
     .unset = "none", .verbatim = true, RESTART, .help = "this gateway's certificate"},
    {"FleetKey", PART(fleet.key, "fleet_key", path_type, "none"), .unset = "none", .verbatim = true,
     RESTART, .help = "that certificate's private key"},
};

const size_t setting_count = ARRAY_SIZE(settings);

const struct setting *setting_find(const char *key, enum scope innermost)
{
    const struct setting *found = NULL;
    int initial = toupper((unsigned char)key[0]);

    for (const struct setting *row = settings; row < settings + setting_count; row++)
        if (row->scope <= innermost && (!found || row->scope > found->scope) &&
            row->key[0] == initial && strcasecmp(row->key, key) == 0)
            found = row;
    return found;
}

const struct setting *setting_variant(const struct setting *setting, const char *value)
{
    for (const struct setting *row = setting;
         row < settings + setting_count && row->variant && strcmp(row->key, setting->key) == 0;
         row++)
        if (strncasecmp(value, row->variant, strlen(row->variant)) == 0)
            return row;
    return setting;
}

bool setting_suits(const struct setting *setting, bool guard)
{
    return setting->scope == SCOPE_CONDUCTOR ||
           setting->applies_to != (guard ? FOR_LISTENERS : FOR_GUARDS);
}

bool setting_is_address(const struct setting *setting)
{
    return setting->kind == SETTING_LISTEN || setting->kind == SETTING_SORT_LISTEN ||
           setting->kind == SETTING_GUARD;
}

static struct spelling spell_key(const char *word)
{
    struct spelling spelling = {.word = word};

    for (size_t i = 0; i < setting_count; i++)
        spelling_offer(&spelling, settings[i].key);
    return spelling;
}

const struct setting *setting_nearest(const char *word)
{
    const char *key = spell_key(word).best;

    return key ? setting_find(key, SCOPE_BACKEND) : NULL;
}

char *setting_unknown(const char *word)
{
    struct spelling spelling = spell_key(word);

    return spelling_complain(&spelling, "unknown key");
}

const char *setting_placeholder(const struct setting *setting)
{
    return setting->placeholder ?: setting->type->placeholder;
}

char *setting_store(const struct setting *setting, void *fields, const char *word)
{
    void *field = (char *)fields + setting->offset;

    if (!setting->unset || strcasecmp(word, setting->unset) != 0)
        return fault_about(setting->key, ": ", setting->type->parse(word, &setting->bounds, field));
    memset(field, 0, setting->size);
    return NULL;
}

char *setting_extend(const struct setting *setting, void *fields, const char *value)
{
    return fault_about(setting->key, ": ",
                       setting->type->extend(value, (char *)fields + setting->offset));
}

size_t setting_words(const struct setting *setting, const char *first)
{
    const struct value_type *type = setting->type;

    if (setting_is_address(setting))
        return is_protocol(first) ? 2 : 1;
    return !type || !type->words || (type->stands_alone && type->stands_alone(first)) ? 1
                                                                                      : type->words;
}

static bool is_unset(const struct setting *setting, const void *fields)
{
    const char *field = (const char *)fields + setting->offset;

    for (size_t i = 0; setting->unset && i < setting->size; i++)
        if (field[i])
            return false;
    return setting->unset != NULL;
}

char *setting_text(const struct setting *setting, const void *fields)
{
    if (is_unset(setting, fields))
        return must_format("%s", setting->unset);
    AUTO_FREE char *text = setting->type->text((const char *)fields + setting->offset);

    return must_format("%s%s%s", setting->variant ?: "", setting->variant ? " " : "", text);
}

void settings_initialize(enum scope scope, void *fields)
{
    for (const struct setting *row = settings; row < settings + setting_count; row++)
        if (row->scope == scope && row->initial)
            free(setting_store(row, fields, row->initial));
}

struct service_config config_default_service(void)
{
    struct service_config service = {};

    settings_initialize(SCOPE_SERVICE, &service);
    settings_initialize(SCOPE_BACKEND, &service.defaults);
    return service;
}

json_t *setting_describe(const struct setting *setting, const void *fields)
{
    if (setting->type->describe && !is_unset(setting, fields))
        return setting->type->describe((const char *)fields + setting->offset);
    AUTO_FREE char *text = setting_text(setting, fields);

    return json_string(text);
}
