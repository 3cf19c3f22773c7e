/* What operators ask of the whole fleet: `set --fleet` and `fleet forget`. */
#include "base/loop.h"
#include "base/memory.h"
#include "config/text.h"
#include "fleet/state.h"

#define WITHDRAWALS_MAX (TRANSACTION_SIZE / 2)
/* By then a request that was not cancelled has timed out. */
#define EXPIRY_MS (2ULL * LINK_REQUEST_TIMEOUT_MS)

/* Returns a string to free, or NULL if this gateway has no such target. */
static char *local_value(const struct fleet *fleet, const char *target)
{
    return config_value(running_config(fleet), target, limit_key(target));
}

static char *set_locally(const struct fleet *fleet, const char *target, const char *value)
{
    return fleet->callbacks.set(fleet->callbacks.context, target, limit_key(target), value);
}

static bool differs_here(const struct fleet *fleet, const struct fleet_setting *setting)
{
    AUTO_FREE char *value = local_value(fleet, setting->target);

    return value && strcmp(value, setting->value) != 0;
}

void fleet_apply_settings(struct fleet *fleet)
{
    const struct replica *replica = &fleet->member.replica;

    for (const struct fleet_setting *setting = replica->settings; setting;
         setting = setting->hh.next) {
        if (setting->revision <= fleet->applied || !differs_here(fleet, setting))
            continue;

        AUTO_FREE char *fault = set_locally(fleet, setting->target, setting->value);

        if (fault)
            fleet_notify(fleet, setting->target, "cannot take the fleet's %s: %s",
                         limit_key(setting->target), fault);
    }
    fleet->applied = replica->revision;
}

void fleet_withdraw_settings(struct fleet *fleet)
{
    struct transaction *transaction = &fleet->transaction;

    for (const struct fleet_setting *setting = fleet->member.replica.settings;
         setting && transaction->operation_count < WITHDRAWALS_MAX; setting = setting->hh.next) {
        if (setting->revision > fleet->applied || !differs_here(fleet, setting))
            continue;
        transaction_require(transaction, must_format(KEY_SETTING, setting->target),
                            setting->revision);
        transaction_add(transaction, must_format(KEY_SETTING, setting->target), NULL);
    }
    if (transaction->operation_count)
        link_send(&fleet->link, transaction);
}

static char *check_online(const struct fleet *fleet)
{
    if (!fleet)
        return must_format(NO_FLEET_TEXT);
    if (fleet->commands[(fleet->command_count + 1) % FLEET_COMMANDS_MAX].deadline)
        return must_format("%d changes are waiting for etcd already", FLEET_COMMANDS_MAX);
    if (fleet->member.membership != MEMBERSHIP_OFFLINE)
        return NULL;
    return must_format("etcd is out of reach: %s",
                       *fleet->link.fault ? fleet->link.fault : "it has not answered yet");
}

static char *check_setting(const struct fleet *fleet, const char *target, const char *key)
{
    const struct replica *replica = &fleet->member.replica;

    if (strcasecmp(target, "conductor") == 0 || strcasecmp(key, limit_key(target)) != 0)
        return must_format("a fleet shares only a backend's MultiMax and a service's "
                           "TotalMultiMax; set anything else on each gateway");
    if (HASH_COUNT(replica->settings) == REPLICA_SETTINGS_MAX &&
        !replica_find_setting(replica, target))
        return must_format("%d limits are set for the fleet already; put them in the files",
                           REPLICA_SETTINGS_MAX);
    return NULL;
}

static void conclude(struct fleet_command *command, const json_t *reply, const char *fault)
{
    struct fleet *fleet = command->fleet;

    command->deadline = 0;
    command->fault = link_judge(&fleet->link, reply, fault);
    if (!command->before && !command->fault)
        fleet_notify(fleet, "", "fleet: forgot %s", command->subject);
    if (!command->before || !command->fault || fleet->in_background)
        return;

    AUTO_FREE char *now = local_value(fleet, command->subject);

    /* A `set` that etcd did not take is undone here too, unless it has been overwritten since. */
    if (now && strcmp(now, command->after) == 0)
        free(set_locally(fleet, command->subject, command->before));
}

static void on_reply(void *context, const json_t *reply, const char *fault)
{
    struct fleet_command *command = context;

    if (command->deadline)
        conclude(command, reply, fault);
}

static void clear(struct fleet_command *command)
{
    free(command->fault);
    free(command->subject);
    free(command->before);
    free(command->after);
}

/* Sends the fleet's transaction, and takes over the strings of `command`. Returns its number. */
static uint64_t send_command(struct fleet *fleet, struct fleet_command command)
{
    struct fleet_command *kept = &fleet->commands[++fleet->command_count % FLEET_COMMANDS_MAX];

    clear(kept);
    *kept = command;
    kept->fleet = fleet;
    kept->number = fleet->command_count;
    kept->deadline = clock_now() + EXPIRY_MS;
    link_request(&fleet->link, &fleet->transaction, on_reply, kept);
    return kept->number;
}

void fleet_expire_commands(struct fleet *fleet, uint64_t now)
{
    for (size_t i = 0; i < FLEET_COMMANDS_MAX; i++)
        if (fleet->commands[i].deadline && now >= fleet->commands[i].deadline)
            conclude(&fleet->commands[i], NULL, "it did not answer");
}

void fleet_free_commands(struct fleet *fleet)
{
    for (size_t i = 0; i < FLEET_COMMANDS_MAX; i++)
        clear(&fleet->commands[i]);
}

char *fleet_result(const struct fleet *fleet, uint64_t *awaited)
{
    const struct fleet_command *command = &fleet->commands[*awaited % FLEET_COMMANDS_MAX];
    bool overwritten = command->number != *awaited;

    if (!overwritten && command->deadline)
        return NULL;
    *awaited = 0;
    if (overwritten)
        return must_format("etcd's answer is no longer known; see `penstock fleet`");
    return command->fault ? must_format("%s", command->fault) : NULL;
}

char *fleet_set(struct fleet *fleet, const char *target, const char *key, const char *value,
                uint64_t *awaited)
{
    char *fault = check_online(fleet) ?: check_setting(fleet, target, key);

    if (fault)
        return fault;

    AUTO_FREE char *was = local_value(fleet, target);

    /* Setting it here first checks the value, and gives its canonical form. */
    fault = fleet->callbacks.set(fleet->callbacks.context, target, key, value);
    if (fault)
        return fault;
    transaction_add(&fleet->transaction, must_format(KEY_SETTING, target),
                    local_value(fleet, target));
    *awaited = send_command(fleet, (struct fleet_command){.subject = must_format("%s", target),
                                                          .before = must_format("%s", was),
                                                          .after = local_value(fleet, target)});
    return NULL;
}

char *fleet_forget(struct fleet *fleet, const char *member, bool *alive, uint64_t *awaited)
{
    char *fault = check_online(fleet);

    if (fault)
        return fault;

    const struct peer *peer = replica_find_peer(&fleet->member.replica, member);

    if (!peer || (!peer->token && !peer->claims))
        return must_format("the fleet has no member %s", quote(member).text);
    if (peer == fleet->member.replica.self && fleet->member.membership != MEMBERSHIP_CONTESTED)
        return must_format("%s is this gateway", member);
    *alive = peer->alive;
    if (peer->alive)
        return must_format("%s is alive: its lease has not run out", member);
    fleet_log_changes(fleet);
    member_forget(peer, &fleet->transaction);
    *awaited = send_command(fleet, (struct fleet_command){.subject = must_format("%s", member)});
    return NULL;
}
