#pragma once

#include <penstock/endings.h>
#include <penstock/reasons.h>

struct reason {
    const char *name;
    const char *text;
};

extern const struct reason refusal_reasons[REFUSAL_COUNT];
extern const struct reason relay_reasons[RELAY_REASON_COUNT]; /* NO_RELAY_REASON has no name */
extern const struct reason ending_reasons[ENDING_COUNT];
