#include "comm/progress.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "comm/watch.h"

#define MILLISECONDS(count) ((int64_t)(count)*1000000)

enum {
    TICK_MS = 100,             /* between polls when idle, and between a caller's looks at the thread */
    LONGEST_TURN_MS = 1000,    /* a longer turn means that the process was suspended */
    FAREWELL_MS = 200,         /* for a failure's notices to leave and nearly finished calls to end */
    FAILED_CLOSE_MS = 1500,    /* for the other ranks to join in ending MPI after a failure */
    SHORTEST_START_MS = 20000, /* for MPI to start or end, where no rank is known to be missing */
    SHORTEST_SLEEP_NS = 10000, /* less is not worth leaving the processor for */
    BUSY_POLL_NS = 60000       /* a poll that takes more processor time than this has moved data */
};

typedef enum { STATE_STARTING, STATE_RUNNING, STATE_FAILING, STATE_FAILED, STATE_ENDED } State;

typedef struct {
    bool is_asked, opens;
    MpiHandle communicator;
    int *ranks, count;
} GroupRequest;

struct Progress {
    const MpiModule *mpi;
    Launcher launcher;
    MpiSession session;
    Watch *watch;
    pthread_t thread;

    pthread_mutex_t lock; /* guards all below; never held inside MPI */
    pthread_cond_t work, news;
    State state;
    convoy_error failure;
    Job *jobs;
    GroupRequest group;
    int64_t timeout_ns, turns, collectives;
    bool is_closing;
    bool is_stuck;    /* the thread is inside MPI and was given up */
    bool is_finished; /* MPI has ended, and holds no pointer into this */
};

static void wait_for(Progress *progress, pthread_cond_t *condition, int64_t duration_ns) {
    int64_t until_ns = cvy_now_ns() + duration_ns;
    struct timespec until = {until_ns / 1000000000, until_ns % 1000000000};
    pthread_cond_timedwait(condition, &progress->lock, &until);
}

static void set_state(Progress *progress, State state) {
    progress->state = state;
    pthread_cond_broadcast(&progress->news);
    pthread_cond_signal(&progress->work);
}

static void fail(Progress *progress, const convoy_error *reason) {
    if (progress->failure.status != CONVOY_OK)
        return;
    progress->failure = *reason;
    if (progress->state == STATE_RUNNING)
        set_state(progress, STATE_FAILING);
}

/* The thread. Its functions are entered and left with the lock held. */

static void fail_in_mpi(Progress *progress, int code) {
    char text[256];
    convoy_error reason;
    progress->mpi->describe_error(code, text, sizeof text);
    cvy_error_set(&reason, CONVOY_ERROR_PEER, "MPI failed (%s); check the other ranks and the network", text);
    fail(progress, &reason);
}

static void start_mpi(Progress *progress) {
    const MpiSession *session = &progress->session;
    const Launcher *launcher = &progress->launcher;
    pthread_mutex_unlock(&progress->lock);
    int code = progress->mpi->start(&progress->session);
    bool is_wrong = !code && launcher->size && session->size != launcher->size;
    if (is_wrong)
        progress->mpi->finish(&progress->session);
    pthread_mutex_lock(&progress->lock);
    if (code)
        cvy_error_set(&progress->failure, CONVOY_ERROR_UNSUPPORTED,
                      "MPI did not start (code %d); it must allow threads, and starts once in a process",
                      code);
    else if (is_wrong)
        cvy_error_set(
            &progress->failure, CONVOY_ERROR_UNSUPPORTED,
            "wrong launcher: %s started %d ranks, but %s sees %d; use that library's own mpirun, or "
            "build convoy with the launcher's MPI",
            launcher->name, launcher->size, session->library, session->size);
    else if (!(progress->watch = cvy_watch_create(progress->mpi, session)))
        (void)CVY_OUT_OF_MEMORY(&progress->failure);
    progress->is_finished = is_wrong;
    set_state(progress, progress->watch ? STATE_RUNNING : STATE_ENDED);
}

static void serve_group_request(Progress *progress) {
    GroupRequest request = progress->group;
    pthread_mutex_unlock(&progress->lock);
    int code = request.opens ? progress->mpi->open_group(request.communicator, request.ranks, request.count,
                                                         &request.communicator)
                             : progress->mpi->close_group(request.communicator);
    pthread_mutex_lock(&progress->lock);
    free(request.ranks);
    progress->group = (GroupRequest){.communicator = request.communicator};
    if (code)
        fail_in_mpi(progress, code);
    pthread_cond_broadcast(&progress->news);
}

/* Whether the job is complete. */
static bool advance_job(Progress *progress, Job *job, int64_t now_ns) {
    bool posts = !job->is_posted, is_pending = false;
    if (job->is_broken || (posts && progress->state == STATE_FAILING))
        return false;
    if (posts)
        job->is_posted = true, job->posted_ns = now_ns;
    int code = 0;
    pthread_mutex_unlock(&progress->lock);
    for (int i = 0; posts && !code && i < job->call_count; i++)
        code = progress->mpi->post(&progress->session, &job->calls[i]);
    for (int i = 0; !code && !is_pending && i < job->call_count; i++) {
        code = progress->mpi->test(&job->calls[i]);
        is_pending = job->calls[i].is_pending;
    }
    pthread_mutex_lock(&progress->lock);
    job->is_broken = code != 0;
    if (code)
        fail_in_mpi(progress, code);
    return !code && !is_pending;
}

/* Whether any job began or ended. */
static bool advance_jobs(Progress *progress, WatchState *times) {
    bool has_moved = false;
    times->waited_ns = 0;
    for (Job **link = &progress->jobs, *job; !progress->is_stuck && (job = *link);) {
        has_moved |= !job->is_posted;
        if (advance_job(progress, job, times->now_ns)) {
            *link = job->next;
            job->is_done = has_moved = true;
            pthread_cond_broadcast(&progress->news);
            continue;
        }
        if (job->is_posted && !job->is_patient)
            times->waited_ns = cvy_max(times->waited_ns, times->now_ns - job->posted_ns);
        link = &job->next;
    }
    return has_moved;
}

static void keep_watch(Progress *progress, WatchState *times) {
    convoy_error reason;
    times->timeout_ns = progress->timeout_ns, times->collectives = progress->collectives;
    pthread_mutex_unlock(&progress->lock);
    convoy_status status = cvy_watch_poll(progress->watch, times, &reason);
    pthread_mutex_lock(&progress->lock);
    if (status != CONVOY_OK)
        fail(progress, &reason);
}

static int64_t thread_time_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

typedef struct {
    WatchState times;
    int64_t real_ns, moved_ns;
} Pace;

/* One poll, then a sleep that grows with the time since anything moved. */
static void take_turn(Progress *progress, Pace *pace) {
    int64_t real_ns = cvy_now_ns(), turn_ns = cvy_min(real_ns - pace->real_ns, MILLISECONDS(LONGEST_TURN_MS));
    pace->real_ns = real_ns;
    pace->times.now_ns += turn_ns;
    pace->times.idle_ns = progress->jobs && !progress->is_closing ? 0 : pace->times.idle_ns + turn_ns;
    progress->turns++;

    int64_t before_ns = thread_time_ns();
    keep_watch(progress, &pace->times);
    if (progress->group.is_asked && progress->state == STATE_RUNNING)
        serve_group_request(progress);
    if (advance_jobs(progress, &pace->times) || thread_time_ns() - before_ns > BUSY_POLL_NS)
        pace->moved_ns = pace->times.now_ns;

    bool is_calm = progress->state != STATE_FAILING && !progress->is_closing && !progress->group.is_asked;
    int64_t longest_ns = MILLISECONDS(progress->jobs && progress->jobs->is_patient ? 10 : 1);
    int64_t sleep_ns = cvy_min((pace->times.now_ns - pace->moved_ns) / 8, longest_ns);
    if (!progress->jobs)
        sleep_ns = is_calm ? cvy_min(MILLISECONDS(TICK_MS), progress->timeout_ns / 8) : MILLISECONDS(1);
    if (sleep_ns > SHORTEST_SLEEP_NS)
        wait_for(progress, &progress->work, sleep_ns);
}

/* False where calls were left unfinished: their buffers are about to be freed, so MPI must not run again. */
static bool bid_farewell(Progress *progress, Pace *pace) {
    convoy_error reason = progress->failure;
    pthread_mutex_unlock(&progress->lock);
    cvy_watch_announce_failure(progress->watch, &reason);
    pthread_mutex_lock(&progress->lock);
    for (int64_t end_ns = pace->times.now_ns + MILLISECONDS(FAREWELL_MS); pace->times.now_ns < end_ns;)
        take_turn(progress, pace);
    bool is_clean = true;
    for (const Job *job = progress->jobs; job && !progress->is_stuck; job = job->next)
        is_clean &= !job->is_posted;
    progress->jobs = NULL;
    set_state(progress, STATE_FAILED);
    return is_clean;
}

static void end_mpi(Progress *progress, Pace *pace) {
    MpiCall barrier = {.kind = CALL_BARRIER, .communicator = progress->session.notices};
    Job all_leave = {.calls = &barrier, .call_count = 1, .is_patient = true};
    State state = progress->state;
    int64_t end_ns = state == STATE_FAILED ? pace->times.now_ns + MILLISECONDS(FAILED_CLOSE_MS) : INT64_MAX;
    cvy_watch_announce_leaving(progress->watch, progress->collectives);
    progress->jobs = &all_leave;
    while (!all_leave.is_done && pace->times.now_ns < end_ns && !progress->is_stuck) {
        take_turn(progress, pace);
        if (progress->state != state) {
            state = progress->state, end_ns = pace->times.now_ns + MILLISECONDS(FAILED_CLOSE_MS);
            cvy_watch_announce_failure(progress->watch, &progress->failure);
        }
    }
    progress->jobs = NULL;
    pthread_mutex_unlock(&progress->lock);
    bool finishes = all_leave.is_done && cvy_watch_drain(progress->watch) == 0;
    if (finishes)
        progress->mpi->finish(&progress->session);
    pthread_mutex_lock(&progress->lock);
    progress->is_finished = finishes;
}

static void *run_thread(void *argument) {
    Progress *progress = argument;
    pthread_mutex_lock(&progress->lock);
    start_mpi(progress);
    Pace pace = {.real_ns = cvy_now_ns()};
    bool may_call = progress->state == STATE_RUNNING;
    while (may_call && !progress->is_stuck && !progress->is_closing) {
        take_turn(progress, &pace);
        if (progress->state == STATE_FAILING)
            may_call = bid_farewell(progress, &pace);
    }
    if (may_call && !progress->is_stuck)
        end_mpi(progress, &pace);
    set_state(progress, STATE_ENDED);
    pthread_mutex_unlock(&progress->lock);
    return NULL;
}

/* The callers */

typedef struct {
    int64_t turns, stalled_ns;
} Vigil;

/* Waits for news, and gives the thread up once it has been inside one MPI call for too long. */
static void await_news(Progress *progress, Vigil *vigil) {
    int64_t start_ns = cvy_now_ns();
    wait_for(progress, &progress->news, MILLISECONDS(TICK_MS));
    int64_t waited_ns = cvy_min(cvy_now_ns() - start_ns, MILLISECONDS(LONGEST_TURN_MS));
    *vigil = (Vigil){progress->turns, progress->turns == vigil->turns ? vigil->stalled_ns + waited_ns : 0};
    if (vigil->stalled_ns <= cvy_max(progress->timeout_ns, MILLISECONDS(SHORTEST_START_MS)))
        return;
    convoy_error reason;
    cvy_error_set(&reason, CONVOY_ERROR_PEER,
                  "MPI has not answered for %.0f s: a rank is missing or cut off; check the hosts and the "
                  "network, or raise --timeout",
                  (double)vigil->stalled_ns * 1e-9);
    fail(progress, &reason);
    progress->is_stuck = true;
}

static bool has_failed(const Progress *progress) {
    return progress->state >= STATE_FAILED || progress->is_stuck;
}

static convoy_status report_failure(const Progress *progress, convoy_error *err) {
    return CVY_FAIL(err, progress->failure.status, "%s", progress->failure.message);
}

static void name_missing_rank(Progress *progress, int local_rank) {
    const Launcher *launcher = &progress->launcher;
    char host[65] = "";
    gethostname(host, sizeof host - 1);
    cvy_error_set(&progress->failure, CONVOY_ERROR_PEER,
                  "%srank %d on %s has not started within %g s; check its command, or raise --timeout",
                  launcher->local_size == launcher->size ? "" : "local ", local_rank, host,
                  (double)progress->timeout_ns * 1e-9);
    progress->is_stuck = true;
}

static convoy_status await_start(Progress *progress, convoy_error *err) {
    RollCall roll = cvy_roll_call_begin(&progress->launcher);
    pthread_mutex_lock(&progress->lock);
    for (Vigil vigil = {0}; progress->state == STATE_STARTING && !progress->is_stuck;) {
        int missing = cvy_roll_call_missing(&roll);
        if (missing >= 0 && vigil.stalled_ns >= progress->timeout_ns)
            name_missing_rank(progress, missing);
        else
            await_news(progress, &vigil);
    }
    convoy_status status = has_failed(progress) ? report_failure(progress, err) : CONVOY_OK;
    pthread_mutex_unlock(&progress->lock);
    if (status ==
        CONVOY_OK) /* else it stays until exit, lest the others take this rank for the missing one */
        cvy_roll_call_end(&roll);
    return status;
}

convoy_status cvy_progress_create(const Launcher *launcher, double timeout_seconds, Progress **out,
                                  convoy_error *err) {
    const MpiModule *mpi;
    *out = NULL;
    CVY_TRY(cvy_launcher_load_module(launcher, &mpi, err));
    Progress *progress = malloc(sizeof *progress);
    if (!progress)
        return CVY_OUT_OF_MEMORY(err);
    *progress = (Progress){.mpi = mpi, .launcher = *launcher, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&progress->work, &monotonic);
    pthread_cond_init(&progress->news, &monotonic);
    cvy_progress_set_timeout(progress, timeout_seconds);
    if (pthread_create(&progress->thread, NULL, run_thread, progress) != 0) {
        free(progress);
        return CVY_FAIL(err, CONVOY_ERROR_MEMORY, "cannot start a thread for MPI; raise ulimit -u");
    }
    convoy_status status = await_start(progress, err);
    if (status == CONVOY_OK)
        *out = progress;
    else
        cvy_progress_destroy(progress);
    return status;
}

void cvy_progress_destroy(Progress *progress) {
    if (!progress)
        return;
    pthread_mutex_lock(&progress->lock);
    progress->is_closing = true;
    pthread_cond_signal(&progress->work);
    for (Vigil vigil = {0}; progress->state != STATE_ENDED && !progress->is_stuck;)
        await_news(progress, &vigil);
    bool is_stuck = progress->is_stuck;
    pthread_mutex_unlock(&progress->lock);
    if (is_stuck) {
        pthread_detach(progress->thread);
        return;
    }
    pthread_join(progress->thread, NULL);
    if (progress->is_finished) /* else MPI still points into it */
        cvy_watch_destroy(progress->watch);
    free(progress);
}

const MpiSession *cvy_progress_session(const Progress *progress) {
    return &progress->session;
}

void cvy_progress_set_timeout(Progress *progress, double timeout_seconds) {
    pthread_mutex_lock(&progress->lock);
    progress->timeout_ns =
        timeout_seconds > 0 && timeout_seconds < 1e9 ? (int64_t)(timeout_seconds * 1e9) : INT64_MAX / 4;
    pthread_mutex_unlock(&progress->lock);
}

void cvy_progress_begin(Progress *progress, Job *job) {
    job->next = NULL, job->is_posted = job->is_broken = job->is_done = false;
    pthread_mutex_lock(&progress->lock);
    if (progress->state == STATE_RUNNING && !progress->is_stuck) {
        Job **link = &progress->jobs;
        while (*link)
            link = &(*link)->next;
        *link = job;
        progress->collectives += job->call_count > 0 && job->calls[0].kind >= CALL_BROADCAST &&
                                 job->calls[0].communicator.pointer == progress->session.world.pointer;
        pthread_cond_signal(&progress->work);
    }
    pthread_mutex_unlock(&progress->lock);
}

convoy_status cvy_progress_finish(Progress *progress, Job *job, convoy_error *err) {
    pthread_mutex_lock(&progress->lock);
    for (Vigil vigil = {0}; !job->is_done && !has_failed(progress);)
        await_news(progress, &vigil);
    convoy_status status = job->is_done ? CONVOY_OK : report_failure(progress, err);
    pthread_mutex_unlock(&progress->lock);
    return status;
}

static convoy_status request_group(Progress *progress, GroupRequest request, MpiHandle *out,
                                   convoy_error *err) {
    pthread_mutex_lock(&progress->lock);
    if (progress->state == STATE_RUNNING && !progress->is_stuck)
        progress->group = request;
    else
        free(request.ranks);
    pthread_cond_signal(&progress->work);
    for (Vigil vigil = {0}; progress->group.is_asked && !has_failed(progress);)
        await_news(progress, &vigil);
    *out = progress->group.communicator;
    convoy_status status = progress->failure.status ? report_failure(progress, err) : CONVOY_OK;
    pthread_mutex_unlock(&progress->lock);
    return status;
}

convoy_status cvy_progress_open_group(Progress *progress, MpiHandle parent, const int *ranks, int count,
                                      MpiHandle *out, convoy_error *err) {
    int *copy = malloc((size_t)count * sizeof *copy); /* the thread may outlive the caller's patience */
    if (!copy)
        return CVY_OUT_OF_MEMORY(err);
    memcpy(copy, ranks, (size_t)count * sizeof *copy);
    return request_group(progress, (GroupRequest){true, true, parent, copy, count}, out, err);
}

void cvy_progress_close_group(Progress *progress, MpiHandle communicator) {
    request_group(progress, (GroupRequest){.is_asked = true, .communicator = communicator}, &communicator,
                  NULL);
}

void cvy_progress_abort(Progress *progress, const convoy_error *reason) {
    pthread_mutex_lock(&progress->lock);
    fail(progress, reason);
    for (Vigil vigil = {0}; !has_failed(progress);)
        await_news(progress, &vigil);
    pthread_mutex_unlock(&progress->lock);
}

convoy_status cvy_progress_check(Progress *progress, convoy_error *err) {
    pthread_mutex_lock(&progress->lock);
    convoy_status status = progress->failure.status ? report_failure(progress, err) : CONVOY_OK;
    pthread_mutex_unlock(&progress->lock);
    return status;
}
