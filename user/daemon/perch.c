#include "daemon/perch.h"

#include <linux/if_packet.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/socket.h"

static void on_chime(evutil_socket_t fd, short what, void *context)
{
    (void)what, (void)context;
    recv(fd, NULL, 0, 0);
}

/* This also ends a sleep whose chime was lost. */
static void on_quiet(struct timer *timer)
{
    struct perch *perch = CONTAINER_OF(timer, struct perch, quiet);
    uint64_t until = perch->follower.until;

    if (perch->loop->now < until)
        timer_set(perch->loop, timer, until);
    else
        perch_leave(perch);
}

int perch_open(struct perch *perch, struct loop *loop, const struct programs *programs)
{
    *perch = (struct perch){.loop = loop, .chime = programs->chime};
    if (!perch->chime)
        return 0;

    struct sockaddr_ll address = {.sll_family = AF_PACKET,
                                  .sll_protocol = htons(CHIME_ETHERTYPE),
                                  .sll_ifindex = LOOPBACK_IFINDEX};
    int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return -errno;
    perch->quiet.fire = on_quiet;
    perch->chimes = event_new(perch->loop->base, fd, EV_READ | EV_PERSIST, on_chime, NULL);
    if (!perch->chimes) {
        close(fd);
        return -ENOMEM;
    }
    if (socket_set(fd, SOL_SOCKET, SO_ATTACH_BPF, programs->program.chime) ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) || event_add(perch->chimes, NULL))
        return -errno;
    return 0;
}

void perch_close(struct perch *perch)
{
    struct event *chimes = perch->chimes;

    if (!chimes)
        return;

    int fd = event_get_fd(chimes);

    event_free(chimes);
    close(fd);
}

void perch_note_arrival(struct perch *perch, const struct arrival *arrival, bool idle)
{
    bool alone = !perch->had_arrival && idle;

    perch->had_arrival = true;
    follower_note(&perch->follower,
                  (struct follower_syn){arrival->cpu,
                                        alone ? (uint32_t)clock_nanoseconds(CLOCK_MONOTONIC) -
                                                    arrival->time_ns
                                              : (uint32_t)perch->follower.usual_ns,
                                        alone},
                  perch->loop->now);
    if (!perch->follower.following && perch->pinned)
        perch_leave(perch);
}

static cpu_set_t only(uint32_t cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    return set;
}

static bool pin(struct perch *perch)
{
    cpu_set_t one = only(perch->cpu = perch->follower.cpu);

    return !sched_getaffinity(0, sizeof(perch->allowed), &perch->allowed) &&
           CPU_ISSET(perch->cpu, &perch->allowed) && !sched_setaffinity(0, sizeof(one), &one);
}

void perch_prepare_to_sleep(struct perch *perch)
{
    if (perch->follower.following && !perch->pinned) {
        perch->pinned = pin(perch);
        if (perch->pinned)
            timer_set(perch->loop, &perch->quiet, perch->follower.until);
        else
            follower_stop(&perch->follower);
    }
    if (perch->pinned)
        WRITE_ONCE(*perch->chime, CHIME_INVITED);
}

void perch_leave(struct perch *perch)
{
    follower_stop(&perch->follower);
    if (!perch->pinned)
        return;

    cpu_set_t ours = only(perch->cpu);
    cpu_set_t current;

    perch->pinned = false;
    WRITE_ONCE(*perch->chime, CHIME_NONE);
    timer_set(perch->loop, &perch->quiet, NEVER);
    /* An operator's choice in the meantime stands. */
    if (!sched_getaffinity(0, sizeof(current), &current) && CPU_EQUAL(&current, &ours))
        sched_setaffinity(0, sizeof(perch->allowed), &perch->allowed);
}
