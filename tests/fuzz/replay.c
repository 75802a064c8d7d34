/* Runs a fuzz target on the files named, without libFuzzer, so that its corpus serves as a test. */
#include <stdlib.h>

#include "fuzz/target.h"
#include "io/file.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        char *data;
        int64_t size_bytes;
        convoy_error err;
        if (cvy_file_read(argv[i], 1 << 24, &data, &size_bytes, &err) != CONVOY_OK) {
            fprintf(stderr, "%s\n", err.message);
            return 1;
        }
        fprintf(stderr, "%s\n", argv[i]);
        /* Without the NUL that follows the file, so that sanitizers see a read past the end. */
        char *exact = size_bytes > 0 ? realloc(data, (size_t)size_bytes) : data;
        if (!exact)
            abort();
        LLVMFuzzerTestOneInput((const uint8_t *)exact, (size_t)size_bytes);
        free(exact);
    }
    return 0;
}
