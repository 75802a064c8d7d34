/* Without a command word, convoy stands in for another tool: it takes that tool's flags, defaults and
 * network, and prints its lines (docs/migrating.md). */
#pragma once

#include "frame/command.h"

/* `argv` is without the program's name. */
convoy_status cvy_dialect_run(Invocation *call, int argc, char **argv, convoy_error *err);

typedef enum {
    FLAG_USED,
    FLAG_IGNORED, /* it tunes TensorFlow, and draws a note */
    FLAG_REFUSED  /* unless it is given its default */
} FlagFate;

/* Flags with one fate. */
typedef struct {
    FlagFate fate;
    const char *remedy; /* of refused ones */
    /* Words such as `name` and `name=default`. The default of a switch is true or false. */
    const char *flags;
} FlagFamily;

typedef struct {
    const char *name;
    const FlagFamily *families; /* ended by NULL flags */
    /* call->flags holds the tool's flags, and call->options those of convoy's own that were given. */
    convoy_status (*run)(Invocation *call, convoy_error *err);
} Dialect;

extern const Dialect cvy_dialect_tensorflow, cvy_dialect_tensorpack;

/* The flag's value, or `fallback` where it was not given. */
const char *cvy_dialect_text(const Invocation *call, const char *name, const char *fallback);
bool cvy_dialect_switch(const Invocation *call, const char *name);

/* These set one of convoy's options, unless the user has. */
convoy_status cvy_dialect_set(Invocation *call, const char *option, const char *value, convoy_error *err);
convoy_status cvy_dialect_set_number(Invocation *call, const char *option, double value, convoy_error *err);
/* From the tool's flag, or else from `fallback`, which may be NULL. */
convoy_status cvy_dialect_pass(Invocation *call, const char *flag, const char *option, const char *fallback,
                               convoy_error *err);

/* Takes the GPUs, or the processor where the machine has no card; *gpu_count is then 0. */
convoy_status cvy_dialect_choose_device(Invocation *call, int *gpu_count, convoy_error *err);
/* Once the replicas are known: says that the processor stands in for GPUs. */
void cvy_dialect_warn_of_no_gpu(Invocation *call);

/* Runs a job that cvy_dialect_tensorflow has set up, with that tool's output. */
convoy_status cvy_dialect_run_tensorflow_job(Invocation *call, convoy_error *err);
