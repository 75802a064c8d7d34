#include "frame/witness.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The launcher notices a death by the closing of the rank's descriptors, and the child keeps them open until
 * it has spoken. Signals that the launcher sends to the whole rank end the child too, in silence. */
static void watch_parent(pid_t parent, const char *report) {
    sigset_t death;
    sigemptyset(&death);
    sigaddset(&death, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &death, NULL);
    if (prctl(PR_SET_PDEATHSIG, SIGRTMIN) != 0)
        _exit(1);
    while (getppid() == parent)
        sigtimedwait(&death, NULL, &(struct timespec){.tv_sec = 1});
    _exit(write(STDERR_FILENO, report, strlen(report)) < 0);
}

pid_t cvy_witness_start(void) {
    const char *rank = getenv("PMI_RANK");
    if (!rank || !getenv("MPI_LOCALNRANKS"))
        return 0;
    char host[65] = "", report[256];
    gethostname(host, sizeof host - 1);
    snprintf(report, sizeof report,
             "convoy: error: rank %.12s on %s was killed or crashed; see that host's log\n", rank, host);
    pid_t parent = getpid(), witness = fork();
    if (witness == 0)
        watch_parent(parent, report);
    return witness > 0 ? witness : 0;
}

void cvy_witness_dismiss(pid_t witness) {
    if (witness > 0 && kill(witness, SIGKILL) == 0)
        waitpid(witness, NULL, 0);
}
