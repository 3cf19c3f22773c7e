/* What all UDP sessions share. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "sched/answer_time.h"

/* Keeps the requests that are given up early in proportion to those that the backend has lost. */
struct loss_budget {
    uint64_t window_start;
    uint64_t answered; /* these two in the current window */
    uint64_t lost;
    double lost_per_answer; /* in the last window */
    double credit;
};

/* What a backend's sessions have shown. A successor takes it over as it is. */
struct udp_history {
    uint64_t heard_at;       /* its latest datagram that the daemon knows of; 0: none */
    uint64_t answered_up_to; /* when the latest request that it has answered was sent */
    uint64_t lost_at;        /* when it last skipped a request for a whole SessionTimeout */
    uint64_t next_sample;    /* when an overdue request may next be left to run its full time */
    struct answer_times times;
    struct loss_budget budget;
};

#define FAILED_CLIENTS_MAX 1024

/* A client and a backend that has lately failed it. A newer one may take its place. */
struct failed_client {
    uint64_t key;
    uint64_t until;
};

struct sessions {
    struct session *by_client;
    struct inbox *inbox;
    size_t held_bytes;
    unsigned sockets;
    uint32_t generation;
    uint64_t refusals_spent_until;
    struct failed_client failed[FAILED_CLIENTS_MAX];
    bool behind; /* the last read of a listener left more */
};
