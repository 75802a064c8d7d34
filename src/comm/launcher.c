#include "comm/launcher.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/module.h"
#include "base/sizes.h"

static int read_count(const char *variable, int fallback) {
    const char *text = getenv(variable);
    char *end = NULL;
    long value = text ? strtol(text, &end, 10) : -1;
    return value < 0 || value > INT_MAX || end == text || *end ? fallback : (int)value;
}

/* In order of trust: mpirun inside a Slurm job leaves Slurm's variables in place. */
static const struct {
    const char *name, *modules[2];
    const char *rank, *size, *local_rank, *local_size;
} launchers[] = {
    {"Open MPI's mpirun",
     {"openmpi"},
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"a PMI launcher (MPICH's mpiexec or srun --mpi=pmi2)",
     {"mpich", "openmpi"},
     "PMI_RANK",
     "PMI_SIZE",
     "MPI_LOCALRANKID",
     "MPI_LOCALNRANKS"},
    {"a PMIx launcher (srun --mpi=pmix)", {"openmpi", "mpich"}, "PMIX_RANK", "SLURM_STEP_NUM_TASKS", "", ""},
};

/* What other launchers set. Their ranks may not find each other through either module, and would then each
 * take themselves for the whole job. */
static const struct {
    const char *name, *rank, *size;
} foreign_launchers[] = {
    {"MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {"a launcher that sets PMI_ID", "PMI_ID", "PMI_SIZE"},
    {"HPE's PALS", "PALS_RANKID", ""},
    {"Cray's aprun", "ALPS_APP_PE", ""},
};

static convoy_status detect_foreign(const char *choice, Launcher *out, convoy_error *err) {
    for (int i = 0; i < CVY_COUNT_OF(foreign_launchers); i++) {
        int rank = read_count(foreign_launchers[i].rank, -1), size = read_count(foreign_launchers[i].size, 0);
        if (size == 1 || (rank < 0 && size == 0))
            continue;
        /* With PMI_PORT, MPICH finds its launcher. */
        if (!choice && !getenv("PMI_PORT"))
            return CVY_FAIL(
                err, CONVOY_ERROR_UNSUPPORTED,
                "started by %s, whose ranks may not find each other; build convoy with that launcher's MPI "
                "and set "
                "CONVOY_MPI=mpich or openmpi, or set CONVOY_MPI=none to run them as separate jobs",
                foreign_launchers[i].name);
        *out =
            (Launcher){foreign_launchers[i].name, {choice ? choice : "mpich"}, (int)cvy_max(rank, 0), size};
        break;
    }
    return CONVOY_OK;
}

convoy_status cvy_launcher_detect(Launcher *out, convoy_error *err) {
    const char *choice = getenv("CONVOY_MPI");
    choice = choice && *choice ? choice : NULL;
    *out = (Launcher){.name = "no launcher", .size = 1};
    if (choice && strcmp(choice, "none") == 0)
        return CONVOY_OK;
    if (choice && strcmp(choice, "openmpi") != 0 && strcmp(choice, "mpich") != 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "CONVOY_MPI is '%.40s'; use openmpi, mpich or none", choice);
    for (int i = 0; i < CVY_COUNT_OF(launchers); i++) {
        if (read_count(launchers[i].rank, -1) < 0)
            continue;
        *out = (Launcher){
            .name = launchers[i].name,
            .modules = {choice ? choice : launchers[i].modules[0], choice ? NULL : launchers[i].modules[1]},
            .rank = read_count(launchers[i].rank, 0),
            .size = read_count(launchers[i].size, 0),
            .local_rank = read_count(launchers[i].local_rank, 0),
            .local_size = read_count(launchers[i].local_size, 0)};
        if (!out->local_size && read_count("SLURM_STEP_NUM_NODES", 0) == 1)
            out->local_rank = out->rank, out->local_size = out->size;
        return CONVOY_OK;
    }
    int tasks = read_count("SLURM_STEP_NUM_TASKS", 1);
    if (tasks > 1)
        return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                        "srun started %d tasks that cannot find each other; add --mpi=pmix (Open MPI) or "
                        "--mpi=pmi2 (MPICH), or set CONVOY_MPI=none to run them as separate jobs",
                        tasks);
    return detect_foreign(choice, out, err);
}

convoy_status cvy_launcher_load_module(const Launcher *launcher, const MpiModule **out, convoy_error *err) {
    void *address = NULL;
    convoy_error first, second;
    if (cvy_module_load(launcher->modules[0], CVY_MPI_MODULE_SYMBOL, &address, &first) != CONVOY_OK &&
        (first.status != CONVOY_ERROR_UNSUPPORTED || !launcher->modules[1] ||
         cvy_module_load(launcher->modules[1], CVY_MPI_MODULE_SYMBOL, &address, &second) != CONVOY_OK))
        return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                        "started by %s, but %s, or use the launcher of the MPI that convoy was built with",
                        launcher->name, first.message);
    *out = address;
    return CONVOY_OK;
}

/* Something that the ranks of one job share, and those of other jobs on this host do not. */
static bool name_job(char *name, size_t size_bytes) {
    struct ucred starter;
    socklen_t length = sizeof starter;
    const char *space = getenv("PMIX_NAMESPACE");
    if (space)
        snprintf(name, size_bytes, "%s", space);
    else if (getsockopt(read_count("PMI_FD", -1), SOL_SOCKET, SO_PEERCRED, &starter, &length) == 0 &&
             starter.pid > 0)
        snprintf(name, size_bytes, "%d", (int)starter.pid);
    else
        return false;
    return true;
}

/* In the abstract namespace, so that it vanishes with its process. */
static struct sockaddr_un address_of(const RollCall *roll, int local_rank) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "convoy-%s-%d", roll->job, local_rank);
    return address;
}

RollCall cvy_roll_call_begin(const Launcher *launcher) {
    RollCall roll = {.launcher = launcher, .socket = -1};
    if (launcher->local_size < 2 || !name_job(roll.job, sizeof roll.job))
        return roll;
    struct sockaddr_un address = address_of(&roll, launcher->local_rank);
    roll.socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (roll.socket >= 0 && bind(roll.socket, (struct sockaddr *)&address, sizeof address) != 0)
        cvy_roll_call_end(&roll);
    return roll;
}

int cvy_roll_call_missing(RollCall *roll) {
    for (; roll->socket >= 0 && roll->seen < roll->launcher->local_size; roll->seen++) {
        struct sockaddr_un address = address_of(roll, roll->seen);
        int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        if (probe < 0)
            break;
        bool is_there = connect(probe, (struct sockaddr *)&address, sizeof address) == 0;
        close(probe);
        if (!is_there)
            return roll->seen;
    }
    return -1;
}

void cvy_roll_call_end(RollCall *roll) {
    if (roll->socket >= 0)
        close(roll->socket);
    roll->socket = -1;
}
