/* Stands in for libnvidia-ml.so.1, beside the stand-in runtime; tests/e2e/test_node_suite.py builds it. A
 * card is sound, but for the readings that NVML_FAULTS gives it, as in "2:width=8 0:uncorrected=1". */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_FOUND = 6, LINKS = 18 };

static int users;

static unsigned reading(void *card, const char *name, unsigned sound) {
    char key[64];
    snprintf(key, sizeof key, "%d:%s=", (int)(intptr_t)card - 1, name);
    const char *faults = getenv("NVML_FAULTS"), *fault = faults ? strstr(faults, key) : NULL;
    return fault ? (unsigned)strtoul(fault + strlen(key), NULL, 0) : sound;
}

#define GIVE(name, sound) (*value = reading(card, name, sound), users > 0 ? SUCCESS : UNINITIALIZED)

int nvmlInit_v2(void) {
    users++;
    return SUCCESS;
}

int nvmlShutdown(void) {
    return users-- > 0 ? SUCCESS : UNINITIALIZED;
}

int nvmlSystemGetDriverVersion(char *text, unsigned capacity) {
    snprintf(text, capacity, "580.65.06");
    return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **card) {
    unsigned gpu;
    if (sscanf(bus_id, "ffff:ff:%x.0", &gpu) != 1)
        return NOT_FOUND;
    *card = (void *)(intptr_t)(gpu + 1);
    return SUCCESS;
}

int nvmlDeviceGetClockInfo(void *card, int kind, unsigned *value) {
    return GIVE("clock", kind == 1 ? 1980 : 3201);
}

int nvmlDeviceGetPowerUsage(void *card, unsigned *value) {
    return GIVE("milliwatts", 650000);
}

int nvmlDeviceGetCurrPcieLinkWidth(void *card, unsigned *value) {
    return GIVE("width", 16);
}

int nvmlDeviceGetMaxPcieLinkWidth(void *card, unsigned *value) {
    return GIVE("most_width", 16);
}

int nvmlDeviceGetCurrPcieLinkGeneration(void *card, unsigned *value) {
    return GIVE("generation", 5);
}

int nvmlDeviceGetMaxPcieLinkGeneration(void *card, unsigned *value) {
    return GIVE("most_generation", 5);
}

int nvmlDeviceGetTemperature(void *card, int sensor, unsigned *value) {
    return sensor == 0 ? GIVE("temperature", 41) : INVALID_ARGUMENT;
}

/* A lifetime count, which a sound card may have, is 7. */
int nvmlDeviceGetTotalEccErrors(void *card, int is_uncorrected, int is_lifetime, unsigned long long *value) {
    return GIVE(is_uncorrected ? "uncorrected" : "corrected", is_lifetime ? 7 : 0);
}

int nvmlDeviceGetRemappedRows(void *card, unsigned *corrected, unsigned *value, unsigned *is_pending,
                              unsigned *has_failed) {
    *corrected = 0;
    *is_pending = reading(card, "pending", 0);
    *has_failed = reading(card, "failed", 0);
    return GIVE("rows", 0);
}

int nvmlDeviceGetNvLinkState(void *card, unsigned link, int *is_active) {
    *is_active = link < reading(card, "links", LINKS);
    return link < LINKS ? SUCCESS : INVALID_ARGUMENT;
}

/* The name of drivers before 535. A sound card is idle, or at its power cap. */
int nvmlDeviceGetCurrentClocksThrottleReasons(void *card, unsigned long long *value) {
    return GIVE("throttle", 0x5);
}
