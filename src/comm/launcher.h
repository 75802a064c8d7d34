/* What started this process, as its environment tells before MPI is loaded. */
#pragma once

#include "comm/mpi_module.h"

#include "base/error.h"

typedef struct {
    const char *name;
    const char *modules[2]; /* to try in turn; the second may be NULL */
    int rank, size;         /* a size of 1 needs no MPI, and 0 means that the launcher does not say */
    int local_rank, local_size;
} Launcher;

/* CONVOY_MPI=openmpi|mpich chooses the module, and CONVOY_MPI=none ignores the launcher. */
convoy_status cvy_launcher_detect(Launcher *out, convoy_error *err);
convoy_status cvy_launcher_load_module(const Launcher *launcher, const MpiModule **out, convoy_error *err);

/* MPI cannot say whom its start is waiting for, so the ranks of a host show themselves to each other by
 * holding a socket name. No data passes. */
typedef struct {
    const Launcher *launcher;
    char job[72];
    int socket; /* -1 where there is no roll call */
    int seen;   /* local ranks below this have shown themselves */
} RollCall;

RollCall cvy_roll_call_begin(const Launcher *launcher);
/* A local rank that has not shown itself so far, or -1. */
int cvy_roll_call_missing(RollCall *roll);
void cvy_roll_call_end(RollCall *roll);
