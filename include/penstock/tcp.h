/* The TCP header and its options, for the eBPF programs and the daemon alike. */
#pragma once

#include <penstock/address.h>

#define TCP_HEADER_MAX 60
#define TCP_OPTIONS_MAX 40
#define TIMESTAMP_OPTION_SIZE 10

enum tcp_flag {
    FLAG_FIN = 0x01,
    FLAG_SYN = 0x02,
    FLAG_RST = 0x04,
    FLAG_ACK = 0x10,
};

enum tcp_option {
    OPTION_END = 0,
    OPTION_NOP = 1,
    OPTION_MSS = 2,
    OPTION_SACK = 5,
    OPTION_TIMESTAMP = 8,
    OPTION_MPTCP = 30,
    OPTION_FAST_OPEN = 34,
    OPTION_EXPERIMENT = 254, /* Fast Open, before it had a number */
};

struct tcp_header {
    __be16 source_port;
    __be16 destination_port;
    __be32 seq;
    __be32 ack;
    __u8 words_and_reserved;
    __u8 flags;
    __be16 window;
    __sum16 checksum;
    __be16 urgent;
};

ALWAYS_INLINE __u32 tcp_header_size(const struct tcp_header *tcp)
{
    return (tcp->words_and_reserved >> 4) * 4U;
}

/*
 * One step of a walk over the options: the distance from the one at `option` to the next, when
 * `left` bytes remain, at least 2. As in the receiver, the walk ends with 0 at a malformed option.
 */
ALWAYS_INLINE __u32 tcp_option_step(const __u8 option[2], __u32 left)
{
    if (option[0] == OPTION_NOP)
        return option[1] == OPTION_NOP ? 2 : 1;
    return option[0] == OPTION_END || option[1] < 2 || option[1] > left ? 0 : option[1];
}

/* Each is its offset within the option. */
enum timestamp_field {
    TIMESTAMP_VALUE = 2,
    TIMESTAMP_ECHO = 6,
};

/* Returns the offset of the timestamp option among `size` bytes of options, or -1. */
ALWAYS_INLINE int tcp_find_timestamps(const __u8 options[TCP_OPTIONS_MAX], __u32 size)
{
    __u32 next = 0;

    /* It counts through every offset, so that the verifier knows each one as a constant. */
    for (__u32 at = 0; at + TIMESTAMP_OPTION_SIZE <= TCP_OPTIONS_MAX; at++) {
        if (at != next)
            continue;

        __u32 step =
            at + TIMESTAMP_OPTION_SIZE <= size ? tcp_option_step(&options[at], size - at) : 0;

        if (!step)
            break;
        if (options[at] == OPTION_TIMESTAMP && step == TIMESTAMP_OPTION_SIZE)
            return (int)at;
        next = at + step;
    }
    return -1;
}
