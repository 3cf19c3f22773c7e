/* Whether a backend is up, from its checks, its real connections and its agent. */
#pragma once

#include "core/model.h"

bool fitness_is_down(const struct backend *backend);
/* After fitness_is_down() may have changed. */
void fitness_changed(struct backend *backend);

/* Whether its clients must wait: for its check's first result, or after a failure. */
bool fitness_is_paused(const struct backend *backend);
bool fitness_awaits_check(const struct backend *backend);

/* `fault` is NULL for a check that passed. `connected`: the backend took its connection. */
void fitness_checked(struct backend *backend, const char *fault, bool connected);
/*
 * The result of a handshake that stood in for a check without a slot. It can put the backend down,
 * but undo only what failed connects did, and the real check must then pass before any client goes.
 */
void fitness_handshake_checked(struct backend *backend, const char *fault);

void fitness_connect_failed(struct backend *backend, const char *cause);
void fitness_connect_succeeded(struct backend *backend);

/*
 * For a backend too full to be checked, whose connections must speak for it. Each call judges what
 * a walk over the tickets has found since the last, and asks for another.
 */
void fitness_look_for_hang(struct backend *backend);
/* A ticket's part in that walk, which also carries out `OnDown reset`. */
void fitness_visit(struct ticket *ticket);
