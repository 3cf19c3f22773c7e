/* Notifying systemd. Outside a unit, none of this does anything. */
#pragma once

/*
 * For a successor, before it has threads or meets the running daemon. If that daemon started it, it
 * goes on in a new process that is systemd's child. Returns 0 or -errno.
 */
int systemd_become_child(void);

/* Starts the thread that notifies, since sd_notify() blocks while systemd is busy. */
int systemd_start(void);
/* Queues a message for sd_notify(). */
__attribute__((format(printf, 1, 2))) void systemd_notify(const char *format, ...);
/* Waits until the messages are sent, or systemd has been silent for long. */
void systemd_flush(void);
