#pragma once

/* Writes the line "TEXT: cause" to stderr for a -errno, and returns it. 0 has no cause. */
__attribute__((format(printf, 2, 3))) int log_failure(int error, const char *format, ...);

#define log_line(...) ((void)log_failure(0, __VA_ARGS__))

/*
 * From now on what is written to `stderr`, by libraries too, is queued, so that a stalled reader
 * loses lines but blocks nothing. exit() flushes it.
 */
void log_writer_open(void);
/* These start the thread that writes: the second in the child of a later fork(). 0 or -errno. */
int log_writer_start(void);
int log_writer_restart(void);
/* For use before _exit() or fork(). It does not wait for a reader that has stalled. */
void log_writer_flush(void);
