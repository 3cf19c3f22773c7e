/*
 * Walks the arguments of either program. Unlike getopt_long it accepts no abbreviation, which a
 * new key could make ambiguous, and takes a negative number for an operand.
 */
#pragma once

#include "config/text.h"

#define EXIT_MISUSE 2

/* Start from {.rest = argv + 1}. */
struct arguments {
    char *const *rest;
    bool flags_ended;
    const char *word;            /* the current argument */
    char flag[QUOTED_BYTES_MAX]; /* its part before any '='; empty for an operand */
    const char *attached;        /* its part after the '=', or NULL */
};

bool arguments_next(struct arguments *arguments);
/* Whether the current argument is this flag, in its long or its short form, if it has one. */
bool arguments_match(const struct arguments *arguments, const char *flag, const char *short_flag);
/* The flag's value: attached, or else the next argument unless that is a flag. NULL for none. */
const char *arguments_value(struct arguments *arguments);

/* Each stores what the current flag says. Returns NULL, or a message that the caller frees. */
char *arguments_take_once(struct arguments *arguments, const char **value);
char *arguments_take_switch(const struct arguments *arguments, bool *given);

/* An entry of --help. `rest` follows the name, and may be NULL. */
void arguments_print_help(int width, const char *name, const char *rest, const char *help);
/* Prints the cause, which it frees, and where to find help. Returns EXIT_MISUSE. */
int arguments_misuse(const char *program, char *cause);
