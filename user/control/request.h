/* From one line of the control protocol to its reply, without I/O. */
#pragma once

#include "control/commands.h"
#include "control/protocol.h"

/* `line` comes without its newline. The caller frees the reply; a blank line gets NULL. */
char *control_answer(const struct control_handlers *handlers, struct client_state *state,
                     const char *line, size_t length);
/* A reply that tells of `fault`, which it frees. */
char *control_error(char *fault);
