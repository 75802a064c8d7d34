#include "base/resources.h"

#include <ctype.h>
#include <dirent.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

static FILE *open_in(const char *folder, const char *name) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return fopen(path, "re");
}

/* The index-th number after `key` on the first line that starts with it; -1 if there is none ("max"). */
static int64_t read_number(const char *folder, const char *name, const char *key, int index) {
    FILE *file = open_in(folder, name);
    if (!file)
        return -1;
    char line[256];
    int64_t value = -1;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        char *end = line + strlen(key);
        for (int i = 0; i <= index; i++) {
            const char *begin = end;
            value = strtoll(begin, &end, 10);
            value = end == begin ? -1 : value;
        }
        break;
    }
    fclose(file);
    return value;
}

/* Control groups */

typedef void CgroupVisitor(const char *folder, void *result);

static bool lists_controller(const char *list, const char *controller) {
    char padded[260], wanted[64];
    snprintf(padded, sizeof padded, ",%s,", list);
    snprintf(wanted, sizeof wanted, ",%s,", controller);
    return strstr(padded, wanted);
}

/* Limits of ancestors apply too. In a container the path may not exist, and the mount is the group itself. */
static void visit_ancestors(const char *root, const char *mount, const char *group, CgroupVisitor *visit,
                            void *result) {
    char folder[PATH_MAX];
    size_t top = (size_t)snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root, mount);
    if (top >= sizeof folder)
        return;
    snprintf(folder + top, sizeof folder - top, "%s", group);
    for (char *slash; visit(folder, result), (slash = strrchr(folder + top, '/'));)
        *slash = '\0';
}

static void visit_cgroups(const char *root, const char *controller, CgroupVisitor *visit, void *result) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = '\0';
        group[strcspn(group, "\n")] = '\0';
        if (!*controllers || lists_controller(controllers, controller))
            visit_ancestors(root, controllers, group, visit, result);
    }
    fclose(file);
}

static void lower_quota(const char *folder, void *result) {
    int *cpus = result;
    int64_t quota = read_number(folder, "cpu.max", "", 0), period = read_number(folder, "cpu.max", "", 1);
    if (quota < 0) {
        quota = read_number(folder, "cpu.cfs_quota_us", "", 0);
        period = read_number(folder, "cpu.cfs_period_us", "", 0);
    }
    if (quota > 0 && period > 0)
        *cpus = (int)cvy_min(cvy_max(quota / period, 1), *cpus ? *cpus : CVY_MAX_CPUS);
}

static void lower_memory(const char *folder, void *result) {
    static const struct {
        const char *limit, *usage, *active_cache, *inactive_cache;
    } versions[] = {
        {"memory.max", "memory.current", "active_file ", "inactive_file "},
        {"memory.high", "memory.current", "active_file ", "inactive_file "}, /* past it, a job crawls */
        {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file ", "total_inactive_file "}};
    HostMemory *memory = result;
    for (int i = 0; i < CVY_COUNT_OF(versions); i++) {
        int64_t limit = read_number(folder, versions[i].limit, "", 0);
        if (limit <= 0 || limit >= memory->total_bytes)
            continue;
        /* The page cache counts as used, but gives way. */
        int64_t used = read_number(folder, versions[i].usage, "", 0) -
                       cvy_max(read_number(folder, "memory.stat", versions[i].active_cache, 0), 0) -
                       cvy_max(read_number(folder, "memory.stat", versions[i].inactive_cache, 0), 0);
        memory->available_bytes = cvy_min(memory->available_bytes, cvy_max(limit - cvy_max(used, 0), 1));
        memory->limit_bytes = memory->limit_bytes ? cvy_min(memory->limit_bytes, limit) : limit;
    }
}

HostMemory cvy_host_memory(const char *root) {
    HostMemory memory = {.total_bytes = cvy_max(read_number(root, "proc/meminfo", "MemTotal:", 0), 0) * 1024,
                         .available_bytes =
                             cvy_max(read_number(root, "proc/meminfo", "MemAvailable:", 0), 0) * 1024};
    visit_cgroups(root, "memory", lower_memory, &memory);
    return memory;
}

/* Processors */

int omp_get_num_places(void) __attribute__((weak));
int omp_get_place_num_procs(int place) __attribute__((weak));
void omp_get_place_proc_ids(int place, int *cpus) __attribute__((weak));

static CpuMask mask_of_places(int count) {
    CpuMask mask = {0};
    int cpus[CVY_MAX_CPUS];
    for (int place = 0; place < count && omp_get_place_num_procs(place) <= CVY_MAX_CPUS; place++) {
        omp_get_place_proc_ids(place, cpus);
        for (int i = 0; i < omp_get_place_num_procs(place) && cpus[i] < CVY_MAX_CPUS; i++)
            mask.words[cpus[i] / 64] |= UINT64_C(1) << cpus[i] % 64;
    }
    return mask;
}

CpuMask cvy_cpu_mask(void) {
    CpuMask mask = {0};
    if (sched_getaffinity(0, sizeof mask, (cpu_set_t *)&mask) != 0)
        mask.words[0] = 1;
    int places = omp_get_num_places ? omp_get_num_places() : 0;
    CpuMask first = mask_of_places(places > 0), all = mask_of_places(places);
    bool is_freed =
        memcmp(&mask, &first, sizeof mask) == 0 && sched_setaffinity(0, sizeof all, (cpu_set_t *)&all) == 0;
    return is_freed ? all : mask;
}

typedef struct {
    int node, core, cpu;
} CpuPlace;

static CpuPlace locate_cpu(const char *root, int cpu) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/sys/devices/system/cpu/cpu%d", root, cpu);
    int64_t first_sibling = read_number(folder, "topology/thread_siblings_list", "", 0);
    CpuPlace place = {.core = first_sibling < 0 ? cpu : (int)first_sibling, .cpu = cpu};
    DIR *listing = opendir(folder);
    if (!listing)
        return place;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (strncmp(entry->d_name, "node", 4) == 0)
            place.node = (int)strtol(entry->d_name + 4, NULL, 10);
    closedir(listing);
    return place;
}

CpuMask cvy_cpus_near(const char *root, const char *pci_address, const CpuMask *allowed) {
    char folder[PATH_MAX];
    int length = snprintf(folder, sizeof folder, "%s/sys/bus/pci/devices/", root);
    for (; *pci_address && length + 1 < PATH_MAX; folder[length] = '\0')
        folder[length++] = (char)tolower((unsigned char)*pci_address++);
    const int64_t node = read_number(folder, "numa_node", "", 0);
    CpuMask near = {0};
    bool has_any = false;
    for (int cpu = 0; node >= 0 && cpu < CVY_MAX_CPUS; cpu++) {
        const uint64_t bit = allowed->words[cpu / 64] & UINT64_C(1) << cpu % 64;
        if (bit && locate_cpu(root, cpu).node == node) {
            near.words[cpu / 64] |= bit;
            has_any = true;
        }
    }
    return has_any ? near : *allowed;
}

static int compare_places(const void *left, const void *right) {
    const CpuPlace *a = left, *b = right;
    return a->node != b->node ? a->node - b->node : a->core != b->core ? a->core - b->core : a->cpu - b->cpu;
}

void cvy_cores_share(const char *root, const CpuMask *masks, int local_size, int local_rank, Cores *out) {
    const CpuMask *mine = &masks[local_rank];
    CpuPlace places[CVY_MAX_CPUS] = {0};
    int allowed = 0, sharers = 1, position = 0;
    for (int cpu = 0; cpu < CVY_MAX_CPUS; cpu++)
        if (mine->words[cpu / 64] >> cpu % 64 & 1)
            places[allowed++] = locate_cpu(root, cpu);
    qsort(places, (size_t)allowed, sizeof *places, compare_places);
    for (int rank = 0; rank < local_size; rank++)
        if (rank != local_rank && memcmp(&masks[rank], mine, sizeof *mine) == 0)
            sharers++, position += rank < local_rank;

    /* Equal shares, since the slowest rank sets the pace. */
    *out = (Cores){.allowed = allowed, .count = (int)cvy_max(allowed / sharers, 1)};
    int first = position * allowed / sharers;
    for (int i = 0; i < out->count; i++)
        out->cpus[i].cpu = places[first + i].cpu, out->cpus[i].core = places[first + i].core;
    visit_cgroups(root, "cpu", lower_quota, &out->quota);
    out->usable = out->quota ? (int)cvy_min(out->count, cvy_max(out->quota / local_size, 1)) : out->count;
    out->is_crowded = sharers > allowed || out->usable < out->count;
}

int cvy_usable_cores(void) {
    CpuMask mask = cvy_cpu_mask();
    Cores cores;
    cvy_cores_share("", &mask, 1, 0, &cores);
    return cores.usable;
}

static bool starts_core(const Cores *cores, int index) {
    return index == 0 || cores->cpus[index].core != cores->cpus[index - 1].core;
}

bool cvy_cores_assign(const Cores *cores, int workers, int threads, int *cpus) {
    int physical = 0;
    for (int i = 0; i < cores->count; i++)
        physical += starts_core(cores, i);
    int64_t wanted = (int64_t)workers * threads;
    if (cores->is_crowded || wanted > cores->count || 2 * wanted <= physical)
        return false;
    for (int worker = 0; worker < workers; worker++) {
        int begin = worker * cores->count / workers, end = (worker + 1) * cores->count / workers, taken = 0;
        for (int siblings = 0; siblings < 2; siblings++)
            for (int i = begin; i < end && taken < threads; i++)
                if (starts_core(cores, i) != siblings)
                    cpus[worker * threads + taken++] = cores->cpus[i].cpu;
    }
    return true;
}
