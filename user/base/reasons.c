#include "base/reasons.h"

#define AS_REASON(id, name, text) {#name, text},
#define AS_GAP() {},

const struct reason refusal_reasons[REFUSAL_COUNT] = {REFUSALS(AS_REASON)};
const struct reason detour_reasons[DETOUR_COUNT] = {DETOURS(AS_REASON, AS_GAP)};
const struct reason ending_reasons[ENDING_COUNT] = {ENDINGS(AS_REASON)};
