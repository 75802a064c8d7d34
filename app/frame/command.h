/* A command of the program, and one invocation of it. main() parses the arguments, runs the command, prints
 * its JSON object or its error, and turns its status into the exit status. */
#pragma once

#include "base/array.h"
#include "convoy/cluster.h"
#include "convoy/trainer.h"
#include "frame/console.h"
#include "io/json.h"

typedef struct Invocation Invocation;

/* A flag of one command. It hides the library's option of the same name. */
typedef struct {
    const char *name;   /* "preview" */
    const char *values; /* for help: "FILE", "N"; "" where it takes no value */
    const char *help;
} Flag;

typedef struct {
    const char *name;     /* one word or two: "bench", "data check" */
    const char *operands; /* for help: "FILE..."; NULL where it takes none */
    const char *summary;  /* one line */
    const char *details;  /* for --help, which wraps it; or NULL */
    const char *example;
    unsigned tasks;             /* it takes the library's options for these convoy_task bits, */
    const char *const *options; /* and these, ended by NULL; may be NULL */
    const Flag *flags;          /* ended by a NULL name; may be NULL. All take --json, --quiet and --help. */
    convoy_status (*run)(Invocation *call, convoy_error *err);
} Command;

typedef struct {
    const char *name, *value;
} GivenFlag;

struct Invocation {
    const Command *const *commands; /* all that there are, ended by NULL */
    const Command *command;         /* NULL in the dialect of another tool */
    convoy_options *options;
    convoy_model *model; /* a dialect's own network, or NULL for the one that --model names */
    CVY_ARRAY(GivenFlag) flags;
    CVY_ARRAY(const char *) operands;
    Console console;
    convoy_logger logger;
    convoy_cluster *cluster; /* NULL until cvy_invocation_join */
    JsonWriter result;       /* an open object that holds format_version; printed under --json */
    bool verdict_failed;     /* exit status 3 */
};

/* The value of one of the command's own flags ("true" where it takes none), or NULL if it was not given. */
const char *cvy_flag_text(const Invocation *call, const char *name);
/* These leave *value as it is where the flag was not given. */
convoy_status cvy_flag_integer(const Invocation *call, const char *name, int64_t lowest, int64_t highest,
                               int64_t *value, convoy_error *err);
convoy_status cvy_flag_number(const Invocation *call, const char *name, double lowest, double highest,
                              double *value, convoy_error *err);
/* 90, 90s, 10m or 2h. */
convoy_status cvy_flag_duration(const Invocation *call, const char *name, double *seconds, convoy_error *err);
/* 4096, 64M or 1.5GiB; every prefix is binary, as schedulers have it. */
convoy_status cvy_flag_bytes(const Invocation *call, const char *name, int64_t lowest, int64_t highest,
                             int64_t *size_bytes, convoy_error *err);
/* The value's place among `words` ("a|b|c"), whatever its case; 0 where the flag was not given. */
convoy_status cvy_flag_choice(const Invocation *call, const char *name, const char *words, int *index,
                              convoy_error *err);

/* Joins the other ranks, if a launcher started this process. main() leaves, or aborts after a failure. */
convoy_status cvy_invocation_join(Invocation *call, convoy_error *err);
/* Joins, creates a trainer from call->options, and notes its device, layout and settings. */
convoy_status cvy_invocation_trainer(Invocation *call, convoy_task task, convoy_trainer **out,
                                     convoy_error *err);

typedef struct {
    char text[160];
} LayoutText;

/* "2 replicas of 1 stage in 2 processes, ...". Use as cvy_layout_text(layout).text within one expression. */
LayoutText cvy_layout_text(const convoy_layout *layout);

/* From here on SIGINT, SIGTERM, SIGHUP, SIGUSR1 and SIGUSR2 only ask for a stop; a second SIGINT ends the
 * process. A command that has saved its work returns CONVOY_STOPPED, which is exit status 75. */
void cvy_signals_catch(void);
bool cvy_stop_requested(void);
