#include "daemon/overrides.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "config/settings.h"
#include "control/json_text.h"

#define FORMAT 1
/* A request is at most 4 KiB, and the spelling that is stored may be longer. */
#define RECORD_BYTES_MAX 16384
/* A file that has grown by less is not worth compacting. */
#define GROWTH_BYTES_MIN 4096

static const char *const command_names[OVERRIDE_COMMANDS] = {
    [OVERRIDE_SET] = "set",     [OVERRIDE_ADD] = "add",       [OVERRIDE_REMOVE] = "remove",
    [OVERRIDE_DRAIN] = "drain", [OVERRIDE_ENABLE] = "enable",
};

/* A set, an add or a remove. It owns its strings. */
struct override_entry {
    UT_hash_handle hh;
    char *id; /* the hash key: the target, and then a set's key or else the command */
    struct override change;
};

static struct override_entry *find(const struct overrides *overrides, const char *target,
                                   const char *key_or_command)
{
    AUTO_FREE char *id = must_format("%s %s", target, key_or_command);
    struct override_entry *entry;

    HASH_FIND_STR(overrides->changes, id, entry);
    return entry;
}

static void free_entry(struct override_entry *entry)
{
    free((char *)entry->change.target);
    free((char *)entry->change.key);
    free((char *)entry->change.value);
    free((char *)entry->change.was);
    free(entry->id);
    free(entry);
}

/* Returns whether there was an entry. */
static bool drop(struct overrides *overrides, struct override_entry *entry)
{
    if (!entry)
        return false;
    HASH_DEL(overrides->changes, entry);
    free_entry(entry);
    return true;
}

static char *copy(const char *text)
{
    return must_format("%s", text ?: "");
}

/* A key that is set again keeps its first `was`, which is the value in the configuration file. */
static void put(struct overrides *overrides, struct override change)
{
    const char *name = change.command == OVERRIDE_SET ? change.key : command_names[change.command];
    struct override_entry *entry = find(overrides, change.target, name);

    if (!entry) {
        entry = must_calloc(1, sizeof(*entry));
        entry->id = must_format("%s %s", change.target, name);
        entry->change = (struct override){change.command, copy(change.target), copy(change.key),
                                          NULL,           copy(change.was),    change.sorter};
        HASH_ADD_KEYPTR(hh, overrides->changes, entry->id, strlen(entry->id), entry);
    }
    free((char *)entry->change.value);
    entry->change.value = copy(change.value);
}

/* A removed backend loses its settings and its drain. One that was added live leaves no trace. */
static void merge(struct overrides *overrides, struct override change)
{
    if (change.command == OVERRIDE_SET || change.command == OVERRIDE_ADD) {
        put(overrides, change);
        return;
    }
    name_set_put(&overrides->drained, change.target, change.command == OVERRIDE_DRAIN);
    if (change.command != OVERRIDE_REMOVE)
        return;
    for (const struct setting *row = settings; row < settings + setting_count; row++)
        drop(overrides, find(overrides, change.target, row->key));
    if (!drop(overrides, find(overrides, change.target, command_names[OVERRIDE_ADD])))
        put(overrides, change);
}

static bool is_empty(const struct overrides *overrides)
{
    return !overrides->changes && !overrides->drained.first;
}

void overrides_init(struct overrides *overrides, const struct instance *instance)
{
    *overrides = (struct overrides){.path = instance_file(instance, "live"), .fd = -1};
}

void overrides_free(struct overrides *overrides)
{
    HASH_RELEASE(overrides->changes, free_entry);
    name_set_clear(&overrides->drained);
    free(overrides->path);
}

static void write_record(struct json_writer *writer, const struct override *change)
{
    write_open(writer, NULL, '{');
    write_text(writer, "command", command_names[change->command]);
    write_text(writer, "target", change->target);
    if (change->command == OVERRIDE_SET) {
        write_text(writer, "key", change->key);
        write_text(writer, "value", change->value);
        write_text(writer, "was", change->was);
    } else if (change->command == OVERRIDE_ADD) {
        write_flag(writer, "sorter", change->sorter);
        write_text(writer, "definition", change->value);
    }
    write_close(writer, '}');
}

static char *snapshot_text(const struct overrides *overrides)
{
    struct json_writer writer = {};

    write_open(&writer, NULL, '{');
    write_number(&writer, "format", FORMAT);
    write_open(&writer, "drained", '{');
    for (const struct name *name = overrides->drained.first; name; name = name->hh.next)
        write_flag(&writer, name->text, true);
    write_close(&writer, '}');
    write_open(&writer, "changes", '[');
    for (const struct override_entry *entry = overrides->changes; entry; entry = entry->hh.next)
        write_record(&writer, &entry->change);
    write_close(&writer, ']');
    write_close(&writer, '}');
    write_close(&writer, '\n');
    return writer.text;
}

static int write_snapshot(struct overrides *overrides)
{
    AUTO_FREE char *text = snapshot_text(overrides);
    int error = file_replace(overrides->path, text);

    if (!error)
        overrides->size = overrides->snapshot_size = strlen(text);
    return error;
}

void overrides_compact(struct overrides *overrides)
{
    if (overrides->size > overrides->snapshot_size)
        write_snapshot(overrides);
}

void overrides_save(struct overrides *overrides)
{
    overrides->size = 0;

    int error = is_empty(overrides) ? 0 : write_snapshot(overrides);

    if (error)
        log_failure(error, "live changes will not outlast this daemon: cannot write %s",
                    overrides->path);
    overrides_release(overrides);
}

static char *refusal(const struct overrides *overrides, int error)
{
    if (!error)
        return NULL;
    return must_format("nothing has changed, since a restart would undo it: cannot write %s: %s",
                       overrides->path, strerror(-error));
}

char *overrides_reserve_snapshot(const struct overrides *overrides)
{
    AUTO_FREE char *text = snapshot_text(overrides);

    return refusal(overrides, file_reserve(overrides->path, strlen(text) + RECORD_BYTES_MAX));
}

char *overrides_reserve_record(struct overrides *overrides, size_t extra)
{
    /* Someone may have deleted the file. */
    if (access(overrides->path, F_OK) != 0)
        overrides->size = 0;
    if (overrides->size > 2 * overrides->snapshot_size + GROWTH_BYTES_MIN)
        overrides_compact(overrides);

    int error = overrides->size ? 0 : write_snapshot(overrides);

    if (!error) {
        overrides->fd = open(overrides->path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
        error = overrides->fd < 0 ? -errno
                                  : -posix_fallocate(overrides->fd, (off_t)overrides->size,
                                                     (off_t)(RECORD_BYTES_MAX + 2 * extra));
    }
    if (error)
        overrides_release(overrides);
    return refusal(overrides, error);
}

void overrides_release(struct overrides *overrides)
{
    if (is_empty(overrides)) {
        unlink(overrides->path);
        overrides->size = 0;
    } else if (overrides->fd >= 0 && overrides->size &&
               ftruncate(overrides->fd, (off_t)overrides->size)) {
        overrides->size = 0;
    }
    close_indirect(&overrides->fd);
    overrides->fd = -1;
    file_release(overrides->path);
}

void overrides_record(struct overrides *overrides, struct override change)
{
    struct json_writer line = {};

    merge(overrides, change);
    write_record(&line, &change);
    write_close(&line, '\n');
    if (pwrite(overrides->fd, line.text, line.size, (off_t)overrides->size) == (ssize_t)line.size) {
        overrides->size += line.size;
        overrides_release(overrides);
    } else {
        overrides_save(overrides);
    }
    free(line.text);
}

static const char *text_of(const json_t *record, const char *field)
{
    return json_string_value(json_object_get(record, field)) ?: "";
}

static void read_record(struct overrides *overrides, const json_t *record)
{
    for (enum override_command command = 0; command < OVERRIDE_COMMANDS; command++)
        if (strcmp(text_of(record, "command"), command_names[command]) == 0)
            merge(overrides,
                  (struct override){
                      command, text_of(record, "target"), text_of(record, "key"),
                      text_of(record, command == OVERRIDE_ADD ? "definition" : "value"),
                      text_of(record, "was"), json_is_true(json_object_get(record, "sorter"))});
}

static bool read_file(struct overrides *overrides, FILE *file)
{
    json_auto_t *snapshot = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL);
    json_t *changes;
    json_t *drained;
    int format;

    if (json_unpack(snapshot, "{sisoso}", "format", &format, "drained", &drained, "changes",
                    &changes) ||
        format != FORMAT)
        return false;
    for (size_t i = 0; i < json_array_size(changes); i++)
        read_record(overrides, json_array_get(changes, i));
    /* After the changes: a backend may have been removed, added again, and then drained. */
    for (void *at = json_object_iter(drained); at; at = json_object_iter_next(drained, at))
        name_set_put(&overrides->drained, json_object_iter_key(at), true);
    /* A crash can leave half a record, or reserved room. Nobody was told that it was stored. */
    for (json_t *record; (record = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL));) {
        read_record(overrides, record);
        json_decref(record);
    }
    return true;
}

static char *apply(const struct override *change, struct config *config)
{
    struct config_target unused;

    if (change->command == OVERRIDE_ADD)
        return config_add_backend(config, change->target, change->sorter, change->value, &unused);
    if (change->command == OVERRIDE_REMOVE)
        return config_remove_backend(config, change->target, &unused);

    AUTO_FREE char *present = config_value(config, change->target, change->key);

    if (present && strcmp(present, change->was) != 0)
        return must_format("the configuration has changed %s to %s", change->key, present);
    return config_set(config, change->target, change->key, change->value, &unused);
}

void overrides_restore(struct overrides *overrides, struct config *config)
{
    FILE *file = fopen(overrides->path, "re");
    struct override_entry *entry;
    struct override_entry *next;

    if (file ? !read_file(overrides, file) : errno != ENOENT)
        log_line("%s is damaged or of another format, so its live changes are lost",
                 overrides->path);
    if (file)
        fclose(file);
    HASH_ITER(hh, overrides->changes, entry, next) {
        AUTO_FREE char *fault = apply(&entry->change, config);

        if (!fault)
            continue;
        log_line("%s: the live %s no longer applies: %s", entry->change.target,
                 command_names[entry->change.command], fault);
        drop(overrides, entry);
    }
    if (!is_empty(overrides))
        log_line("kept %u live changes and %u drained targets", HASH_COUNT(overrides->changes),
                 HASH_COUNT(overrides->drained.first));
}

static void explain_loss(const struct override *change, const struct config *config, FILE *messages)
{
    const char *target = change->target;
    bool exists = config_find(config, target, &(struct config_target){});
    AUTO_FREE char *value =
        exists && *change->key ? config_value(config, target, change->key) : NULL;

    if (value && strcmp(value, change->value) != 0)
        fprintf(messages, "%s: %s %s, set live, is replaced by the file's %s\n", target,
                change->key, change->value, value);
    else if (!exists && change->command == OVERRIDE_ADD)
        fprintf(messages, "%s: added live, is not in the file, and drains\n", target);
    else if (exists && change->command == OVERRIDE_REMOVE)
        fprintf(messages, "%s: removed live, is in the file, and is in use again\n", target);
}

void overrides_forget(struct overrides *overrides, const struct config *config, FILE *messages)
{
    for (const struct override_entry *entry = overrides->changes; entry; entry = entry->hh.next)
        explain_loss(&entry->change, config, messages);
    HASH_RELEASE(overrides->changes, free_entry);
}
