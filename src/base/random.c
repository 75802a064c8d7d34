#include "base/random.h"

#include <math.h>
#include <string.h>

static uint64_t mix(uint64_t state, uint64_t key) {
    Random random = {state ^ key};
    return cvy_random_next(&random);
}

Random cvy_random_stream(uint64_t seed, uint64_t first_key, uint64_t second_key) {
    return (Random){mix(mix(mix(0, seed), first_key), second_key)};
}

double cvy_random_normal(Random *random) {
    double radius = sqrt(-2 * log(1 - cvy_random_uniform(random)));
    return radius * cos(2 * M_PI * cvy_random_uniform(random));
}

uint64_t cvy_hash(uint64_t seed, const void *data, size_t size_bytes) {
    const unsigned char *bytes = data;
    uint64_t hash = mix(seed, size_bytes), word;
    for (; size_bytes >= sizeof word; size_bytes -= sizeof word, bytes += sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = mix(hash, word);
    }
    word = 0;
    if (size_bytes)
        memcpy(&word, bytes, size_bytes);
    return mix(hash, word);
}
