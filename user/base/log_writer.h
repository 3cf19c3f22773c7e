/* Queues `stderr`, so that a stalled reader of the log loses lines but blocks nothing. */
#pragma once

/* From now on what is written to `stderr`, by libraries too, is queued. exit() flushes it. */
void log_writer_open(void);
/* These start the thread that writes: the second in the child of a later fork(). 0 or -errno. */
int log_writer_start(void);
int log_writer_restart(void);
/* For use before _exit() or fork(). It does not wait for a reader that has stalled. */
void log_writer_flush(void);
