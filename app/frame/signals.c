#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "frame/command.h"

static atomic_bool stop_requested, was_interrupted;

/* Launchers and schedulers may send a signal more than once, so only a second Ctrl-C is taken as impatience.
 */
static void request_stop(int number) {
    static const char notice[] = "\nstopping after saving; Ctrl-C again ends at once\n";
    atomic_store(&stop_requested, true);
    if (number != SIGINT)
        return;
    if (atomic_exchange(&was_interrupted, true)) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    } else {
        ssize_t written = write(STDERR_FILENO, notice, sizeof notice - 1);
        (void)written;
    }
}

void cvy_signals_catch(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};
    struct sigaction action = {.sa_handler = request_stop, .sa_flags = SA_RESTART}, before;
    sigemptyset(&action.sa_mask);
    for (int i = 0; i < CVY_COUNT_OF(numbers); i++) {
        sigaction(numbers[i], NULL, &before);
        bool is_under_nohup = numbers[i] == SIGHUP && before.sa_handler == SIG_IGN;
        if (!is_under_nohup)
            sigaction(numbers[i], &action, NULL);
    }
}

/* Not every launcher passes signals on, so batch scripts make a file instead. It is looked for once a second,
 * since it may lie on a file system that a whole cluster shares. */
bool cvy_stop_requested(void) {
    static _Atomic int64_t next_look_ns;
    const char *path = getenv("CONVOY_STOP_FILE");
    if (path && cvy_now_ns() >= next_look_ns) {
        next_look_ns = cvy_now_ns() + 1000000000;
        if (access(path, F_OK) == 0)
            atomic_store(&stop_requested, true);
    }
    return atomic_load(&stop_requested);
}
