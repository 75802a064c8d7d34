#include "backend/cpu/team.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"

#ifdef CVY_HAVE_OPENMP
#include <omp.h>
#endif

/* Waking a sleeper takes tens of microseconds, which is longer than many nodes run. */
enum { SPINS = 200, YIELD_NS = 500000, CACHE_LINE = 64 };
/* A yield to a busy neighbour gives away a whole time slice, while a sleeper that is woken runs at once. So
 * after a run of slow yields the team only spins and sleeps for a while. On idle cores that would be slower.
 */
enum { SLOW_YIELD_NS = 700000, RUN_GAP_NS = 15000000, RUN_LENGTH = 5 };
enum { CROWDED_FOR_NS = 300000000, CROWDED_SPIN_NS = 30000 };

/* Asking every member for work would cost a large team more than it gains. */
enum { HELPED_NEIGHBOURS = 7 };

/* A counter that threads can wait on to change. */
typedef struct {
    alignas(CACHE_LINE) atomic_uint value;
    atomic_int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} Signal;

typedef struct {
    Signal start;
    alignas(CACHE_LINE) atomic_llong claimed; /* of this member's share */
    Team *team;
    pthread_t thread;
    int core; /* -1 for none */
} TeamSeat;

struct Team {
    Signal released, finished;
    alignas(CACHE_LINE) atomic_int arrived;
    alignas(CACHE_LINE) atomic_int running;
    alignas(CACHE_LINE) TeamTask *task; /* NULL tells a thread to leave */
    void *context;
    atomic_llong crowded_until_ns, last_slow_yield_ns, slow_yields;
    int count, size, started;
    bool uses_openmp, restores_affinity;
    cpu_set_t former_affinity;
    TeamSeat *seats;
};

static void signal_init(Signal *signal) {
    pthread_mutex_init(&signal->mutex, NULL);
    pthread_cond_init(&signal->changed, NULL);
}

static void signal_destroy(Signal *signal) {
    pthread_mutex_destroy(&signal->mutex);
    pthread_cond_destroy(&signal->changed);
}

static void signal_raise(Signal *signal) {
    atomic_fetch_add(&signal->value, 1);
    if (atomic_load(&signal->sleepers) == 0)
        return;
    pthread_mutex_lock(&signal->mutex);
    pthread_cond_broadcast(&signal->changed);
    pthread_mutex_unlock(&signal->mutex);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void note_slow_yield(Team *team, int64_t now_ns) {
    if (now_ns - atomic_exchange(&team->last_slow_yield_ns, now_ns) > RUN_GAP_NS)
        team->slow_yields = 0;
    if (++team->slow_yields >= RUN_LENGTH)
        team->crowded_until_ns = now_ns + CROWDED_FOR_NS;
}

static bool changes_soon(Team *team, const Signal *signal, unsigned seen) {
    for (int spin = 0; spin < SPINS; spin++, relax())
        if (atomic_load(&signal->value) != seen)
            return true;
    int64_t now_ns = cvy_now_ns();
    bool is_crowded = now_ns < atomic_load_explicit(&team->crowded_until_ns, memory_order_relaxed);
    for (int64_t end_ns = now_ns + (is_crowded ? CROWDED_SPIN_NS : YIELD_NS); now_ns < end_ns;) {
        if (atomic_load(&signal->value) != seen)
            return true;
        if (!is_crowded)
            sched_yield();
        int64_t before_ns = now_ns;
        now_ns = cvy_now_ns();
        if (!is_crowded && now_ns - before_ns > SLOW_YIELD_NS)
            note_slow_yield(team, now_ns);
    }
    return false;
}

static void signal_await_change(Team *team, Signal *signal, unsigned seen) {
    if (changes_soon(team, signal, seen))
        return;
    pthread_mutex_lock(&signal->mutex);
    atomic_fetch_add(&signal->sleepers, 1);
    while (atomic_load(&signal->value) == seen)
        pthread_cond_wait(&signal->changed, &signal->mutex);
    atomic_fetch_sub(&signal->sleepers, 1);
    pthread_mutex_unlock(&signal->mutex);
}

/* Pinning only affects speed, so a refusal is not an error. */
static bool pin_to(int core) {
    if (core < 0 || core >= CPU_SETSIZE)
        return false;
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(core, &set);
    return sched_setaffinity(0, sizeof set, &set) == 0;
}

static void *serve(void *argument) {
    TeamSeat *seat = argument;
    Team *team = seat->team;
    pin_to(seat->core);
    for (unsigned seen = 0;; seen++) {
        signal_await_change(team, &seat->start, seen);
        if (!team->task)
            return NULL;
        team->task(team->context, &(TeamMember){team, (int)(seat - team->seats), team->count});
        if (atomic_fetch_sub(&team->running, 1) == 1)
            signal_raise(&team->finished);
    }
}

static void stop_threads(Team *team) {
    team->task = NULL;
    for (int i = 1; i < team->started; i++)
        signal_raise(&team->seats[i].start);
    for (int i = 1; i < team->started; i++)
        pthread_join(team->seats[i].thread, NULL);
    team->started = 1;
}

convoy_status cvy_team_create(int threads, const int *cores, Team **out, convoy_error *err) {
    assert(threads >= 1);
    *out = NULL;
    size_t size_bytes = sizeof(Team) + (size_t)threads * sizeof(TeamSeat);
    Team *team = aligned_alloc(CACHE_LINE, size_bytes);
    if (!team)
        return CVY_OUT_OF_MEMORY(err);
    memset(team, 0, size_bytes);
    team->seats = (TeamSeat *)(team + 1);
    team->size = threads;
    signal_init(&team->released);
    signal_init(&team->finished);
    for (int i = 0; i < threads; i++) {
        signal_init(&team->seats[i].start);
        team->seats[i].team = team;
        team->seats[i].core = cores ? cores[i] : -1;
    }
    for (team->started = 1; team->started < threads; team->started++) {
        TeamSeat *seat = &team->seats[team->started];
        int problem = pthread_create(&seat->thread, NULL, serve, seat);
        if (problem) {
            cvy_team_destroy(team);
            return CVY_FAIL(err, CONVOY_ERROR_DEVICE, "cannot start %d threads (%s); use a smaller `threads`",
                            threads, strerror(problem));
        }
    }
    team->restores_affinity =
        sched_getaffinity(0, sizeof(cpu_set_t), &team->former_affinity) == 0 && pin_to(team->seats[0].core);
    *out = team;
    return CONVOY_OK;
}

void cvy_team_destroy(Team *team) {
    if (!team)
        return;
    stop_threads(team);
    if (team->restores_affinity)
        sched_setaffinity(0, sizeof(cpu_set_t), &team->former_affinity);
    for (int i = 0; i < team->size; i++)
        signal_destroy(&team->seats[i].start);
    signal_destroy(&team->released);
    signal_destroy(&team->finished);
    free(team);
}

int cvy_team_size(const Team *team) {
    return team->size;
}

void cvy_team_run(Team *team, int count, TeamTask *task, void *context) {
    assert(count >= 1 && count <= team->size);
    for (int i = 0; i < count; i++)
        atomic_store_explicit(&team->seats[i].claimed, 0, memory_order_relaxed);
    if (count == 1) {
        task(context, &(TeamMember){team, 0, 1});
        return;
    }
#ifdef CVY_HAVE_OPENMP
    if (team->uses_openmp) {
        /* Always the whole team: OpenMP ends the threads that a smaller region leaves out. */
#pragma omp parallel num_threads(team->size)
        if (omp_get_thread_num() < count)
            task(context, &(TeamMember){team, omp_get_thread_num(), count});
        return;
    }
#endif
    team->task = task;
    team->context = context;
    team->count = count;
    unsigned seen = atomic_load(&team->finished.value);
    atomic_store(&team->running, count - 1);
    for (int i = 1; i < count; i++)
        signal_raise(&team->seats[i].start);
    task(context, &(TeamMember){team, 0, count});
    signal_await_change(team, &team->finished, seen);
}

void cvy_team_barrier(const TeamMember *member) {
    Team *team = member->team;
    unsigned seen = atomic_load(&team->released.value);
    if (atomic_fetch_add(&team->arrived, 1) + 1 < member->count) {
        signal_await_change(team, &team->released, seen);
        return;
    }
    atomic_store_explicit(&team->arrived, 0, memory_order_relaxed);
    signal_raise(&team->released);
}

int64_t cvy_team_claim(const TeamMember *member, int64_t total) {
    const int sharers = total > member->count ? (int)cvy_min(member->count, HELPED_NEIGHBOURS + 1) : 1;
    for (int i = 0; i < sharers; i++) {
        const int owner = (member->index + i) % member->count;
        const int64_t number =
            cvy_share_begin(total, member->count, owner) +
            atomic_fetch_add_explicit(&member->team->seats[owner].claimed, 1, memory_order_relaxed);
        if (number < cvy_share_begin(total, member->count, owner + 1))
            return number;
    }
    return -1;
}

convoy_status cvy_team_adopt_openmp(Team *team, convoy_error *err) {
#ifdef CVY_HAVE_OPENMP
    if (team->uses_openmp)
        return CONVOY_OK;
    omp_set_dynamic(0);
    omp_set_num_threads(team->size);
    int granted = 0;
#pragma omp parallel num_threads(team->size)
    {
        pin_to(team->seats[omp_get_thread_num()].core);
        if (omp_get_thread_num() == 0)
            granted = omp_get_num_threads();
    }
    if (granted != team->size)
        return CVY_FAIL(err, CONVOY_ERROR_DEVICE,
                        "OpenMP gave %d of %d threads; unset OMP_THREAD_LIMIT or use `threads=%d`", granted,
                        team->size, granted);
    stop_threads(team);
    team->uses_openmp = true;
#else
    (void)team, (void)err;
#endif
    return CONVOY_OK;
}
