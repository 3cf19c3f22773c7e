/* Hashes that are the same on every gateway and in every version. */
#pragma once

#include <stdint.h>
#include <uthash.h>

#define GOLDEN_RATIO_64 0x9e3779b97f4a7c15

static inline uint64_t hash_mix(uint64_t value)
{
    for (int round = 0; round < 2; round++)
        value = (value ^ value >> 32) * GOLDEN_RATIO_64;
    return value ^ value >> 29;
}

static inline uint64_t hash_bytes(const void *bytes, size_t size)
{
    uint64_t hash = size;

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * GOLDEN_RATIO_64 + (hash >> 40);
    return hash_mix(hash);
}

/* Never 0. */
static inline uint32_t hash_name(const char *name)
{
    unsigned hash;

    HASH_FNV(name, strlen(name), hash);
    return hash ?: 1;
}
