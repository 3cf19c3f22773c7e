/* The longest that one connection's backend has taken to answer, as both lanes keep it. */
#pragma once

#include <penstock/address.h>

/* The record is the time in these units, plus one. It is 0 until the first answer. */
#define ANSWER_UNIT_MS 8
/* The daemon learns of a shorter one when the connection ends. */
#define SLOW_ANSWER_MS 128

/* Returns whether to report this answer now. The record decays, so later slow ones are reported
 * too. */
ALWAYS_INLINE bool answer_note(__u16 *record, __u32 milliseconds)
{
    __u32 units = milliseconds / ANSWER_UNIT_MS + 1;
    __u32 before = *record;

    if (units > 0xffff)
        units = 0xffff;
    if (units <= before + before / 8) {
        *record = before - before / 64;
        return false;
    }
    *record = units;
    return milliseconds >= SLOW_ANSWER_MS;
}
