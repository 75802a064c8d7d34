#include "io/checksum.h"

#include <string.h>

#define SHIFT_BIT(crc) (((crc) >> 1) ^ ((crc) % 2 * 0x82f63b78u))
#define SHIFT_NIBBLE(crc) SHIFT_BIT(SHIFT_BIT(SHIFT_BIT(SHIFT_BIT(crc))))
#define FOUR_NIBBLES(n) SHIFT_NIBBLE(n), SHIFT_NIBBLE((n) + 1), SHIFT_NIBBLE((n) + 2), SHIFT_NIBBLE((n) + 3)

uint32_t cvy_crc32c_portable(uint32_t crc, const void *data, size_t size_bytes) {
    static const uint32_t table[16] = {FOUR_NIBBLES(0u), FOUR_NIBBLES(4u), FOUR_NIBBLES(8u),
                                       FOUR_NIBBLES(12u)};
    const uint8_t *bytes = data;
    crc = ~crc;
    for (size_t i = 0; i < size_bytes; i++) {
        crc ^= bytes[i];
        crc = (crc >> 4) ^ table[crc & 15];
        crc = (crc >> 4) ^ table[crc & 15];
    }
    return ~crc;
}

#if defined(__x86_64__)
#define HAS_INSTRUCTION __builtin_cpu_supports("sse4.2")
static uint64_t add_word(uint64_t crc, uint64_t word) {
    __asm__ volatile("crc32q %1, %0" : "+r"(crc) : "r"(word));
    return crc;
}
#elif defined(__aarch64__) && defined(__AARCH64EL__)
#include <sys/auxv.h>
#define HAS_INSTRUCTION (getauxval(AT_HWCAP) & HWCAP_CRC32)
static uint64_t add_word(uint64_t crc, uint64_t word) {
    __asm__ volatile(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
    return crc;
}
#endif

uint32_t cvy_crc32c(uint32_t crc, const void *data, size_t size_bytes) {
    const uint8_t *bytes = data;
#ifdef HAS_INSTRUCTION
    if (HAS_INSTRUCTION) {
        uint64_t state = ~crc, word;
        for (; size_bytes >= sizeof word; bytes += sizeof word, size_bytes -= sizeof word) {
            memcpy(&word, bytes, sizeof word);
            state = add_word(state, word);
        }
        crc = ~(uint32_t)state;
    }
#endif
    return cvy_crc32c_portable(crc, bytes, size_bytes);
}
