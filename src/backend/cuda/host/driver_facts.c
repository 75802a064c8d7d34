/* NVML comes with the driver and not with the toolkit, so it is looked up at run time and declared here. */
#include <dlfcn.h>
#include <string.h>

#include "backend/cuda/host/gpu.h"
#include "backend/cuda/host/probe.h"

enum { NVML_CLOCK_SM = 1, NVML_CLOCK_MEMORY = 2 };

/* Every function returns 0 on success. */
static bool find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static void add_clock(BackendProbe *probe, const char *key, void *library, const char *name, void *card,
                      int kind) {
    int (*read)(void *card, int kind, unsigned *megahertz);
    unsigned megahertz;
    if (find(library, name, &read) && read(card, kind, &megahertz) == 0)
        cvy_cuda_add_fact(probe, key, "%u MHz", megahertz);
}

static void add_power(BackendProbe *probe, const char *key, void *library, const char *name, void *card) {
    int (*read)(void *card, unsigned *milliwatts);
    unsigned milliwatts;
    if (find(library, name, &read) && read(card, &milliwatts) == 0)
        cvy_cuda_add_fact(probe, key, "%u W", milliwatts / 1000);
}

static void add_facts(BackendProbe *probe, void *library, int gpu) {
    int (*read_version)(char *text, unsigned capacity);
    int (*find_card)(const char *bus_id, void **card);
    char text[80];
    if (find(library, "nvmlSystemGetDriverVersion", &read_version) && read_version(text, sizeof text) == 0)
        cvy_cuda_add_fact(probe, "gpu_driver", "%s", text);
    /* NVML numbers the cards without regard to CUDA_VISIBLE_DEVICES. */
    void *card;
    if (cudaDeviceGetPCIBusId(text, sizeof text, gpu) != cudaSuccess ||
        !find(library, "nvmlDeviceGetHandleByPciBusId_v2", &find_card) || find_card(text, &card) != 0)
        return;
    add_clock(probe, "gpu_clock", library, "nvmlDeviceGetClockInfo", card, NVML_CLOCK_SM);
    add_clock(probe, "gpu_clock_limit", library, "nvmlDeviceGetMaxClockInfo", card, NVML_CLOCK_SM);
    add_clock(probe, "gpu_memory_clock", library, "nvmlDeviceGetClockInfo", card, NVML_CLOCK_MEMORY);
    add_power(probe, "gpu_power", library, "nvmlDeviceGetPowerUsage", card);
    add_power(probe, "gpu_power_limit", library, "nvmlDeviceGetEnforcedPowerLimit", card);
}

void cvy_cuda_add_driver_facts(BackendProbe *probe, int gpu) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return;
    int (*start)(void), (*stop)(void);
    if (find(library, "nvmlInit_v2", &start) && find(library, "nvmlShutdown", &stop) && start() == 0) {
        add_facts(probe, library, gpu);
        stop();
    }
    dlclose(library);
}
