/* Slots that outlast their connections. They are pinned, so that a crash does not free them. */
#pragma once

#include <penstock/address.h>

#define CLOSING_SLOTS_MAX 65536

/* What makes a backend the same one after a reload or a restart, whatever its name. */
struct backend_key {
    struct endpoint endpoint;
    __u32 sorter;
    __u32 tag; /* of the name, where the address does not tell it from another; else 0 */
};

/* The backend's end of a connection whose client has gone. Numbers are as on its wire. */
struct closing {
    struct tuple back; /* port 0: the daemon cannot send to it */
    __u64 hold_until;  /* times are milliseconds of CLOCK_MONOTONIC */
    __u32 seq;
    __u32 unacknowledged; /* so many bytes before `seq` may not have arrived */
    __u32 ack;
    __u16 hop;
    __be16 window;
    __u8 repeats;
    __u8 answers;
    __u8 padding[6];
    __u64 since;    /* the start of the present step */
    __u64 heard_at; /* the backend's last segment */
    __u64 active;   /* the last data in either direction */
    __u32 absorbed; /* bytes */
    __u32 longest_pause;
    __u8 bursts;
    __u8 unreachable; /* no confirmation is to be expected */
    __u8 unanswered;  /* the client sent the last data */
    __u8 pinned;
    __u8 zero[4];
};

enum closing_step {
    CLOSING_ABSORB = 1,
    CLOSING_CONFIRM = 2,
    CLOSING_HOLD = 3,
};

struct closing_key {
    struct tuple client;
    __u32 generation;
};

struct closing_slot {
    struct closing closing;
    struct backend_key director;
    struct backend_key sorter;
    __u32 service;
    __u32 arrived; /* seconds */
    enum closing_step step;
    __u16 heavy;
    __u16 kernel_lane;
};
