/* The two ends of a kernel-lane connection, as honest stacks would speak. */
#pragma once

#include "rig.h"

#define PLAN_MSS 1240

enum end {
    CLIENT,
    BACKEND,
};

enum {
    CLIENT_HOP = 1,
    BACKEND_HOP,
};

struct connection {
    struct tuple tuple[2]; /* as each end's packets arrive */
    uint32_t next[2];      /* each end's next sequence number */
    uint32_t generation;
    uint16_t flips;
};

struct address test_address(uint8_t network, uint8_t host);

/* Sets up the ends and the hops, and no flow. */
struct connection connection_plan(uint8_t number, uint8_t protocol);
/* Does what the gate and the daemon do, until the SYN has gone to the backend. */
struct connection connection_launch(uint8_t number, uint16_t flips, uint32_t isn);
void connection_answer(struct connection *connection);
/* Both of the above, and the client's ACK. The numbers are about to wrap. */
struct connection connection_open(uint8_t number, uint16_t flips);

/* The addresses of a packet as that end sends it, and as the other should receive it. */
struct envelope envelope_from(const struct connection *connection, enum end end);
struct envelope envelope_translated(const struct connection *connection, enum end end,
                                    struct envelope ip);
/* What that end would send next. */
struct segment segment_from(const struct connection *connection, enum end end, uint8_t flags);
/* What the other end should receive, but for edits to the options. */
struct segment segment_translated(const struct connection *connection, enum end end,
                                  struct segment segment);
int segment_run(struct segment segment);
void assert_forwarded(const struct connection *connection, enum end end, struct segment segment);
/* Sends the end's next segment, which must be forwarded. */
void connection_send(struct connection *connection, enum end end, uint8_t flags, uint16_t payload);

/* An error about `sent`, a packet that left the gateway, from a router or as the gateway's own. */
struct datagram too_big_error(struct address sender, const struct segment *sent, size_t quoted_size,
                              uint8_t ttl);

/* FLOW_DELETED if there is no flow. */
enum flow_state connection_state(const struct connection *connection);
enum command_result connection_command(const struct connection *connection, enum opcode opcode);
