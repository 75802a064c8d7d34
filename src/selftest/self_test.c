/* Which devices are tested, and with which parts. */
#include <stdlib.h>
#include <string.h>

#include "base/resources.h"
#include "base/sizes.h"
#include "job/device_choice.h"
#include "selftest/check.h"

enum { MOST_GPUS = 64 };

static const struct {
    const char *name;
    void (*check)(const SelfTest *test);
    bool needs_gpu, is_for_each_gpu;
} parts[] = {{"ops", cvy_check_ops, false, true},
             {"training", cvy_check_training},
             {"nccl", cvy_check_nccl, true},
             {"shapes", cvy_check_shapes}};

static convoy_status choose_parts(const char *list, unsigned *chosen, convoy_error *err) {
    *chosen = list ? 0 : ~0u;
    for (const char *word = list; word; word = strchr(word, ',') ? strchr(word, ',') + 1 : NULL) {
        int length = (int)strcspn(word, ","), i = 0;
        while (i < CVY_COUNT_OF(parts) &&
               (strncasecmp(word, parts[i].name, (size_t)length) != 0 || parts[i].name[length]))
            i++;
        if (i == CVY_COUNT_OF(parts))
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "the self-test has no part '%.*s'; choose from ops, training, nccl and shapes",
                            length, word);
        *chosen |= 1u << i;
    }
    return CONVOY_OK;
}

/* Those that were named, each once, or else all. */
static int list_gpus(const NumberList *named, int present, int *gpus) {
    int count = 0;
    for (int gpu = 0; gpu < cvy_min(present, MOST_GPUS); gpu++) {
        bool is_wanted = named->count == 0;
        for (int i = 0; i < named->count; i++)
            is_wanted |= (int)named->items[i] == gpu;
        if (is_wanted)
            gpus[count++] = gpu;
    }
    return count;
}

static convoy_status test_backend(SelfTest test, const char *name, unsigned chosen, convoy_error *err) {
    BackendProbe probe = {0};
    convoy_error problem;
    const NumberList *named = &test.asked->gpu;
    convoy_status status = CONVOY_OK;
    for (int i = 0; i < cvy_max(named->count, 1) && status == CONVOY_OK; i++) {
        test.config.gpu = named->count ? (int)named->items[i] : 0;
        status = cvy_backend_try(name, &test.config, &test.backend, &probe, &problem);
    }
    if (status != CONVOY_OK && (status == CONVOY_ERROR_USAGE || strcmp(test.asked->device, name) == 0))
        return CVY_FAIL(err, status, "%s", problem.message);
    if (status != CONVOY_OK) {
        test.report(test.user, &(convoy_check){status == CONVOY_ERROR_UNSUPPORTED ? CONVOY_CHECK_SKIPPED
                                                                                  : CONVOY_CHECK_FAILED,
                                               name, "all", "", problem.message});
        return CONVOY_OK;
    }
    int gpus[MOST_GPUS] = {0};
    test.gpus = gpus;
    test.gpu_count = test.backend->uses_host_memory ? 0 : list_gpus(named, probe.device_count, gpus);
    for (int i = 0; i < CVY_COUNT_OF(parts); i++) {
        if (!(chosen >> i & 1) || (parts[i].needs_gpu && !test.gpu_count))
            continue;
        test.part = parts[i].name;
        for (int gpu = 0; gpu == 0 || (parts[i].is_for_each_gpu && gpu < test.gpu_count); gpu++) {
            test.config.gpu = gpus[gpu];
            parts[i].check(&test);
        }
    }
    return CONVOY_OK;
}

convoy_status convoy_self_test(const convoy_options *options, const char *part_list,
                               convoy_check_callback *report, void *user, convoy_error *err) {
    unsigned chosen;
    CVY_TRY(choose_parts(part_list, &chosen, err));
    Config asked;
    cvy_config_parse(options, &asked);
    if (strcmp(asked.device, "reference") == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "the self-test compares with reference; give `device=cpu` or `device=cuda`");
    SelfTest test = {options, &asked, .config = cvy_backend_config(&asked), .report = report, .user = user};
    test.config.dtype = DTYPE_F32;
    test.config.tf32 = false;
    test.config.threads = asked.threads ? asked.threads : cvy_usable_cores();
    if (strcmp(asked.device, "cuda") != 0)
        CVY_TRY(test_backend(test, "cpu", chosen, err));
    return strcmp(asked.device, "cpu") != 0 ? test_backend(test, "cuda", chosen, err) : CONVOY_OK;
}
