#pragma once

#include "base/random.h"

/* Where a keyed shuffle of [0, count) sends `index`. It is a Feistel network, applied again until the result
 * is in range, so any place in any epoch is found at once and no table is stored. */
static inline int64_t cvy_permute(uint64_t key, int64_t count, int64_t index) {
    enum { ROUNDS = 8 };
    int half_bits = 3; /* with narrower halves, some orders are clearly likelier than others */
    while ((int64_t)1 << 2 * half_bits < count)
        half_bits++;
    uint64_t mask = ((uint64_t)1 << half_bits) - 1, value = (uint64_t)index;
    do {
        uint64_t left = value >> half_bits, right = value & mask;
        for (uint64_t round = 0; round < ROUNDS; round++) {
            Random mixer = {key ^ (right << 8 | round)};
            uint64_t mixed = (left + cvy_random_next(&mixer)) & mask;
            left = right;
            right = mixed;
        }
        value = left << half_bits | right;
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}
