/* The main thread's loop: the conductor's turns, the control thread's jobs, and the stop. */
#pragma once

#include "daemon/mailbox.h"

/* Blocks the two signals, and returns a signalfd for them or -1. */
int signals_open(int first, int second);

/* Does all that can fail. Logs why and returns NULL if it does. */
struct main_loop *main_loop_open(struct conductor *conductor, struct mailbox *mailbox,
                                 int stop_signals);
/* Serves until the signalfd `stop_signals` is readable, and the relayed connections have ended. */
void main_loop_run(struct main_loop *loop);
/* Runs again after a stop, for the connections that remain. It ignores the signals. */
void main_loop_run_while(struct main_loop *loop, const bool *busy);
void main_loop_close(struct main_loop *loop);
