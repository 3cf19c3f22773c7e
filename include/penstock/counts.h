/*
 * Places under a MaxConnection. The gate, the forwarder and the daemon all run this code on the
 * same memory, so a count never passes its limit whoever admits.
 */
#pragma once

#include <penstock/address.h>
#include <penstock/limit.h>
#include <penstock/reasons.h>

#define READ_ONCE(lvalue) (*(const volatile typeof(lvalue) *)&(lvalue))
#define WRITE_ONCE(lvalue, value) (*(volatile typeof(lvalue) *)&(lvalue) = (value))

/*
 * `forwarded` is the part of `open` that the forwarder gives back by itself. The two change in one
 * atomic step, so after a crash "open = forwarded" drops exactly what died with the daemon.
 */
struct count {
    __u32 open;
    __u32 forwarded;
} __attribute__((aligned(8)));

struct places {
    struct count count;
    __u32 max_connection;
    /* A service's Reserve. For the conductor, the part of all reserves that is not in use, which
     * may be a little off, even below zero, while a count is changing. */
    __s32 reserved;
};

typedef __u64 __attribute__((may_alias)) count_word;

union count_bits {
    struct count count;
    __u64 word;
};

/* A lost compare-and-swap means that another CPU made progress. The verifier needs a bound. */
#define COUNT_TRIES 64

ALWAYS_INLINE __u64 count_step(__u32 open, __u32 forwarded)
{
    return (union count_bits){.count = {open, forwarded}}.word;
}

ALWAYS_INLINE void count_add(struct count *count, __u64 step)
{
    __sync_fetch_and_add((count_word *)count, step);
}

enum take {
    TAKE_DONE,
    TAKE_FULL,
    TAKE_CONTENDED,
};

ALWAYS_INLINE bool count_is_at(__u32 open, __u32 limit, const __s32 *withheld)
{
    __s32 others = READ_ONCE(*withheld);

    return (__u64)open + (others > 0 ? others : 0) >= limit;
}

/* `*withheld` places count as taken. `*before` gets the count before this call. */
ALWAYS_INLINE enum take count_take_withholding(struct count *count, __u32 limit,
                                               const __s32 *withheld, __u64 step, __u32 *before)
{
    for (int tries = 0; tries < COUNT_TRIES; tries++) {
        union count_bits seen = {.word = READ_ONCE(*(count_word *)count)};

        *before = seen.count.open;
        if (count_is_at(seen.count.open, limit, withheld))
            return TAKE_FULL;
        if (__sync_val_compare_and_swap((count_word *)count, seen.word, seen.word + step) ==
            seen.word)
            return TAKE_DONE;
    }
    return TAKE_CONTENDED;
}

ALWAYS_INLINE enum take count_take(struct count *count, __u32 limit, __u64 step)
{
    const __s32 none = 0;
    __u32 before;

    return count_take_withholding(count, limit, &none, step, &before);
}

ALWAYS_INLINE void count_keep_forwarded(struct count *count)
{
    union count_bits seen = {.word = READ_ONCE(*(count_word *)count)};

    count_add(count, -count_step(seen.count.open - seen.count.forwarded, 0));
}

ALWAYS_INLINE bool places_full(const struct places *places)
{
    return READ_ONCE(places->count.open) >= READ_ONCE(places->max_connection);
}

/* What places_take() would say, without taking anything. */
ALWAYS_INLINE enum refusal places_judge(const struct places *service,
                                        const struct places *conductor)
{
    const __s32 none = 0;
    bool reserved = READ_ONCE(service->count.open) < (__u32)READ_ONCE(service->reserved);

    if (places_full(service))
        return REFUSAL_SERVICE_FULL;
    return count_is_at(READ_ONCE(conductor->count.open), READ_ONCE(conductor->max_connection),
                       reserved ? &none : &conductor->reserved)
               ? REFUSAL_CONDUCTOR_FULL
               : ADMITTED;
}

ALWAYS_INLINE void places_leave_service(struct places *service, struct places *conductor,
                                        __u64 step)
{
    union count_bits before = {.word = __sync_fetch_and_add((count_word *)&service->count, -step)};

    if (before.count.open <= (__u32)READ_ONCE(service->reserved))
        __sync_fetch_and_add(&conductor->reserved, 1);
}

/* Takes a place in both or in neither. On TAKE_FULL, `refusal` names the limit. */
ALWAYS_INLINE enum take places_take_step(struct places *service, struct places *conductor,
                                         __u64 step, enum refusal *refusal)
{
    const __s32 none = 0;
    __u32 before;
    enum take take = count_take_withholding(&service->count, READ_ONCE(service->max_connection),
                                            &none, step, &before);

    *refusal = REFUSAL_SERVICE_FULL;
    if (take != TAKE_DONE)
        return take;

    bool reserved = before < (__u32)READ_ONCE(service->reserved);

    *refusal = REFUSAL_CONDUCTOR_FULL;
    take = count_take_withholding(&conductor->count, READ_ONCE(conductor->max_connection),
                                  reserved ? &none : &conductor->reserved, step, &before);
    if (reserved)
        __sync_fetch_and_add(&conductor->reserved, -1);
    if (take != TAKE_DONE)
        places_leave_service(service, conductor, step);
    return take;
}

ALWAYS_INLINE enum take places_take(struct places *service, struct places *conductor,
                                    enum refusal *refusal)
{
    return places_take_step(service, conductor, count_step(1, 0), refusal);
}

/* The conductor's place goes last, so that no other service gets one that is reserved. */
ALWAYS_INLINE void places_release(struct places *service, struct places *conductor, __u64 step)
{
    places_leave_service(service, conductor, step);
    count_add(&conductor->count, -step);
}

ALWAYS_INLINE void places_add(struct places *service, struct places *conductor, __u64 step)
{
    count_add(&conductor->count, step);
    count_add(&service->count, step);
}

/* MaxPerClient counts an IPv4 address, or an IPv6 /64. */
struct client_key {
    struct address network;
    __u32 service;
};

ALWAYS_INLINE struct client_key client_key_for(__u32 service, const struct address *client)
{
    struct client_key key = {*client, service};

    if (!address_is_ipv4(client))
        key.network.word[2] = key.network.word[3] = 0;
    return key;
}
