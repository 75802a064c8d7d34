/* The commands, in the order of --help. Each is defined in a file of this folder. */
#include "commands/commands.h"

/* clang-format off */
#define COMMANDS(X) \
    X(bench) X(train) X(eval) X(predict) X(export) X(models) X(plan) \
    X(suite_node) X(suite_gpus) X(suite_fabric) X(suite_scaling) X(suite_pipeline) X(suite_gpipe_memory) X(report) \
    X(data_check) X(data_bench) X(data_prepare_imagenet) X(data_synth) X(data_serve) \
    X(job) X(doctor)
/* clang-format on */

#define DECLARE(name) extern const Command cvy_command_##name;
#define ADDRESS(name) &cvy_command_##name,

COMMANDS(DECLARE)
const Command *const cvy_commands[] = {COMMANDS(ADDRESS) NULL};
