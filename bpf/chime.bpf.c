/* The filter of the socket that chimes reach. It passes one only if the daemon has work. */
#include "lib/chime.h"

PROGRAM("socket", int penstock_chime([[maybe_unused]] struct __sk_buff *skb))
{
    struct doorbell *bell = chime_end();

    return bell && doorbell_take_wakeup(bell);
}
