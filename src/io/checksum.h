/* CRC-32C (Castagnoli), for detecting damage to stored data. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Start with crc = 0, and pass the result back in to continue. Uses the processor's instruction if it has
 * one. */
uint32_t cvy_crc32c(uint32_t crc, const void *data, size_t size_bytes);

/* The same value in plain C. */
uint32_t cvy_crc32c_portable(uint32_t crc, const void *data, size_t size_bytes);
