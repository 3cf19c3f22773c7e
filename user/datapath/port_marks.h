/*
 * Which source ports are whose, by the pinned maps. Unlike a daemon's claims, these last for as
 * long as its connections can. Each function sets elements of an array of PORT_COUNT.
 */
#pragma once

#include "datapath/programs.h"

/* The ports that this instance's flows and sessions have. Returns 0 or -errno. */
int port_marks_in_use(const struct programs *programs, bool *ports);
/* The ports that other instances of this network namespace have marked PORT_SOURCE. */
void port_marks_of_others(const struct instance *instance, bool *ports);
