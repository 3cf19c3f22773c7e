/* Whether a backend is up, from its checks, its real connections and its agent. */
#pragma once

#include "health/replies.h"

struct backend;
struct ticket;

/* How clients' connects have gone. A time is 0 if there is none. */
struct connect_history {
    uint64_t succeeded_at;
    uint64_t failing_since;
    uint64_t busy_since; /* a Unix socket's queue has been full */
    uint64_t counted_at; /* the last failure that counts towards CheckFall */
    uint64_t paused_until;
    bool loops; /* it seems to lead back here, so each new try would multiply */
};

/* What checks have shown. It holds no pointer, since a successor takes it over as it is. */
struct health {
    uint64_t checks_failed;
    uint32_t streak;          /* of results that speak against `down` as it is */
    uint32_t failed_connects; /* in a row */
    bool down;
    bool hung;    /* down only because its connections have stalled */
    bool checked; /* until then it gets no client, and one failure is enough */
    char detail[HEALTH_DETAIL_SIZE];
    uint8_t padding[5];
    struct connect_history connects;
    uint32_t method;           /* a hash of what the check asks, and where; 0 if unknown */
    uint32_t handshake_streak; /* as `streak`, of handshakes that stand in for the check */
    bool unreachable;          /* down for failed connects alone */
    bool too_full;             /* for its first result, and it shows no fault meanwhile */
};

/* What one walk over the tickets has seen of a backend that is too full to be checked. */
struct stall_sample {
    uint32_t walk; /* 0: none is wanted */
    uint32_t connections;
    uint32_t unanswered;
    bool has_spoken;
};

bool health_is_down(const struct backend *backend);
/* After health_is_down() may have changed. */
void health_changed(struct backend *backend);

/* Whether its clients must wait: for its check's first result, or after a failure. */
bool health_is_paused(const struct backend *backend);
bool health_awaits_check(const struct backend *backend);

/* `fault` is NULL for a check that passed. `connected`: the backend took its connection. */
void health_checked(struct backend *backend, const char *fault, bool connected);
/*
 * The result of a handshake that stood in for a check without a slot. It can put the backend down,
 * but undo only what failed connects did, and the real check must then pass before any client goes.
 */
void health_handshake_checked(struct backend *backend, const char *fault);

void health_connect_failed(struct backend *backend, const char *cause);
void health_connect_succeeded(struct backend *backend);
/* The same for a flow or a session, which also shows that the path is open. */
void health_note_answer(struct backend *backend);

/*
 * For a backend too full to be checked, and is judged by its connections. Each call judges what
 * a walk over the tickets has found since the last, and asks for another.
 */
void health_look_for_hang(struct backend *backend);
/* A ticket's part in that walk, which also carries out `OnDown reset`. */
void health_visit(struct ticket *ticket);

/*
 * A connect has failed, through trouble of the backend's own that began at `since`. Returns whether
 * clients wait for it to come back, if no other takes them; it is then paused between their tries.
 */
bool health_back_off_after_failure(struct backend *backend, uint64_t since);
/* The backend is alive, but had no room for a connection. */
void health_back_off_after_busy(struct backend *backend);
/* The gateway lacked something, which `error` names as -errno. */
void health_back_off_after_shortage(struct backend *backend, int error);
