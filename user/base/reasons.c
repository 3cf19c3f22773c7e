#include "base/reasons.h"

#define AS_REASON(id, name, text) {#name, text},
#define AS_GAP() {},

const struct reason refusal_reasons[REFUSAL_COUNT] = {REFUSALS(AS_REASON)};
const struct reason relay_reasons[RELAY_REASON_COUNT] = {RELAY_REASONS(AS_REASON, AS_GAP)};
const struct reason ending_reasons[ENDING_COUNT] = {ENDINGS(AS_REASON)};
