#include "base/thread.h"

#include <signal.h>

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    pthread_t started;
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);

    int error = pthread_create(&started, NULL, run, argument);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return -error;
    if (thread)
        *thread = started;
    else
        pthread_detach(started);
    return 0;
}
