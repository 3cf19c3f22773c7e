/* Following a backend's host name, through the system's resolver on the C library's threads. */
#pragma once

#include "core/model.h"

/* Starts or stops, as the backend's settings and standing say. */
void lookup_configure(struct backend *backend);
