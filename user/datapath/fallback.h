/* Stand-ins for the maps and the command program, for a daemon that cannot load eBPF. */
#pragma once

#include "datapath/programs.h"

void fallback_open(struct programs *programs);
/* Does nothing to programs that are real. */
void fallback_close(struct programs *programs);
