/* The filter of the socket that chimes reach. It passes one only if the daemon has work. */
#include "lib/chime.h"

SEC("socket")
int penstock_chime(struct __sk_buff *skb);
int penstock_chime(struct __sk_buff *skb __attribute__((unused)))
{
    struct doorbell *bell = chime_end();

    return bell && doorbell_take_wakeup(bell);
}
