/* Misbehaves on rank 1 as its argument says, for tests/e2e/test_ranks.py. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "comm/world.h"

/* More bytes than an `int` counts. Untouched pages cost the sender nothing. */
static convoy_status broadcast_over_2_gib(World *world, convoy_error *err) {
    const int64_t size_bytes = ((int64_t)2 << 30) + 5, stride = size_bytes / 7;
    char *data = mmap(NULL, (size_t)size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return CVY_OUT_OF_MEMORY(err);
    madvise(data, (size_t)size_bytes, MADV_HUGEPAGE);
    for (int i = 0; cvy_world_info(world)->rank == 0 && i < 8; i++)
        data[size_bytes - 1 - i * (stride - 1)] = (char)(i + 1);
    convoy_status status = cvy_world_broadcast(world, data, size_bytes, 0, err);
    for (int i = 0; status == CONVOY_OK && i < 8; i++)
        if (data[size_bytes - 1 - i * (stride - 1)] != i + 1)
            status = CVY_FAIL(err, CONVOY_ERROR_INTERNAL, "mark %d did not arrive", i);
    munmap(data, (size_t)size_bytes);
    return status;
}

static convoy_status act(World *world, const char *role, convoy_error *err) {
    double one = 1;
    CVY_TRY(cvy_world_barrier(world, err));
    if (strcmp(role, "huge") == 0)
        return broadcast_over_2_gib(world, err);
    cvy_world_set_timeout(world, 2);
    if (cvy_world_info(world)->rank == 1) {
        if (strcmp(role, "freeze") == 0)
            raise(SIGSTOP);
        if (strcmp(role, "hang") == 0 || strcmp(role, "dawdle") == 0)
            sleep(role[0] == 'h' ? 600 : 3);
        if (strcmp(role, "fail") == 0)
            return CVY_FAIL(err, CONVOY_ERROR_IO, "the disk is on fire");
        if (strcmp(role, "leave") == 0)
            return CONVOY_OK;
    }
    return strcmp(role, "dawdle") == 0 ? cvy_world_barrier(world, err) : cvy_world_sum(world, &one, 1, err);
}

int main(int argc, char **argv) {
    convoy_error err;
    World *world = NULL;
    convoy_status status = cvy_world_create(120, NULL, &world, &err);
    if (status == CONVOY_OK)
        status = act(world, argc > 1 ? argv[1] : "", &err);
    if (status != CONVOY_OK) {
        cvy_world_abort(world, &err);
        fprintf(stderr, "%s\n", err.message);
    }
    cvy_world_destroy(world);
    return status != CONVOY_OK;
}
