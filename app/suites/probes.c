#include "suites/probes.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/resources.h"
#include "base/sizes.h"
#include "io/file.h"

enum {
    COPY_NS = 300 * 1000 * 1000,
    THREAD_BYTES = 128 << 20, /* more than a core's share of any cache */
    BLOCK_BYTES = 4 << 20,
    STORAGE_BLOCKS = 32
};

typedef struct {
    pthread_t thread;
    pthread_rwlock_t *gate; /* held by the starter until all threads have their memory */
    _Atomic bool is_ready;
    int cpu;
    size_t half_bytes;
    double bytes_per_second, cpu_share;
} Copier;

static double thread_seconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static void *copy_memory(void *argument) {
    Copier *copier = argument;
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET(copier->cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
    size_t half = copier->half_bytes;
    char *memory = malloc(2 * half);
    if (memory)
        memset(memory, 1, 2 * half);
    copier->is_ready = true;
    pthread_rwlock_rdlock(copier->gate);
    pthread_rwlock_unlock(copier->gate);

    int64_t start_ns = cvy_now_ns(), copies = 0;
    double start_seconds = thread_seconds();
    for (; memory && cvy_now_ns() - start_ns < COPY_NS; copies++) {
        memcpy(memory + half, memory, half);
        __asm__ volatile("" : : "r"(memory) : "memory"); /* nothing reads the copy */
    }
    double seconds = cvy_seconds_since(start_ns);
    copier->bytes_per_second = 2 * (double)half * (double)copies / seconds;
    copier->cpu_share = (thread_seconds() - start_seconds) / seconds;
    free(memory);
    return NULL;
}

convoy_status cvy_probe_memory(const cpu_set_t *cpus, MemoryProbe *probe, convoy_error *err) {
    int count = CPU_COUNT(cpus), started = 0;
    Copier *copiers = calloc((size_t)count, sizeof *copiers);
    if (!copiers)
        return CVY_OUT_OF_MEMORY(err);
    int64_t spare_bytes = cvy_host_memory("").available_bytes / 4 / count;
    pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
    pthread_rwlock_wrlock(&gate);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        Copier *copier = &copiers[started];
        copier->gate = &gate;
        copier->cpu = cpu;
        copier->half_bytes = (size_t)cvy_max(BLOCK_BYTES, cvy_min(THREAD_BYTES, spare_bytes)) / 2;
        started += pthread_create(&copier->thread, NULL, copy_memory, copier) == 0;
    }
    for (int i = 0; i < started; i++)
        while (!copiers[i].is_ready)
            usleep(1000);
    pthread_rwlock_unlock(&gate);

    *probe = (MemoryProbe){0};
    bool all_ran = started == count;
    for (int i = 0; i < started; i++) {
        pthread_join(copiers[i].thread, NULL);
        probe->bytes_per_second += copiers[i].bytes_per_second;
        probe->cpu_share += copiers[i].cpu_share / count;
        all_ran &= copiers[i].bytes_per_second > 0;
    }
    free(copiers);
    return all_ran ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static convoy_status time_file(int descriptor, const char *folder, uint64_t *block, StorageProbe *probe,
                               convoy_error *err) {
    Random random = {1}; /* so that no file system compresses it */
    for (size_t i = 0; i < BLOCK_BYTES / sizeof *block; i++)
        block[i] = cvy_random_next(&random);
    double size_bytes = (double)BLOCK_BYTES * STORAGE_BLOCKS;
    int64_t start_ns = cvy_now_ns();
    int written = 0;
    errno = ENOSPC; /* which a short write does not set */
    while (written < STORAGE_BLOCKS && write(descriptor, block, BLOCK_BYTES) == BLOCK_BYTES)
        written++;
    if (written < STORAGE_BLOCKS || fsync(descriptor) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot write 128 MiB into %s: %s; choose another --storage",
                        folder, strerror(errno));
    probe->write_bytes_per_second = size_bytes / cvy_seconds_since(start_ns);

    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    start_ns = cvy_now_ns();
    for (int64_t i = 0; i < STORAGE_BLOCKS; i++)
        CVY_TRY(cvy_file_read_at(descriptor, folder, i * BLOCK_BYTES, block, BLOCK_BYTES, err));
    probe->read_bytes_per_second = size_bytes / cvy_seconds_since(start_ns);
    return CONVOY_OK;
}

convoy_status cvy_probe_storage(const char *folder, StorageProbe *probe, convoy_error *err) {
    char path[4200];
    snprintf(path, sizeof path, "%s/.convoy-probe-XXXXXX", folder);
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot write into %s: %s; choose another --storage", folder,
                        strerror(errno));
    unlink(path);
    uint64_t *block = malloc(BLOCK_BYTES);
    convoy_status status = block ? time_file(descriptor, folder, block, probe, err) : CVY_OUT_OF_MEMORY(err);
    free(block);
    close(descriptor);
    return status;
}

/* The number after `label` in a small file, or 0. */
static int64_t read_counter(const char *path, const char *label) {
    char *text;
    int64_t size_bytes;
    if (cvy_file_read(path, 1 << 16, &text, &size_bytes, NULL) != CONVOY_OK)
        return 0;
    const char *at = strstr(text, label);
    int64_t count = at ? strtoll(at + strlen(label), NULL, 10) : 0;
    free(text);
    return count;
}

int64_t cvy_probe_throttle_events(void) {
    int64_t events = read_counter("/sys/fs/cgroup/cpu.stat", "nr_throttled");
    glob_t found;
    if (glob("/sys/devices/system/cpu/cpu*/thermal_throttle/*_throttle_count", 0, NULL, &found) != 0)
        return events;
    for (size_t i = 0; i < found.gl_pathc; i++)
        events += read_counter(found.gl_pathv[i], "");
    globfree(&found);
    return events;
}
