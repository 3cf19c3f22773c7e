#include "core/perch.h"

#include <linux/if_packet.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/socket.h"
#include "core/model.h"

static void on_chime(evutil_socket_t fd, short what, void *context)
{
    (void)what, (void)context;
    recv(fd, NULL, 0, 0);
}

/* This also ends a sleep whose chime was lost. */
static void on_quiet(struct timer *timer)
{
    struct conductor *conductor = CONTAINER_OF(timer, struct conductor, perch.quiet);
    uint64_t until = conductor->perch.follower.until;

    if (conductor->loop.now < until)
        timer_set(&conductor->loop, timer, until);
    else
        perch_leave(conductor);
}

int perch_open(struct conductor *conductor)
{
    struct perch *perch = &conductor->perch;
    struct sockaddr_ll address = {.sll_family = AF_PACKET,
                                  .sll_protocol = htons(CHIME_ETHERTYPE),
                                  .sll_ifindex = LOOPBACK_IFINDEX};
    int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return -errno;
    perch->quiet.fire = on_quiet;
    perch->chimes = event_new(conductor->loop.base, fd, EV_READ | EV_PERSIST, on_chime, NULL);
    if (!perch->chimes) {
        close(fd);
        return -ENOMEM;
    }
    if (socket_set(fd, SOL_SOCKET, SO_ATTACH_BPF, conductor->programs.program.chime) ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) || event_add(perch->chimes, NULL))
        return -errno;
    return 0;
}

void perch_close(struct conductor *conductor)
{
    struct event *chimes = conductor->perch.chimes;

    if (!chimes)
        return;

    int fd = event_get_fd(chimes);

    event_free(chimes);
    close(fd);
}

void perch_note_arrival(struct conductor *conductor, const struct arrival *arrival)
{
    struct perch *perch = &conductor->perch;
    bool alone = !perch->had_arrival && !conductor->services_with_waiters &&
                 conductor->pace.mode == MODE_SLEEP && conductor->config->mode == MODE_AUTO;

    perch->had_arrival = true;
    follower_note(&perch->follower,
                  (struct follower_syn){arrival->cpu,
                                        alone ? (uint32_t)clock_nanoseconds(CLOCK_MONOTONIC) -
                                                    arrival->time_ns
                                              : (uint32_t)perch->follower.usual_ns,
                                        alone},
                  conductor->loop.now);
    if (!perch->follower.following && perch->pinned)
        perch_leave(conductor);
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

void perch_prepare_to_sleep(struct conductor *conductor)
{
    struct perch *perch = &conductor->perch;

    if (perch->follower.following && !perch->pinned) {
        perch->pinned = pin(perch);
        if (perch->pinned)
            timer_set(&conductor->loop, &perch->quiet, perch->follower.until);
        else
            follower_stop(&perch->follower);
    }
    if (perch->pinned)
        WRITE_ONCE(*conductor->programs.chime, CHIME_INVITED);
}

void perch_leave(struct conductor *conductor)
{
    struct perch *perch = &conductor->perch;

    follower_stop(&perch->follower);
    if (!perch->pinned)
        return;

    cpu_set_t ours = only(perch->cpu);
    cpu_set_t current;

    perch->pinned = false;
    WRITE_ONCE(*conductor->programs.chime, CHIME_NONE);
    timer_set(&conductor->loop, &perch->quiet, NEVER);
    /* An operator's choice in the meantime stands. */
    if (!sched_getaffinity(0, sizeof(current), &current) && CPU_EQUAL(&current, &ours))
        sched_setaffinity(0, sizeof(perch->allowed), &perch->allowed);
}
