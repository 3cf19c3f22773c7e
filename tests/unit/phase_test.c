/*
 * Random events, legal or not, drive tickets beside a model that is written from the diagram in
 * phase.h. The phases, the counts that follow from them, and all that tickets hold must agree.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bare_conductor.h"
#include "core/backend_set.h"

#define TICKETS 40
#define STEPS 200000

static struct conductor *conductor;
static struct service *service;
static struct backend *backend;
static unsigned short seed[3] = {7, 8, 9};
static bool tried[PHASE_COUNT][EVENT_COUNT];

static struct subject {
    struct ticket *ticket; /* NULL once it is freed */
    enum phase phase;
    bool has_place;
    bool has_slot;
} subjects[TICKETS];

static bool is_between(enum phase phase, enum phase first, enum phase last)
{
    return phase >= first && phase <= last;
}

static enum phase only_if(bool legal, enum phase next)
{
    return legal ? next : PHASE_BROKEN;
}

static enum phase model_next(enum phase from, enum ticket_event event)
{
    switch (event) {
    case EVENT_SYN_HELD:
        return only_if(from == PHASE_NEW, PHASE_HELD);
    case EVENT_LEFT_TO_LISTENER:
        return only_if(from == PHASE_NEW || from == PHASE_HELD, PHASE_HANDSHAKE);
    case EVENT_ACCEPTED:
        return only_if(from == PHASE_NEW || from == PHASE_HANDSHAKE, PHASE_WAITING);
    case EVENT_HEADER_EXPECTED:
        return only_if(from == PHASE_WAITING, PHASE_PROXY_HEADER);
    case EVENT_HEADER_READ:
        return only_if(from == PHASE_PROXY_HEADER, PHASE_WAITING);
    case EVENT_FIRST_DATAGRAM:
        return only_if(from == PHASE_NEW, PHASE_UDP_WAITING);
    case EVENT_LAUNCHED:
        return from == PHASE_HELD ? PHASE_CONNECTING
                                  : only_if(from == PHASE_UDP_WAITING, PHASE_UDP_FORWARDED);
    case EVENT_DIALED:
        return from == PHASE_WAITING ? PHASE_DIALING
                                     : only_if(from == PHASE_UDP_WAITING, PHASE_UDP_RELAYING);
    case EVENT_ANSWERED:
        return only_if(from == PHASE_CONNECTING, PHASE_ANSWERED);
    case EVENT_ESTABLISHED:
        return from == PHASE_DIALING
                   ? PHASE_RELAYING
                   : only_if(from == PHASE_CONNECTING || from == PHASE_ANSWERED, PHASE_FORWARDED);
    case EVENT_RETRY:
        if (from == PHASE_CONNECTING || from == PHASE_DIALING)
            return from == PHASE_DIALING ? PHASE_WAITING : PHASE_HELD;
        return only_if(from == PHASE_HELD || from == PHASE_WAITING || from == PHASE_UDP_WAITING,
                       from);
    case EVENT_END:
        return only_if(from != PHASE_NEW, PHASE_ENDED);
    case EVENT_ABSORB:
        return only_if(from == PHASE_ENDED, PHASE_ABSORBING);
    case EVENT_CONFIRM:
        return only_if(is_between(from, PHASE_ENDED, PHASE_ABSORBING), PHASE_CONFIRMING);
    case EVENT_HOLD:
        return only_if(is_between(from, PHASE_ENDED, PHASE_CONFIRMING), PHASE_HOLDING);
    default:
        return only_if(from == PHASE_ENDED, event == EVENT_LINGER ? PHASE_LINGERING : PHASE_FREE);
    }
}

static int set_up(void **state)
{
    int error = bare_conductor_open(state);

    conductor = *state;
    service = conductor->services.list;
    backend = backend_set_find(service, (struct backend_key){.tag = 1});
    return error;
}

static struct subject new_subject(void)
{
    static uint32_t clients;
    struct ticket known = {.service = service,
                           .client.remote = address_from_ipv4(++clients),
                           .id = ANY_TICKET_ID,
                           .owns_place = true};
    bool has_slot = nrand48(seed) % 2;

    if (has_slot)
        known.sched = (struct sched_ticket){.director = &backend->sched, .state = TICKET_RUNNING};
    places_add(&service->state->places, conductor->services.places, count_step(1, 0));

    struct ticket *ticket = ticket_restore(&conductor->tickets, &known, &(struct tuple){});

    ticket_begin_handshake(ticket);
    return (struct subject){ticket, PHASE_NEW, true, has_slot};
}

static void apply(struct subject *subject, enum ticket_event event)
{
    struct ticket *ticket = subject->ticket;
    enum phase next = model_next(subject->phase, event);

    tried[subject->phase][event] = true;
    if (next == PHASE_LINGERING) {
        ticket->has_idle_socket = true;
        ticket->idle_socket = dup(STDOUT_FILENO);
        tickets_count_socket(&conductor->tickets, +1);
    }
    if (next == PHASE_LINGERING || next == PHASE_FREE) {
        ticket_finish(ticket);
        subject->has_place = subject->has_slot = false;
    } else {
        ticket_step(ticket, event, NEVER);
    }
    subject->phase = next;
}

/* So much later that those who linger are due. */
static void end_turn(void)
{
    conductor->loop.now += TCP_LINGER_MS;
    timers_run(&conductor->loop, TICKETS);
    assert_true(tickets_reap(&conductor->tickets));
    for (struct subject *each = subjects; each < subjects + TICKETS; each++) {
        if (each->phase < PHASE_LINGERING)
            continue;
#if __has_feature(address_sanitizer)
        assert_true(__asan_address_is_poisoned(each->ticket));
#endif

        *each = (struct subject){};
    }
}

static void compare(void)
{
    unsigned in[PHASE_COUNT] = {};
    unsigned places = 0, slots = 0, unseen = 0;

    for (const struct subject *each = subjects; each < subjects + TICKETS; each++) {
        if (!each->ticket)
            continue;
        assert_int_equal(each->ticket->phase, each->phase);
        assert_int_equal(timer_is_set(&each->ticket->timer), each->phase == PHASE_BROKEN);
        assert_ptr_equal(ticket_in_handshake(&conductor->tickets, &each->ticket->client),
                         each->phase == PHASE_HANDSHAKE ? each->ticket : NULL);
        in[each->phase]++;
        places += each->has_place;
        slots += each->has_slot;
        unseen += !each->has_slot && is_between(each->phase, PHASE_HANDSHAKE, PHASE_PROXY_HEADER);
    }
    assert_int_equal(service->running.kernel, in[PHASE_CONNECTING] + in[PHASE_ANSWERED] +
                                                  in[PHASE_FORWARDED] + in[PHASE_UDP_FORWARDED]);
    assert_int_equal(service->running.relay,
                     in[PHASE_DIALING] + in[PHASE_RELAYING] + in[PHASE_UDP_RELAYING]);
    assert_int_equal(service->closing,
                     in[PHASE_ABSORBING] + in[PHASE_CONFIRMING] + in[PHASE_HOLDING]);
    assert_int_equal(service->session_count,
                     in[PHASE_UDP_WAITING] + in[PHASE_UDP_FORWARDED] + in[PHASE_UDP_RELAYING]);
    assert_int_equal(service->arriving, unseen);
    assert_int_equal(conductor->tickets.confirming, in[PHASE_CONFIRMING]);
    assert_int_equal(conductor->loop.descriptors_used, in[PHASE_LINGERING]);
    assert_int_equal(conductor->services.places->count.open, places);
    assert_int_equal(backend->sched.running, slots);
}

/* Most events are legal, or few tickets would get far. */
static enum ticket_event random_event(enum phase phase)
{
    enum ticket_event event = nrand48(seed) % EVENT_COUNT;

    while (model_next(phase, event) == PHASE_BROKEN && nrand48(seed) % 40)
        event = nrand48(seed) % EVENT_COUNT;
    return event;
}

static void an_illegal_step_costs_only_its_own_ticket(void **)
{
    phase_is_strict = false;
    /* Each illegal step logs a line. */
    FILE *log = stderr;

    stderr = fopen("/dev/null", "w");
    for (int step = 0; step < STEPS; step++) {
        struct subject *subject = &subjects[nrand48(seed) % TICKETS];

        if (!subject->ticket)
            *subject = new_subject();
        else if (subject->phase != PHASE_LINGERING && subject->phase != PHASE_FREE)
            apply(subject, random_event(subject->phase));
        else /* Its connection is over, so there is nothing left to break. */
            ticket_step(subject->ticket, nrand48(seed) % EVENT_FORGET, NEVER);
        if (step % 50 == 0)
            end_turn();
        compare();
    }
    for (int phase = 0; phase < PHASE_LINGERING; phase++)
        for (int event = 0; event < EVENT_COUNT; event++)
            assert_true(tried[phase][event]);
    for (struct subject *each = subjects; each < subjects + TICKETS; each++)
        if (each->ticket)
            ticket_break(each->ticket, "the end of the test");
    conductor->loop.now += TCP_LINGER_MS;
    timers_run(&conductor->loop, TICKETS);
    tickets_reap(&conductor->tickets);
    fclose(stderr);
    stderr = log;
    assert_int_equal(conductor->tickets.allocated, 0);
    assert_int_equal(conductor->services.places->count.open + backend->sched.running, 0);
}

static void a_strict_build_aborts_instead(void **)
{
    pid_t child = fork();
    int status;

    if (!child) {
        phase_is_strict = true;
        signal(SIGABRT, SIG_DFL);
        ticket_step(new_subject().ticket, EVENT_ESTABLISHED, NEVER);
        _exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_strict_build_aborts_instead),
                                       cmocka_unit_test(an_illegal_step_costs_only_its_own_ticket)};

    return cmocka_run_group_tests(tests, set_up, bare_conductor_close);
}
