/* Affinity masks and CPU quotas, on sample /proc and /sys trees. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/resources.h"
#include "base/sizes.h"
#include "support/check.h"

static void put(const char *root, const char *name, const char *text) {
    char path[512];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + 1; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static Cores share(const char *root, const uint64_t *masks, int local_size, int local_rank) {
    CpuMask wide[4] = {0};
    for (int i = 0; i < local_size; i++)
        wide[i].words[0] = masks[i];
    Cores cores;
    cvy_cores_share(root, wide, local_size, local_rank, &cores);
    return cores;
}

static void threads_are_the_lower_of_mask_and_quota(void **root) {
    static const struct {
        const char *cpu_max;
        uint64_t mask;
        int ranks, threads;
    } cases[] = {{"150000 100000\n", 0xff, 1, 1}, {"max 100000\n", 0xff, 1, 8},
                 {"50000 100000\n", 0xff, 1, 1},  {"400000 100000\n", 0xff, 1, 4},
                 {"400000 100000\n", 0x3, 1, 2},  {"400000 100000\n", 0xff, 2, 2},
                 {"max 100000\n", 0xff, 3, 2},    {"200000 100000\n", 0xff, 3, 1},
                 {"max 100000\n", 0x1, 3, 1},     {"", 0xff, 1, 8},
                 {"100000 0\n", 0xff, 1, 8}};
    put(*root, "proc/self/cgroup", "0::/job/step\n");
    for (int i = 0; i < CVY_COUNT_OF(cases); i++) {
        uint64_t masks[] = {cases[i].mask, cases[i].mask, cases[i].mask};
        put(*root, "sys/fs/cgroup/job/step/cpu.max", cases[i].cpu_max);
        assert_int_equal(share(*root, masks, cases[i].ranks, cases[i].ranks - 1).usable, cases[i].threads);
    }
    put(*root, "sys/fs/cgroup/job/cpu.max", "300000 100000\n");
    assert_int_equal(share(*root, (uint64_t[]){0xff}, 1, 0).usable, 3);
}

static void a_gpu_is_near_the_allowed_processors_of_its_node(void **root) {
    for (int cpu = 0; cpu < 4; cpu++) {
        char name[80];
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/node%d/cpulist", cpu, cpu / 2);
        put(*root, name, "");
    }
    put(*root, "sys/bus/pci/devices/0000:3b:00.0/numa_node", "1\n");
    put(*root, "sys/bus/pci/devices/0000:01:00.0/numa_node", "-1\n");
    assert_int_equal(cvy_cpus_near(*root, "0000:3B:00.0", &(CpuMask){{0x7}}).words[0], 0x4);
    assert_int_equal(cvy_cpus_near(*root, "0000:3B:00.0", &(CpuMask){{0x3}}).words[0], 0x3);
    assert_int_equal(cvy_cpus_near(*root, "0000:01:00.0", &(CpuMask){{0xf}}).words[0], 0xf);
    assert_int_equal(cvy_cpus_near(*root, "", &(CpuMask){{0xf}}).words[0], 0xf);
}

static void a_container_sees_its_first_version_quota_at_the_mount(void **root) {
    put(*root, "proc/self/cgroup", "5:cpuset:/docker/1f\n4:cpu,cpuacct:/docker/1f\n");
    put(*root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put(*root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(share(*root, (uint64_t[]){0xff}, 1, 0).usable, 8);
    put(*root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "250000\n");
    Cores cores = share(*root, (uint64_t[]){0xff}, 1, 0);
    int cpus[2];
    assert_int_equal(cores.usable, 2);
    assert_false(cvy_cores_assign(&cores, 1, 2, cpus));
}

/* Two NUMA nodes take the cores in turn, and processor n + 4 is the sibling of n. */
static void workers_get_whole_cores_of_one_node(void **root) {
    for (int cpu = 0; cpu < 8; cpu++) {
        char name[96], siblings[16];
        snprintf(siblings, sizeof siblings, "%d,%d\n", cpu % 4, cpu % 4 + 4);
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
        put(*root, name, siblings);
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/node%d", cpu, cpu % 2);
        put(*root, name, "");
    }
    int cpus[8];
    Cores cores = share(*root, (uint64_t[]){0xff}, 1, 0);
    assert_true(cvy_cores_assign(&cores, 2, 2, cpus));
    assert_memory_equal(cpus, ((int[]){0, 2, 1, 3}), 4 * sizeof(int));
    assert_true(cvy_cores_assign(&cores, 2, 4, cpus));
    assert_memory_equal(cpus, ((int[]){0, 2, 4, 6, 1, 3, 5, 7}), 8 * sizeof(int));
    assert_false(cvy_cores_assign(&cores, 3, 3, cpus));
    assert_false(cvy_cores_assign(&cores, 1, 2, cpus));

    /* Ranks bound to a node divide that node. */
    cores = share(*root, (uint64_t[]){0x55, 0xaa, 0x55, 0xaa}, 4, 3);
    assert_true(cores.usable == 2 && cvy_cores_assign(&cores, 1, 2, cpus));
    assert_memory_equal(cpus, ((int[]){3, 7}), 2 * sizeof(int));
}

static void memory_is_what_the_tightest_limit_leaves(void **root) {
    put(*root, "proc/meminfo", "MemTotal:  1000 kB\nMemFree: 100 kB\nMemAvailable:   800 kB\n");
    put(*root, "proc/self/cgroup", "0::/job\n");
    put(*root, "sys/fs/cgroup/job/memory.max", "max\n");
    HostMemory memory = cvy_host_memory(*root);
    assert_true(memory.total_bytes == 1024000 && memory.available_bytes == 819200 && memory.limit_bytes == 0);

    put(*root, "sys/fs/cgroup/job/memory.max", "500000\n");
    put(*root, "sys/fs/cgroup/job/memory.current", "400000\n");
    put(*root, "sys/fs/cgroup/job/memory.stat", "anon 100000\ninactive_file 200000\nactive_file 100000\n");
    memory = cvy_host_memory(*root);
    assert_true(memory.available_bytes == 400000 && memory.limit_bytes == 500000);

    put(*root, "sys/fs/cgroup/job/memory.high", "450000\n");
    memory = cvy_host_memory(*root);
    assert_true(memory.available_bytes == 350000 && memory.limit_bytes == 450000);

    put(*root, "proc/self/cgroup", "4:memory:/job/task\n");
    put(*root, "sys/fs/cgroup/memory/job/task/memory.limit_in_bytes", "9223372036854771712\n");
    put(*root, "sys/fs/cgroup/memory/job/memory.limit_in_bytes", "300000\n");
    put(*root, "sys/fs/cgroup/memory/job/memory.usage_in_bytes", "100000\n");
    put(*root, "sys/fs/cgroup/memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 50000\n");
    memory = cvy_host_memory(*root);
    assert_true(memory.available_bytes == 250000 && memory.limit_bytes == 300000);
}

static int make_root(void **root) {
    return (*root = strdup("/tmp/convoy-resources-XXXXXX")) && mkdtemp(*root) ? 0 : 1;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place) {
    (void)info, (void)type, (void)place;
    return remove(path);
}

static int remove_root(void **root) {
    int result = nftw(*root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*root);
    return result;
}

#define SAMPLED(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        SAMPLED(threads_are_the_lower_of_mask_and_quota),
        SAMPLED(a_container_sees_its_first_version_quota_at_the_mount),
        SAMPLED(a_gpu_is_near_the_allowed_processors_of_its_node),
        SAMPLED(workers_get_whole_cores_of_one_node),
        SAMPLED(memory_is_what_the_tightest_limit_leaves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
