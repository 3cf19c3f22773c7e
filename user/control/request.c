#include "control/request.h"

#include <stdlib.h>
#include <string.h>

#include "config/json.h"

#define ERROR_MAX 1024

/* Takes ownership of `reply`. */
static char *as_line(json_t *reply)
{
    char *line = must_exist(json_dumps(reply, JSON_COMPACT));

    json_decref(reply);
    return line;
}

static char *with_error(json_t *reply, char *fault)
{
    fault[strnlen(fault, ERROR_MAX)] = '\0';
    AUTO_FREE char *text = text_ascii(fault);

    free(fault);
    put(reply, "ok", json_false());
    put_text(reply, "error", text);
    return as_line(reply);
}

char *control_error(char *fault)
{
    return with_error(json_object(), fault);
}

/* The functions that return `char *` return NULL, or a message that the caller frees. */
static char *check_field_name(const struct command *command, const char *name)
{
    struct spelling spelling = {.word = name};

    if (strcmp(name, "command") == 0)
        return NULL;
    for (size_t i = 0; i < COMMAND_FIELDS_MAX && command->fields[i].name; i++) {
        if (strcmp(name, command->fields[i].name) == 0)
            return NULL;
        spelling_offer(&spelling, command->fields[i].name);
    }
    return spelling_complain(&spelling, "unknown field");
}

/* What the value should have been, or NULL if it is that. */
static const char *mismatch(const json_t *value, enum field_type type)
{
    if (type == FIELD_COUNT)
        return json_is_integer(value) && json_integer_value(value) >= 0 ? NULL : "a whole number";
    if (type == FIELD_SWITCH)
        return json_is_boolean(value) ? NULL : "true or false";
    if (type == FIELD_TEXT_OR_INTEGER)
        return json_is_string(value) || json_is_integer(value) ? NULL : "a string or an integer";
    return json_is_string(value) ? NULL : "a string";
}

static char *check_field(json_t *request, const struct field *field)
{
    const json_t *given = json_object_get(request, field->name);

    if (!given)
        return field->optional ? NULL : must_format("the field '%s' is missing", field->name);
    const char *wanted = mismatch(given, field->type);

    if (wanted)
        return must_format("the field '%s' must be %s", field->name, wanted);
    if (field->type == FIELD_TEXT_OR_INTEGER && json_is_integer(given))
        put(request, field->name, json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(given)));
    return NULL;
}

static char *run(const struct command *command, json_t *request, const struct call *call)
{
    char *fault = NULL;

    for (void *at = json_object_iter(request); at && !fault;
         at = json_object_iter_next(request, at))
        fault = check_field_name(command, json_object_iter_key(at));
    for (size_t i = 0; i < COMMAND_FIELDS_MAX && command->fields[i].name && !fault; i++)
        fault = check_field(request, &command->fields[i]);
    return fault ?: command->run(call);
}

static char *dispatch(json_t *request, const struct call *call)
{
    struct spelling spelling = {.word = json_string_value(json_object_get(request, "command"))};

    if (!spelling.word)
        return must_format("a request is an object with a string in the field 'command'");
    for (size_t i = 0; i < control_command_count; i++) {
        if (strcmp(spelling.word, control_commands[i].name) == 0)
            return run(&control_commands[i], request, call);
        spelling_offer(&spelling, control_commands[i].name);
    }
    return spelling_complain(&spelling, "unknown command");
}

/* Jansson recurses, and its own limit is fixed at 2048 levels. */
static bool is_too_deep(const char *line, size_t length)
{
    bool in_string = false;
    int depth = 0;

    for (size_t i = 0; i < length && depth <= CONTROL_DEPTH_MAX; i++) {
        if (line[i] == '"')
            in_string = !in_string;
        else if (in_string)
            i += line[i] == '\\';
        else
            depth += (line[i] == '[' || line[i] == '{') - (line[i] == ']' || line[i] == '}');
    }
    return depth > CONTROL_DEPTH_MAX;
}

static bool is_blank(const char *line, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (line[i] != ' ' && line[i] != '\t' && line[i] != '\r')
            return false;
    return true;
}

static char *answer(const struct control_handlers *handlers, struct client_state *state,
                    json_t *request)
{
    struct json_writer line = {};
    struct call call = {handlers->ops, handlers, state, request, json_pack("{s:b}", "ok", true),
                        &line};

    write_open(&line, NULL, '{');
    write_flag(&line, "ok", true);
    char *fault = dispatch(request, &call);

    json_decref(request);
    if (fault || json_object_size(call.reply) > 1) {
        free(line.text);
        return fault ? with_error(call.reply, fault) : as_line(call.reply);
    }
    json_decref(call.reply);
    write_close(&line, '}');
    return line.text;
}

char *control_answer(const struct control_handlers *handlers, struct client_state *state,
                     const char *line, size_t length)
{
    json_error_t error;

    if (is_blank(line, length))
        return NULL;
    if (is_too_deep(line, length))
        return control_error(
            must_format("the request is nested more than %d deep", CONTROL_DEPTH_MAX));
    json_t *request = json_loadb(line, length, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &error);

    if (!request)
        return control_error(
            must_format("invalid JSON at byte %d: %s", error.position, error.text));
    return answer(handlers, state, request);
}
