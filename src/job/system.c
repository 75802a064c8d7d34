/* Facts about the machine and the build, for `doctor` and for result records. */
#include "convoy/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/resources.h"
#include "base/sizes.h"
#include "job/device_choice.h"

/* True where `macro` is defined as 1: an undefined one stays a longer name. */
#define IS_DEFINED(macro) (sizeof SPELLING(macro) == sizeof "1")
#define SPELLING(text) #text

static const convoy_feature features[] = {
    {"jpeg", IS_DEFINED(CVY_HAVE_JPEG), "JPEG images cannot be read", "libjpeg-dev"},
    {"png", IS_DEFINED(CVY_HAVE_PNG), "PNG images cannot be read", "libpng-dev"},
    {"webp", IS_DEFINED(CVY_HAVE_WEBP), "WebP images cannot be read", "libwebp-dev"},
    {"tiff+gif", IS_DEFINED(CVY_HAVE_TIFF) && IS_DEFINED(CVY_HAVE_GIF), "TIFF or GIF images cannot be read",
     "libtiff-dev libgif-dev"},
    {"zlib", IS_DEFINED(CVY_HAVE_ZLIB), "gzipped IDX files and the ILSVRC devkit cannot be read",
     "zlib1g-dev"},
    {"encodings", IS_DEFINED(CVY_HAVE_GSTTAG) && IS_DEFINED(CVY_HAVE_UTF8PROC),
     "text must be UTF-8, and names spell their accents alike",
     "libgstreamer-plugins-base1.0-0 libutf8proc-dev"},
    {"zip", IS_DEFINED(CVY_HAVE_ZIP), ".pth, .pt and .ckpt files since PyTorch 1.6 cannot be read",
     "libzip-dev"},
    {"onnx", IS_DEFINED(CVY_HAVE_PROTOBUF), "no ONNX import or export",
     "libprotobuf-c-dev protobuf-c-compiler"},
    {"csv", IS_DEFINED(CVY_HAVE_CSV), "label tables cannot be read", "libcsv-dev"},
    {"matio", IS_DEFINED(CVY_HAVE_MATIO), "the ILSVRC devkit cannot be read", "libmatio-dev"},
    {"msgpack", IS_DEFINED(CVY_HAVE_MSGPACK), "streams must be in the zmq_ops format", "libmsgpack-dev"},
    {"zmq", IS_DEFINED(CVY_HAVE_ZMQ), "no ZeroMQ input", "libzmq3-dev"},
    {"onednn", IS_DEFINED(CVY_HAVE_ONEDNN), "only convoy's own CPU convolutions", "libdnnl-dev"},
    {"mpi", IS_DEFINED(CVY_HAVE_MPI), "jobs stay within one process", "libopenmpi-dev"},
    {"cuda", IS_DEFINED(CVY_HAVE_CUDA), "no NVIDIA GPUs", "nvidia-cuda-toolkit"},
};

/* Copies the rest of the first line that begins with `key`, without its separator and quotes. */
static bool read_field(const char *path, const char *key, char *value, size_t capacity) {
    FILE *file = fopen(path, "re");
    char line[512];
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file))
        found = strncmp(line, key, strlen(key)) == 0;
    if (found) {
        const char *rest = line + strlen(key) + strspn(line + strlen(key), " \t:=\"");
        snprintf(value, capacity, "%.*s", (int)strcspn(rest, "\"\n"), rest);
    }
    if (file)
        fclose(file);
    return found;
}

int64_t convoy_peak_rss_bytes(void) {
    /* getrusage is only the fallback, since its figure starts from the peak of the parent process. */
    char kib[64];
    if (read_field("/proc/self/status", "VmHWM", kib, sizeof kib))
        return strtoll(kib, NULL, 10) * 1024;
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (int64_t)usage.ru_maxrss * 1024 : 0;
}

static void add_fact(convoy_system *system, const char *key, const char *value) {
    if (system->fact_count == CVY_COUNT_OF(system->facts))
        return;
    convoy_fact *fact = &system->facts[system->fact_count++];
    snprintf(fact->key, sizeof fact->key, "%s", key);
    snprintf(fact->value, sizeof fact->value, "%s", value);
}

static void describe_backend(const char *name, const BackendConfig *config, convoy_system *system) {
    const BackendOps *backend;
    BackendProbe probe;
    convoy_error problem;
    convoy_status status = cvy_backend_try(name, config, &backend, &probe, &problem);
    convoy_backend_status *entry = &system->backends[system->backend_count++];
    *entry = (convoy_backend_status){.name = name,
                                     .usable = status == CONVOY_OK,
                                     .is_broken = status == CONVOY_ERROR_DEVICE,
                                     .device_count = probe.device_count};
    if (status != CONVOY_OK)
        snprintf(entry->problem, sizeof entry->problem, "%s", problem.message);
    for (int i = 0; i < probe.fact_count; i++)
        if (strcmp(probe.facts[i].key, "isa") == 0)
            snprintf(system->isa, sizeof system->isa, "%s", probe.facts[i].value);
        else
            add_fact(system, probe.facts[i].key, probe.facts[i].value);
}

void convoy_system_describe(const convoy_options *options, convoy_system *system) {
    HostMemory memory = cvy_host_memory("");
    *system = (convoy_system){.cores = cvy_usable_cores(),
                              .online_cores = (int)sysconf(_SC_NPROCESSORS_ONLN),
                              .total_memory_bytes = memory.total_bytes,
                              .available_memory_bytes = memory.available_bytes,
                              .feature_count = CVY_COUNT_OF(features)};
    memcpy(system->features, features, sizeof features);
    struct utsname names = {0};
    uname(&names);
    char distribution[96] = "Linux";
    read_field("/etc/os-release", "PRETTY_NAME", distribution, sizeof distribution);
    snprintf(system->host, sizeof system->host, "%s", names.nodename);
    snprintf(system->os, sizeof system->os, "%s, kernel %s, %s", distribution, names.release, names.machine);
    if (!read_field("/proc/cpuinfo", "model name", system->processor, sizeof system->processor))
        snprintf(system->processor, sizeof system->processor, "%s", names.machine);
#ifdef __clang__
    add_fact(system, "compiler", __VERSION__);
#else
    add_fact(system, "compiler", "gcc " __VERSION__);
#endif

    Config asked;
    cvy_config_parse(options, &asked);
    BackendConfig config = cvy_backend_config(&asked);
    describe_backend("reference", &config, system);
    describe_backend("cpu", &config, system);
    if (strcmp(asked.device, "auto") == 0 || strcmp(asked.device, "cuda") == 0)
        describe_backend("cuda", &config, system);
}
