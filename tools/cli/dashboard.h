/* What `top` shows. */
#pragma once

#include <jansson.h>

/* From two status replies of one daemon. Rates and waits are of the time between them. */
void dashboard_draw(const json_t *earlier, const json_t *status, const char *warning);
