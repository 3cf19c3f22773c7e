/* A view in the text format of Prometheus. */
#pragma once

#include "core/view.h"

void metrics_print(const struct view *view, FILE *out);
