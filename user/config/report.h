/* Errors and warnings, gathered so that they can be listed in the order of the input. */
#pragma once

#include <limits.h>
#include <stdio.h>

#define REPORT_MESSAGES_MAX 50

struct origin {
    const char *name; /* a file or a flag */
    unsigned line;    /* 0: none */
    unsigned order;   /* rises through the whole input */
};

struct message {
    char *text;
    unsigned order;
};

struct report {
    struct message messages[2 * REPORT_MESSAGES_MAX]; /* sorted by `order` */
    unsigned message_count;
    unsigned errors;
    unsigned warnings;
    unsigned faults; /* errors, with the repeated and the muted ones */
    bool muted;      /* while parsing continues after an error, to avoid follow-up errors */
    bool stopped;    /* a limit was passed: read no further */
};

/* Each takes ownership of `cause`, and does nothing if that is NULL. */
void report_error(struct report *report, const struct origin *origin, char *cause);
void report_warning(struct report *report, const struct origin *origin, char *cause);
void report_stop(struct report *report, const struct origin *origin, char *cause);

struct origin_text {
    char text[PATH_MAX + sizeof(":4294967295")];
};

/* FILE:LINE of a file that could be opened, or the flag. */
struct origin_text origin_text(const struct origin *origin);

/* Prints the messages, each after `prefix`, and releases them. */
void report_flush(struct report *report, const char *prefix, FILE *out);
