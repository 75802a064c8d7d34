#include "comm/mpi_thread.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "comm/pace.h"
#include "comm/watch.h"

#define MILLISECONDS(count) ((int64_t)(count)*1000000)

enum {
    TICK_MS = 100,             /* between polls when idle, and between a caller's looks at the thread */
    LONGEST_TURN_MS = 1000,    /* a longer turn means that the process was suspended */
    FAREWELL_MS = 200,         /* for a failure's notices to leave and nearly finished calls to end */
    FAILED_CLOSE_MS = 1500,    /* for the other ranks to join in ending MPI after a failure */
    SHORTEST_START_MS = 20000, /* for MPI to start or end, where no rank is known to be missing */
};

typedef enum { STATE_STARTING, STATE_RUNNING, STATE_FAILING, STATE_FAILED, STATE_ENDED } State;

typedef struct {
    bool is_asked, opens;
    MpiHandle communicator;
    int *ranks, count;
} GroupRequest;

struct MpiThread {
    const MpiModule *module;
    Launcher launcher;
    MpiSession session;
    pthread_t thread;

    /* The thread's own. */
    Watch *watch;
    WatchState times;
    Pace pace;
    int64_t turn_start_ns;

    pthread_mutex_t lock; /* guards all below; never held inside MPI */
    pthread_cond_t work, news;
    State state;
    convoy_error failure;
    MpiWork *works;
    GroupRequest group;
    int64_t timeout_ns, turns, collectives;
    bool is_closing;
    bool is_stuck;    /* the thread is inside MPI and was given up */
    bool is_finished; /* MPI has ended, and holds no pointer into this */
};

static void wait_for(MpiThread *self, pthread_cond_t *condition, int64_t duration_ns) {
    int64_t until_ns = cvy_now_ns() + duration_ns;
    struct timespec until = {until_ns / 1000000000, until_ns % 1000000000};
    pthread_cond_timedwait(condition, &self->lock, &until);
}

static void set_state(MpiThread *self, State state) {
    self->state = state;
    pthread_cond_broadcast(&self->news);
    pthread_cond_signal(&self->work);
}

static void fail(MpiThread *self, const convoy_error *reason) {
    if (self->failure.status != CONVOY_OK)
        return;
    self->failure = *reason;
    if (self->state == STATE_RUNNING)
        set_state(self, STATE_FAILING);
}

/* The thread. Its functions are entered and left with the lock held. */

static void fail_in_mpi(MpiThread *self, int code) {
    char text[256];
    convoy_error reason;
    self->module->describe_error(code, text, sizeof text);
    cvy_error_set(&reason, CONVOY_ERROR_PEER, "MPI failed (%s); check the other ranks and the network", text);
    fail(self, &reason);
}

static void start_mpi(MpiThread *self) {
    const MpiSession *session = &self->session;
    const Launcher *launcher = &self->launcher;
    pthread_mutex_unlock(&self->lock);
    int code = self->module->start(&self->session);
    bool is_wrong =
        !code && (launcher->size ? session->size != launcher->size : session->size <= launcher->rank);
    if (is_wrong)
        self->module->finish(&self->session);
    pthread_mutex_lock(&self->lock);
    if (code)
        cvy_error_set(&self->failure, CONVOY_ERROR_UNSUPPORTED,
                      "MPI did not start (code %d); it must allow threads, and starts once in a process",
                      code);
    else if (is_wrong)
        cvy_error_set(
            &self->failure, CONVOY_ERROR_UNSUPPORTED,
            "wrong launcher: %s started %d ranks, but %s sees %d; use that library's own mpirun, or "
            "build convoy with the launcher's MPI",
            launcher->name, launcher->size ? launcher->size : launcher->rank + 1, session->library,
            session->size);
    else if (!(self->watch = cvy_watch_create(self->module, session)))
        (void)CVY_OUT_OF_MEMORY(&self->failure);
    self->is_finished = is_wrong;
    set_state(self, self->watch ? STATE_RUNNING : STATE_ENDED);
}

static void serve_group_request(MpiThread *self) {
    GroupRequest request = self->group;
    pthread_mutex_unlock(&self->lock);
    int code = request.opens ? self->module->open_group(request.communicator, request.ranks, request.count,
                                                        &request.communicator)
                             : self->module->close_group(request.communicator);
    pthread_mutex_lock(&self->lock);
    free(request.ranks);
    self->group = (GroupRequest){.communicator = request.communicator};
    if (code)
        fail_in_mpi(self, code);
    pthread_cond_broadcast(&self->news);
}

/* Whether the job is complete. */
static bool advance_work(MpiThread *self, MpiWork *work) {
    bool posts = !work->is_posted;
    if (work->is_broken || (posts && self->state == STATE_FAILING))
        return false;
    int code = 0, done = work->done_count;
    pthread_mutex_unlock(&self->lock);
    for (int i = 0; posts && !code && i < work->call_count; i++)
        code = self->module->post(&self->session, &work->calls[i]);
    while (!code && done < work->call_count && !(code = self->module->test(&work->calls[done])) &&
           !work->calls[done].is_pending)
        done++;
    pthread_mutex_lock(&self->lock);
    if (posts || done > work->done_count) {
        work->moved_ns = self->times.now_ns;
        cvy_pace_note_movement(&self->pace, done < work->call_count ? &work->calls[done] : NULL);
    }
    work->is_posted = true, work->is_broken = code != 0, work->done_count = done;
    if (code)
        fail_in_mpi(self, code);
    return !code && done == work->call_count;
}

static void advance_works(MpiThread *self) {
    WatchState *times = &self->times;
    times->waited_ns = 0;
    for (MpiWork **link = &self->works, *work; !self->is_stuck && (work = *link);) {
        if (advance_work(self, work)) {
            *link = work->next;
            work->is_done = true;
            pthread_cond_broadcast(&self->news);
            continue;
        }
        if (work->is_posted && !work->is_patient)
            times->waited_ns = cvy_max(times->waited_ns, times->now_ns - work->moved_ns);
        link = &work->next;
    }
}

static void keep_watch(MpiThread *self) {
    convoy_error reason;
    self->times.timeout_ns = self->timeout_ns, self->times.collectives = self->collectives;
    pthread_mutex_unlock(&self->lock);
    convoy_status status = cvy_watch_poll(self->watch, &self->times, &reason);
    pthread_mutex_lock(&self->lock);
    if (status != CONVOY_OK)
        fail(self, &reason);
}

/* One poll, and the sleep after it. */
static void take_turn(MpiThread *self) {
    WatchState *times = &self->times;
    int64_t real_ns = cvy_now_ns(),
            turn_ns = cvy_min(real_ns - self->turn_start_ns, MILLISECONDS(LONGEST_TURN_MS));
    self->turn_start_ns = real_ns;
    times->now_ns += turn_ns;
    times->idle_ns = self->works && !self->is_closing ? 0 : times->idle_ns + turn_ns;
    self->turns++;

    cvy_pace_begin_poll(&self->pace);
    keep_watch(self);
    if (self->group.is_asked && self->state == STATE_RUNNING)
        serve_group_request(self);
    advance_works(self);
    int64_t sleep_ns = cvy_pace_end_poll(&self->pace, self->works && self->works->is_patient);
    bool is_calm = self->state != STATE_FAILING && !self->is_closing && !self->group.is_asked;
    if (!self->works)
        sleep_ns = is_calm ? cvy_min(MILLISECONDS(TICK_MS), self->timeout_ns / 8) : MILLISECONDS(1);
    if (sleep_ns > 0) {
        wait_for(self, &self->work, sleep_ns);
        return;
    }
    pthread_mutex_unlock(&self->lock);
    cvy_pace_yield(&self->pace);
    pthread_mutex_lock(&self->lock);
}

/* False where calls were left unfinished: their buffers are about to be freed, so MPI must not run again. */
static bool bid_farewell(MpiThread *self) {
    convoy_error reason = self->failure;
    pthread_mutex_unlock(&self->lock);
    cvy_watch_announce_failure(self->watch, &reason);
    pthread_mutex_lock(&self->lock);
    for (int64_t end_ns = self->times.now_ns + MILLISECONDS(FAREWELL_MS); self->times.now_ns < end_ns;)
        take_turn(self);
    bool is_clean = true;
    for (const MpiWork *work = self->works; work && !self->is_stuck; work = work->next)
        is_clean &= !work->is_posted;
    self->works = NULL;
    set_state(self, STATE_FAILED);
    return is_clean;
}

static void end_mpi(MpiThread *self) {
    MpiCall barrier = {.kind = CALL_BARRIER, .communicator = self->session.notices};
    MpiWork all_leave = {.calls = &barrier, .call_count = 1, .is_patient = true};
    State state = self->state;
    int64_t end_ns = state == STATE_FAILED ? self->times.now_ns + MILLISECONDS(FAILED_CLOSE_MS) : INT64_MAX;
    cvy_watch_announce_leaving(self->watch, self->collectives);
    self->works = &all_leave;
    while (!all_leave.is_done && self->times.now_ns < end_ns && !self->is_stuck) {
        take_turn(self);
        if (self->state != state) {
            state = self->state, end_ns = self->times.now_ns + MILLISECONDS(FAILED_CLOSE_MS);
            cvy_watch_announce_failure(self->watch, &self->failure);
        }
    }
    self->works = NULL;
    pthread_mutex_unlock(&self->lock);
    bool finishes = all_leave.is_done && cvy_watch_drain(self->watch) == 0;
    if (finishes)
        self->module->finish(&self->session);
    pthread_mutex_lock(&self->lock);
    self->is_finished = finishes;
}

static void *run_thread(void *argument) {
    MpiThread *self = argument;
    pthread_mutex_lock(&self->lock);
    start_mpi(self);
    self->turn_start_ns = cvy_now_ns();
    bool may_call = self->state == STATE_RUNNING;
    while (may_call && !self->is_stuck && !self->is_closing) {
        take_turn(self);
        if (self->state == STATE_FAILING)
            may_call = bid_farewell(self);
    }
    if (may_call && !self->is_stuck)
        end_mpi(self);
    set_state(self, STATE_ENDED);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* The callers */

typedef struct {
    int64_t turns, stalled_ns;
} Vigil;

/* Waits for news, and gives the thread up once it has been inside one MPI call for too long. */
static void await_news(MpiThread *self, Vigil *vigil) {
    int64_t start_ns = cvy_now_ns();
    wait_for(self, &self->news, MILLISECONDS(TICK_MS));
    int64_t waited_ns = cvy_min(cvy_now_ns() - start_ns, MILLISECONDS(LONGEST_TURN_MS));
    *vigil = (Vigil){self->turns, self->turns == vigil->turns ? vigil->stalled_ns + waited_ns : 0};
    if (vigil->stalled_ns <= cvy_max(self->timeout_ns, MILLISECONDS(SHORTEST_START_MS)))
        return;
    convoy_error reason;
    cvy_error_set(&reason, CONVOY_ERROR_PEER,
                  "MPI has not answered for %.0f s: a rank is missing or cut off; check the hosts and the "
                  "network, or raise `timeout`",
                  (double)vigil->stalled_ns * 1e-9);
    fail(self, &reason);
    self->is_stuck = true;
}

static bool has_failed(const MpiThread *self) {
    return self->state >= STATE_FAILED || self->is_stuck;
}

static convoy_status report_failure(const MpiThread *self, convoy_error *err) {
    return CVY_FAIL(err, self->failure.status, "%s", self->failure.message);
}

static void name_missing_rank(MpiThread *self, int local_rank) {
    const Launcher *launcher = &self->launcher;
    char host[65] = "";
    gethostname(host, sizeof host - 1);
    cvy_error_set(&self->failure, CONVOY_ERROR_PEER,
                  "%srank %d on %s has not started within %g s; check its command, or raise `timeout`",
                  launcher->local_size == launcher->size ? "" : "local ", local_rank, host,
                  (double)self->timeout_ns * 1e-9);
    self->is_stuck = true;
}

static convoy_status await_start(MpiThread *self, convoy_error *err) {
    RollCall roll = cvy_roll_call_begin(&self->launcher);
    pthread_mutex_lock(&self->lock);
    for (Vigil vigil = {0}; self->state == STATE_STARTING && !self->is_stuck;) {
        int missing = cvy_roll_call_missing(&roll);
        if (missing >= 0 && vigil.stalled_ns >= self->timeout_ns)
            name_missing_rank(self, missing);
        else
            await_news(self, &vigil);
    }
    convoy_status status = has_failed(self) ? report_failure(self, err) : CONVOY_OK;
    pthread_mutex_unlock(&self->lock);
    if (status ==
        CONVOY_OK) /* else it stays until exit, lest the others take this rank for the missing one */
        cvy_roll_call_end(&roll);
    return status;
}

convoy_status cvy_mpi_create(const Launcher *launcher, double timeout_seconds, MpiThread **out,
                             convoy_error *err) {
    const MpiModule *module;
    *out = NULL;
    CVY_TRY(cvy_launcher_load_module(launcher, &module, err));
    MpiThread *self = malloc(sizeof *self);
    if (!self)
        return CVY_OUT_OF_MEMORY(err);
    *self = (MpiThread){.module = module, .launcher = *launcher, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&self->work, &monotonic);
    pthread_cond_init(&self->news, &monotonic);
    cvy_mpi_set_timeout(self, timeout_seconds);
    if (pthread_create(&self->thread, NULL, run_thread, self) != 0) {
        free(self);
        return CVY_FAIL(err, CONVOY_ERROR_MEMORY, "cannot start a thread for MPI; raise ulimit -u");
    }
    convoy_status status = await_start(self, err);
    if (status == CONVOY_OK)
        *out = self;
    else
        cvy_mpi_destroy(self);
    return status;
}

void cvy_mpi_destroy(MpiThread *self) {
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->is_closing = true;
    pthread_cond_signal(&self->work);
    for (Vigil vigil = {0}; self->state != STATE_ENDED && !self->is_stuck;)
        await_news(self, &vigil);
    bool is_stuck = self->is_stuck;
    pthread_mutex_unlock(&self->lock);
    if (is_stuck) {
        pthread_detach(self->thread);
        return;
    }
    pthread_join(self->thread, NULL);
    if (self->is_finished) /* else MPI still points into it */
        cvy_watch_destroy(self->watch);
    free(self);
}

const MpiSession *cvy_mpi_session(const MpiThread *self) {
    return &self->session;
}

void cvy_mpi_set_timeout(MpiThread *self, double timeout_seconds) {
    pthread_mutex_lock(&self->lock);
    self->timeout_ns =
        timeout_seconds > 0 && timeout_seconds < 1e9 ? (int64_t)(timeout_seconds * 1e9) : INT64_MAX / 4;
    pthread_mutex_unlock(&self->lock);
}

void cvy_mpi_begin(MpiThread *self, MpiWork *work) {
    pthread_mutex_lock(&self->lock);
    if (self->state == STATE_RUNNING && !self->is_stuck) {
        MpiWork **link = &self->works;
        while (*link)
            link = &(*link)->next;
        *link = work;
        self->collectives += work->call_count > 0 && work->calls[0].kind >= CALL_BROADCAST &&
                             work->calls[0].communicator.pointer == self->session.world.pointer;
        pthread_cond_signal(&self->work);
    }
    pthread_mutex_unlock(&self->lock);
}

convoy_status cvy_mpi_finish(MpiThread *self, MpiWork *work, convoy_error *err) {
    pthread_mutex_lock(&self->lock);
    for (Vigil vigil = {0}; !work->is_done && !has_failed(self);)
        await_news(self, &vigil);
    convoy_status status = work->is_done ? CONVOY_OK : report_failure(self, err);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static convoy_status request_group(MpiThread *self, GroupRequest request, MpiHandle *out, convoy_error *err) {
    pthread_mutex_lock(&self->lock);
    if (self->state == STATE_RUNNING && !self->is_stuck)
        self->group = request;
    else
        free(request.ranks);
    pthread_cond_signal(&self->work);
    for (Vigil vigil = {0}; self->group.is_asked && !has_failed(self);)
        await_news(self, &vigil);
    *out = self->group.communicator;
    convoy_status status = self->failure.status ? report_failure(self, err) : CONVOY_OK;
    pthread_mutex_unlock(&self->lock);
    return status;
}

convoy_status cvy_mpi_open_group(MpiThread *self, MpiHandle parent, const int *ranks, int count,
                                 MpiHandle *out, convoy_error *err) {
    int *copy = malloc((size_t)count * sizeof *copy); /* the thread may outlive the caller's patience */
    if (!copy)
        return CVY_OUT_OF_MEMORY(err);
    memcpy(copy, ranks, (size_t)count * sizeof *copy);
    return request_group(self, (GroupRequest){true, true, parent, copy, count}, out, err);
}

void cvy_mpi_close_group(MpiThread *self, MpiHandle communicator) {
    request_group(self, (GroupRequest){.is_asked = true, .communicator = communicator}, &communicator, NULL);
}

void cvy_mpi_abort(MpiThread *self, const convoy_error *reason) {
    pthread_mutex_lock(&self->lock);
    fail(self, reason);
    for (Vigil vigil = {0}; !has_failed(self);)
        await_news(self, &vigil);
    pthread_mutex_unlock(&self->lock);
}

convoy_status cvy_mpi_check(MpiThread *self, convoy_error *err) {
    pthread_mutex_lock(&self->lock);
    convoy_status status = self->failure.status ? report_failure(self, err) : CONVOY_OK;
    pthread_mutex_unlock(&self->lock);
    return status;
}
