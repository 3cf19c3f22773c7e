/* Text for people, kept within 80 columns. */
#pragma once

#include <jansson.h>

#include "config/text.h"

#define SCREEN_WIDTH 80

/* A label and its items, wrapped. It prints nothing if it gets no item. */
struct paragraph {
    const char *label;
    int indent; /* of the label */
    int margin; /* of the items */
    int column;
};

/* An item follows a comma, and is broken only if no line can hold it. */
__attribute__((format(printf, 2, 3))) void paragraph_add(struct paragraph *paragraph,
                                                         const char *format, ...);
void paragraph_end(struct paragraph *paragraph);

/* The lines of a block in `status` and `plan`. */
struct paragraph labelled(const char *label);
void add_figure(struct paragraph *line, const char *title, const json_t *object, const char *name);
void add_if_given(struct paragraph *line, const char *title, const json_t *object,
                  const char *name);
void add_unless_zero(struct paragraph *line, const char *title, const json_t *object,
                     const char *name);
/* A whole paragraph of one item. */
__attribute__((format(printf, 2, 3))) void print_remark(const char *label, const char *format, ...);

struct field_text {
    char text[256];
};

__attribute__((format(printf, 1, 2))) struct field_text text_format(const char *format, ...);

/* A string or number of the object, safe for a terminal; "-" if there is none. */
struct field_text field_text(const json_t *object, const char *name);
struct field_text value_text(const json_t *value);
json_int_t field_number(const json_t *object, const char *name);
bool has_field(const json_t *object, const char *name);
bool field_is_true(const json_t *object, const char *name);
bool field_equals(const json_t *object, const char *name, const char *text);

/* In a few characters: 12ms, 1.5s, 3m04s, 2h05m, 3d04h; and 999, 1.2k, 34M. */
struct field_text span_text(json_int_t milliseconds);
struct field_text amount_text(double amount);

/* What the state of a service or backend means; NULL while it is active. */
const char *admin_state_note(const json_t *object);
bool is_guard(const json_t *service);
/* Of a director: director, backup or spill. */
const char *role_of(const json_t *director);
/* ADDRESS:PORT, and /udp for a UDP session. */
struct field_text client_text(const json_t *connection);
/* SERVICE/BACKEND, or SERVICE while the connection has no backend. */
struct field_text destination_text(const json_t *connection);
/* "TARGET: N connections remain". */
void print_remaining(const char *target, json_int_t count);

/* With Jansson's flags, in ASCII, and followed by a newline. */
void print_json(const json_t *value, size_t flags);
