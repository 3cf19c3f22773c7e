/* The servers and clients of the end-to-end tests: one program, a file for each subcommand. */
#pragma once

#include <stdint.h>

#include "base/address.h"

#define SOURCES_MAX 64

/* Which end of a transfer sends and half-closes before the other starts. */
enum first {
    FIRST_BOTH,
    FIRST_CLIENT,
    FIRST_SERVER,
};

/* main.c describes every option. */
struct options {
    struct endpoint endpoint;
    struct address sources[SOURCES_MAX];
    unsigned source_count;
    enum first first;
    const char *name;
    const char *control;
    const char *pause_until;
    uint64_t deadline;
    uint64_t timeout_ms;
    uint64_t source_port;
    uint64_t count;
    uint64_t threads;
    uint64_t seconds;
    uint64_t hold_ms;
    uint64_t reset_percent;
    uint64_t abandon_percent;
    uint64_t defer_accept;
    uint64_t up;
    uint64_t down;
    bool silent;
    bool reset_if_killed;
};

/* Each returns the exit status. */
int run_serve(const struct options *options);
int run_hold(const struct options *options);
int run_transfer(const struct options *options);
int run_churn(const struct options *options);
int run_trickle(const struct options *options);
int run_flood(const struct options *options);
