/* The hash index behind config_find(): from SERVICE or SERVICE/BACKEND to its position. */
#pragma once

#include "config/config.h"

void targets_add_all(struct config *config);
/* The backend must be the last of its array. */
void targets_add(struct config *config, struct config_target target);
/* Forgets a backend, and moves those after it down by one, as its array does. */
void targets_remove(struct config *config, const char *name);
size_t targets_count_backends(const struct config *config);
void targets_free(struct config *config);
