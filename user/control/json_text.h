/*
 * JSON as text, for a status. With 10,000 backends that has 400,000 values, and building, dumping
 * or parsing them as a tree takes ten times as long. Jansson still does all the escaping.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* Start from {}, and free `text`, which is compact, ASCII and ends in a NUL. */
struct json_writer {
    char *text;
    size_t size;
    size_t capacity;
};

/* A key needs no escaping. It is NULL in an array and at the top. */
void write_open(struct json_writer *writer, const char *key, char bracket);
void write_close(struct json_writer *writer, char bracket);
void write_number(struct json_writer *writer, const char *key, uint64_t number);
void write_limit(struct json_writer *writer, const char *key, uint64_t limit);
void write_flag(struct json_writer *writer, const char *key, bool flag);
void write_text(struct json_writer *writer, const char *key, const char *text);
/* Takes ownership of `value`. */
void write_json(struct json_writer *writer, const char *key, json_t *value);
/* Adds the members that another writer holds. */
void write_members(struct json_writer *writer, const struct json_writer *members);

/* Compact JSON laid out with an indent of 2, in printable ASCII. The caller frees it. */
char *json_text_indent(const char *compact);
