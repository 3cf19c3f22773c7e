/* Putting the gate on a listening socket. */
#pragma once

#include "config/config.h"
#include "datapath/programs.h"

/*
 * Call after bind(), so that a clash is an error, and before listen(), so that no SYN gets past.
 * On a socket that listens already, it replaces the programs.
 */
int gate_attach(struct programs *programs, int fd);
/*
 * The same for a socket that overlaps one of ours. With a reuseport program it could not listen, so
 * this listens before it attaches that one. The filter, which counts, is there from the start.
 */
int gate_attach_beside(struct programs *programs, int fd);
/* On a UDP socket the gate only refuses; the daemon takes the places. */
int gate_attach_udp(struct programs *programs, int fd);
/* Call after listen(): other sockets that join the port are then never chosen. */
int gate_select(struct programs *programs, int fd, uint32_t socket);
/* Tells the gate whose an address is. NULL: nobody's. */
int gate_assign(struct programs *programs, const struct endpoint *endpoint,
                const struct listener_state *listener);

enum access_verdict gate_look_up(const struct programs *programs, uint32_t service,
                                 const struct address *client);

bool access_allows_unlisted(const struct access_rule *rules, size_t count);
