#pragma once

#include <pthread.h>

/*
 * Starts a thread that takes no signal, for work that may block. With `thread` NULL it is detached.
 * Returns 0 or -errno.
 */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
