/* Seeded random numbers (SplitMix64) and hashing. A stream is named by keys, such as (seed, epoch, sample),
 * so that no result depends on which thread draws first. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} Random;

static inline uint64_t cvy_random_next(Random *random) {
    uint64_t z = random->state += 0x9e3779b97f4a7c15u;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return z ^ (z >> 31);
}

/* In [0, 1). */
static inline double cvy_random_uniform(Random *random) {
    return (double)(cvy_random_next(random) >> 11) * 0x1p-53;
}

/* In [0, bound). */
static inline int64_t cvy_random_below(Random *random, int64_t bound) {
    return (int64_t)(cvy_random_next(random) % (uint64_t)bound);
}

Random cvy_random_stream(uint64_t seed, uint64_t first_key, uint64_t second_key);
double cvy_random_normal(Random *random);

/* For tables and fingerprints, not for detecting damage. Chain calls through `seed`. */
uint64_t cvy_hash(uint64_t seed, const void *data, size_t size_bytes);
