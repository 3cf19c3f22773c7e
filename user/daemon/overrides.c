#include "daemon/overrides.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

#define JOURNAL_FORMAT 1
/* A request is at most 4 KiB, and the spelling that is stored may be longer. */
#define CHANGE_BYTES_MAX 16384

static const char *text_of(const json_t *change, const char *field)
{
    const char *text = json_string_value(json_object_get(change, field));

    return text ? text : "";
}

static bool has(const json_t *change, const char *field, const char *text)
{
    return strcmp(text_of(change, field), text) == 0;
}

void journal_init(struct journal *journal, const struct instance *instance)
{
    *journal = (struct journal){instance, json_array(), json_object()};
}

void journal_free(struct journal *journal)
{
    json_decref(journal->changes);
    json_decref(journal->drained);
}

static char *as_text(const struct journal *journal)
{
    json_auto_t *all = json_pack("{sisOsO}", "format", JOURNAL_FORMAT, "drained", journal->drained,
                                 "changes", journal->changes);

    return must_exist(json_dumps(all, JSON_INDENT(1)));
}

char *journal_reserve(const struct journal *journal, size_t extra)
{
    AUTO_FREE char *path = instance_file(journal->instance, "live");
    AUTO_FREE char *text = as_text(journal);
    int error = file_reserve(path, strlen(text) + CHANGE_BYTES_MAX + extra);

    return error ? must_format("nothing has changed, since a restart would undo it: "
                               "cannot write %s: %s",
                               path, strerror(-error))
                 : NULL;
}

void journal_release(const struct journal *journal)
{
    AUTO_FREE char *path = instance_file(journal->instance, "live");

    file_release(path);
}

void journal_save(const struct journal *journal)
{
    AUTO_FREE char *path = instance_file(journal->instance, "live");

    if (!json_array_size(journal->changes) && !json_object_size(journal->drained)) {
        unlink(path);
        file_release(path);
        return;
    }

    AUTO_FREE char *text = as_text(journal);
    int error = file_replace(path, text);

    if (error)
        log_failure(error, "live changes will not outlast this daemon: cannot write %s", path);
}

static char *replay_one(const json_t *change, struct config *config)
{
    const char *target = text_of(change, "target");
    const char *key = text_of(change, "key");

    if (has(change, "command", "add"))
        return config_add_backend(config, target, json_is_true(json_object_get(change, "sorter")),
                                  text_of(change, "definition"));
    if (has(change, "command", "remove"))
        return config_remove_backend(config, target);

    AUTO_FREE char *present = config_value(config, target, key);

    if (present && !has(change, "was", present))
        return must_format("the configuration has changed %s to %s", key, present);
    return config_set(config, target, key, text_of(change, "value"), &(struct config_target){});
}

void journal_replay(struct journal *journal, struct config *config)
{
    AUTO_FREE char *path = instance_file(journal->instance, "live");
    json_t *all = json_load_file(path, 0, NULL);
    json_t *changes;
    json_t *drained;
    int format = 0;

    if (json_unpack(all, "{sisoso}", "format", &format, "drained", &drained, "changes", &changes) ||
        format != JOURNAL_FORMAT) {
        if (access(path, F_OK) == 0)
            log_line("%s is damaged or of another format, so its live changes are lost", path);
        json_decref(all);
        return;
    }
    json_object_update(journal->drained, drained);
    for (size_t i = 0; i < json_array_size(changes); i++) {
        json_t *change = json_array_get(changes, i);
        AUTO_FREE char *fault = replay_one(change, config);

        if (fault)
            log_line("%s: the live %s no longer applies: %s", text_of(change, "target"),
                     text_of(change, "command"), fault);
        else
            json_array_append(journal->changes, change);
    }
    if (json_array_size(journal->changes) || json_object_size(drained))
        log_line("kept %zu live changes and %zu drained targets", json_array_size(journal->changes),
                 json_object_size(drained));
    json_decref(all);
}

static void append(struct journal *journal, json_t *change)
{
    json_array_append_new(journal->changes, change);
    journal_save(journal);
}

void journal_add_set(struct journal *journal, const char *target, const char *key,
                     const char *value, const char *was)
{
    for (size_t i = 0; i < json_array_size(journal->changes); i++) {
        json_t *change = json_array_get(journal->changes, i);

        if (has(change, "target", target) && has(change, "key", key)) {
            json_object_set_new(change, "value", json_string(value));
            journal_save(journal);
            return;
        }
    }
    append(journal, json_pack("{ssssssssss}", "command", "set", "target", target, "key", key,
                              "value", value, "was", was));
}

void journal_add_backend(struct journal *journal, const char *target, bool sorter,
                         const char *definition)
{
    append(journal, json_pack("{sssssbss}", "command", "add", "target", target, "sorter", sorter,
                              "definition", definition));
}

void journal_remove_backend(struct journal *journal, const char *target)
{
    bool was_added = false;

    for (size_t i = json_array_size(journal->changes); i-- > 0 && !was_added;) {
        const json_t *change = json_array_get(journal->changes, i);

        if (!has(change, "target", target))
            continue;
        was_added = has(change, "command", "add");
        json_array_remove(journal->changes, i);
    }
    if (was_added)
        journal_save(journal);
    else
        append(journal, json_pack("{ssss}", "command", "remove", "target", target));
}

void journal_set_drained(struct journal *journal, json_t *drained)
{
    json_decref(journal->drained);
    journal->drained = drained;
}

static void explain_loss(const json_t *change, const struct config *config, FILE *messages)
{
    const char *target = text_of(change, "target");
    const char *key = text_of(change, "key");
    AUTO_FREE char *absent = config_resolve(config, target, &(struct config_target){});
    AUTO_FREE char *value = *key ? config_value(config, target, key) : NULL;

    if (value && !has(change, "value", value))
        fprintf(messages, "%s: %s %s, set live, is replaced by the file's %s\n", target, key,
                text_of(change, "value"), value);
    else if (absent && has(change, "command", "add"))
        fprintf(messages, "%s: added live, is not in the file, and drains\n", target);
    else if (!absent && has(change, "command", "remove"))
        fprintf(messages, "%s: removed live, is in the file, and is in use again\n", target);
}

void journal_yield_to(struct journal *journal, const struct config *config, FILE *messages)
{
    for (size_t i = 0; i < json_array_size(journal->changes); i++)
        explain_loss(json_array_get(journal->changes, i), config, messages);
    json_array_clear(journal->changes);
}
