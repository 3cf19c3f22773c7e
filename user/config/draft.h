/*
 * A configuration under construction. The file parser and the command line both open blocks and
 * apply settings here. A block that is opened with an error still takes its keys, so that one
 * mistake gives one message.
 */
#pragma once

#include "base/memory.h"
#include "config/config.h"
#include "config/report.h"
#include "config/seen.h"
#include "config/settings.h"

struct given_key {
    const struct setting *setting;
    struct origin origin; /* of its first use */
};

struct block {
    const struct setting *opener; /* NULL for the conductor and for a service's defaults */
    struct origin origin;
    struct block *parent;
    struct block *defaults; /* of a service: what its backends start from */
    struct block *next;
    struct given_key *keys;
    size_t key_count;
    bool has_backend;
    bool incomplete; /* after an error, so missing keys are not reported */
    union {
        struct config conductor;
        struct service_config service;
        struct backend_config backend;
    } as;
};

struct draft {
    struct report report;
    struct origin origin; /* of the line or flag being read */
    struct seen seen;
    struct block conductor; /* heads the list of all blocks, in the order of the input */
    struct block *last;
    size_t services;
    size_t backends;
    size_t listens;
    size_t access_rules;
};

/* `name` stands for the input as a whole in messages. */
void draft_init(struct draft *draft, const char *name);
/* A NULL name stands for one whose absence has been reported; a NULL address for none. */
struct block *draft_open_service(struct draft *draft, const char *name);
struct block *draft_open_backend(struct draft *draft, struct block *service,
                                 const struct setting *opener, const char *name,
                                 const char *address);
/* Sets a single value, or adds one to a list. */
void draft_apply(struct draft *draft, struct block *block, const struct setting *setting,
                 const char *word);
/* Prints the messages and releases the draft. Returns NULL if there was an error. */
struct config *draft_finish(struct draft *draft, const char *prefix, FILE *messages);

/* An error at the line or flag being read. Takes ownership of `cause`, which may be NULL. */
void draft_fail(struct draft *draft, char *cause);
/* An error or a warning at any origin, from printf arguments. */
#define FAIL(draft, origin, ...) report_error(&(draft)->report, origin, must_format(__VA_ARGS__))
#define WARN(draft, origin, ...) report_warning(&(draft)->report, origin, must_format(__VA_ARGS__))

/* Where the block was first given the key, or NULL. */
const struct origin *block_given(const struct block *block, const char *key);
/* Counts one more of something, and stops the reading if that passes the limit. */
bool draft_count(struct draft *draft, size_t *count, size_t limit, const char *things);

struct block_title {
    char text[sizeof("the defaults of service ") + CONFIG_NAME_MAX];
};

/* As in "service shop". */
struct block_title block_title(const struct block *block);
