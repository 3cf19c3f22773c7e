#include "chance.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/loop.h"
#include "base/memory.h"
#include "rig.h"

uint32_t random_word(void)
{
    return (uint32_t)mrand48();
}

uint32_t random_below(uint32_t bound)
{
    return (uint64_t)random_word() * bound >> 32;
}

uint8_t random_option_byte(void)
{
    static const uint8_t likely[] = {1, 1, 1, 2, 4, 5, 8, 10, 18, 30, 34, 254};

    return random_below(4) ? likely[random_below(ARRAY_SIZE(likely))] : random_below(256);
}

void randomize_segment(struct segment *segment)
{
    static const uint8_t likely[] = {FLAG_SYN, FLAG_SYN | FLAG_ACK, FLAG_ACK, FLAG_FIN | FLAG_ACK,
                                     FLAG_RST};

    segment->flags = random_below(3) ? likely[random_below(ARRAY_SIZE(likely))] : random_below(256);
    segment->ip.padding = random_below(4) ? 0 : 8 * random_below(6);
    segment->payload = random_below(2) ? 0 : random_below(300);
    segment->options.size = 4 * random_below(OPTIONS_MAX / 4 + 1);
    for (unsigned i = 0; i < segment->options.size; i++)
        segment->options.bytes[i] = random_option_byte();
}

void damage(struct datagram *datagram)
{
    for (unsigned left = random_below(3); left > 0; left--) {
        size_t at = random_below(datagram->transport + 60);

        datagram->bytes[at] = random_below(2) ? random_below(256) : datagram->bytes[at] + 1U;
    }
    if (random_below(3) == 0)
        datagram->size = random_below(datagram->size);
}

/* Valid checksums stay valid, and invalid ones stay wrong by the same amount. */
static void assert_sums_kept(const struct datagram *before, const struct datagram *after)
{
    const uint8_t *ip = before->bytes;
    size_t header = before->ipv6 ? 40 : MIN((ip[0] & 0xf) * 4U, before->size);
    size_t rest = before->size - header;
    size_t addresses_at = before->ipv6 ? 8 : 12;
    size_t addresses = before->ipv6 ? 32 : ip[9] == IPPROTO_ICMP ? 0 : 8;
    bool later_fragment =
        before->ipv6 ? ip[6] == IPPROTO_FRAGMENT && (ip[42] || ip[43] >> 3) : ip[6] & 0x1f || ip[7];

    if (!before->ipv6)
        assert_int_equal(internet_sum(ip, header), internet_sum(after->bytes, header));
    if (later_fragment) {
        assert_memory_equal(ip + header, after->bytes + header, rest);
        return;
    }
    if (internet_sum(ip + before->transport + UDP_CHECKSUM_AT, 2) == 0)
        return; /* may be a UDP datagram without a checksum */
    assert_int_equal(
        (internet_sum(ip + addresses_at, addresses) + internet_sum(ip + header, rest)) % 0xffff,
        (internet_sum(after->bytes + addresses_at, addresses) +
         internet_sum(after->bytes + header, rest)) %
            0xffff);
}

bool run_doubtful(struct datagram before)
{
    struct datagram after = before;
    int verdict = rig_run(&after);

    if (verdict == TC_ACT_REDIRECT) {
        assert_sums_kept(&before, &after);
    } else if (verdict != TC_ACT_SHOT && verdict != NOT_RUN) {
        assert_int_equal(verdict, TC_ACT_UNSPEC);
        assert_memory_equal(before.bytes, after.bytes, before.size);
    }
    return verdict == TC_ACT_REDIRECT;
}

static uint64_t number_from_environment(const char *name)
{
    const char *text = getenv(name);

    return text ? strtoull(text, NULL, 10) : 0;
}

void repeat_randomly(unsigned at_least, void (*step)(void))
{
    uint64_t seed = number_from_environment("PENSTOCK_SEED");
    uint64_t end = clock_now() + number_from_environment("PENSTOCK_PACKET_SECONDS") * 1000;
    uint64_t steps = 0;

    print_message("# PENSTOCK_SEED=%" PRIu64 "\n", seed);
    srand48((long)seed * 2 + rig.ipv6);
    for (; steps < at_least || clock_now() < end; steps++)
        step();
    print_message("# %" PRIu64 " steps\n", steps);
}
