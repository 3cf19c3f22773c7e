/* Putting the gate on a listening socket. */
#pragma once

#include "datapath/programs.h"

struct gate_socket {
    struct endpoint endpoint;
    struct listener_state state;
    int fd;
    bool beside;    /* it was bound while another of ours overlapped it */
    bool listening; /* here, or in the daemon that this one has replaced */
    bool attached;  /* it has this daemon's programs */
};

/*
 * Makes a bound socket listen behind the gate, so that no SYN gets past that. On one that listens
 * already, it brings the programs, the state and the backlog up to date.
 */
int gate_listen(struct programs *programs, struct gate_socket *socket, uint32_t backlog);
/* The address is no longer one of ours. */
void gate_remove(struct programs *programs, const struct endpoint *endpoint);
