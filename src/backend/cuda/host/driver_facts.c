/* NVML comes with the driver and not with the toolkit, so it is looked up at run time and declared here.
 * This has met only a stand-in for it. What a card does not report is left out. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "backend/cuda/host/gpu.h"
#include "backend/cuda/host/probe.h"
#include "base/sizes.h"

enum {
    NVML_CLOCK_SM = 1,
    NVML_CLOCK_MEMORY = 2,
    NVML_TEMPERATURE_GPU = 0,
    NVML_VOLATILE_ECC = 0,
    MOST_NVLINKS = 36,
    NO_KIND = -1
};

/* Readings of one unsigned number, some of them of a kind. */
static const struct {
    const char *key, *function;
    int kind;
    unsigned divisor;
    const char *unit;
} readings[] = {
    {"gpu_clock", "nvmlDeviceGetClockInfo", NVML_CLOCK_SM, 1, " MHz"},
    {"gpu_clock_limit", "nvmlDeviceGetMaxClockInfo", NVML_CLOCK_SM, 1, " MHz"},
    {"gpu_memory_clock", "nvmlDeviceGetClockInfo", NVML_CLOCK_MEMORY, 1, " MHz"},
    {"gpu_power", "nvmlDeviceGetPowerUsage", NO_KIND, 1000, " W"},
    {"gpu_power_limit", "nvmlDeviceGetEnforcedPowerLimit", NO_KIND, 1000, " W"},
    {"gpu_temperature", "nvmlDeviceGetTemperature", NVML_TEMPERATURE_GPU, 1, " C"},
    {"gpu_pcie_width", "nvmlDeviceGetCurrPcieLinkWidth", NO_KIND, 1, ""},
    {"gpu_pcie_width_limit", "nvmlDeviceGetMaxPcieLinkWidth", NO_KIND, 1, ""},
    {"gpu_pcie_generation", "nvmlDeviceGetCurrPcieLinkGeneration", NO_KIND, 1, ""},
    {"gpu_pcie_generation_limit", "nvmlDeviceGetMaxPcieLinkGeneration", NO_KIND, 1, ""},
};

/* Every function returns 0 on success. */
static bool find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static void add_readings(BackendProbe *probe, void *library, void *card) {
    for (int i = 0; i < CVY_COUNT_OF(readings); i++) {
        int (*read)(void *card, unsigned *value), (*read_kind)(void *card, int kind, unsigned *value);
        unsigned value;
        if (readings[i].kind == NO_KIND
                ? find(library, readings[i].function, &read) && read(card, &value) == 0
                : find(library, readings[i].function, &read_kind) &&
                      read_kind(card, readings[i].kind, &value) == 0)
            cvy_cuda_add_fact(probe, readings[i].key, "%u%s", value / readings[i].divisor, readings[i].unit);
    }
}

static void add_memory_errors(BackendProbe *probe, void *library, void *card) {
    int (*read_errors)(void *card, int is_uncorrected, int counter, unsigned long long *count);
    int (*read_rows)(void *card, unsigned *corrected, unsigned *uncorrected, unsigned *is_pending,
                     unsigned *has_failed);
    unsigned long long count;
    for (int kind = 0; kind < 2 && find(library, "nvmlDeviceGetTotalEccErrors", &read_errors); kind++)
        if (read_errors(card, kind, NVML_VOLATILE_ECC, &count) == 0)
            cvy_cuda_add_fact(probe, kind ? "gpu_ecc_uncorrected" : "gpu_ecc_corrected", "%llu", count);
    unsigned corrected, uncorrected, is_pending, has_failed;
    if (!find(library, "nvmlDeviceGetRemappedRows", &read_rows) ||
        read_rows(card, &corrected, &uncorrected, &is_pending, &has_failed) != 0)
        return;
    cvy_cuda_add_fact(probe, "gpu_remapped_rows", "%u", corrected + uncorrected);
    cvy_cuda_add_fact(probe, "gpu_remap_pending", "%u", is_pending);
    cvy_cuda_add_fact(probe, "gpu_remap_failed", "%u", has_failed);
}

static void add_nvlinks(BackendProbe *probe, void *library, void *card) {
    int (*read)(void *card, unsigned link, int *is_active), is_active, active = 0;
    if (!find(library, "nvmlDeviceGetNvLinkState", &read))
        return;
    for (unsigned link = 0; link < MOST_NVLINKS; link++)
        active += read(card, link, &is_active) == 0 && is_active;
    cvy_cuda_add_fact(probe, "gpu_nvlinks", "%d", active);
}

static void add_throttling(BackendProbe *probe, void *library, void *card) {
    /* By bit. Idling and clocks that the site has set are no throttling. */
    static const char *const reasons[] = {
        NULL,         NULL, "power cap", "hardware slowdown", NULL, "thermal slowdown", "thermal alarm",
        "power brake"};
    int (*read)(void *card, unsigned long long *bits);
    unsigned long long bits;
    if ((!find(library, "nvmlDeviceGetCurrentClocksEventReasons", &read) &&
         !find(library, "nvmlDeviceGetCurrentClocksThrottleReasons", &read)) ||
        read(card, &bits) != 0)
        return;
    char text[96] = "";
    for (int bit = 0; bit < CVY_COUNT_OF(reasons); bit++)
        if (reasons[bit] && bits >> bit & 1)
            snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s", *text ? ", " : "",
                     reasons[bit]);
    cvy_cuda_add_fact(probe, "gpu_throttling", "%s", *text ? text : "none");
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
    add_readings(probe, library, card);
    add_memory_errors(probe, library, card);
    add_nvlinks(probe, library, card);
    add_throttling(probe, library, card);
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
