/* Joins fleet/ to the control thread, which runs it, and to the scheduler. */
#pragma once

#include "daemon/control_thread.h"

void fleet_commands_fill_ops(struct control_ops *ops);
/* Sets `control->fleet` if the configuration has `Fleet`. Returns NULL, or a message to free. */
char *fleet_commands_open(struct control_thread *control, bool takes_over);
