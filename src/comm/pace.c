#include "comm/pace.h"

#include <sched.h>

#include "base/clock.h"
#include "base/sizes.h"

enum {
    BUSY_POLL_NS = 60000, /* a poll that takes more processor time than this has moved data */
    NS_PER_BYTE = 4,      /* a piece is overdue below 250 MB/s */
    HOP_NS = 500000,      /* for a peer to answer */
    NAP_NS = 50000,
    SHARED_NS = 20000000, /* how long a core counts as shared once a yield has lost it */
    LONGEST_SLEEP_NS = 1000000,
    PATIENT_SLEEP_NS = 10000000
};

static int64_t thread_time_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void cvy_pace_begin_poll(Pace *pace) {
    pace->poll_start_ns = thread_time_ns();
}

void cvy_pace_note_movement(Pace *pace, const MpiCall *next) {
    int64_t size_bytes = next ? (int64_t)next->count * cvy_wire_bytes(next->type) : 0;
    pace->moved_ns = cvy_now_ns();
    pace->due_ns = cvy_max(pace->due_ns, pace->moved_ns + size_bytes * NS_PER_BYTE);
}

int64_t cvy_pace_end_poll(Pace *pace, bool is_patient) {
    int64_t now_ns = cvy_now_ns();
    if (thread_time_ns() - pace->poll_start_ns > BUSY_POLL_NS)
        pace->moved_ns = now_ns;
    int64_t quiet_ns = now_ns - pace->moved_ns;
    if (now_ns >= pace->due_ns && quiet_ns > HOP_NS)
        return cvy_min(quiet_ns / 8, is_patient ? PATIENT_SLEEP_NS : LONGEST_SLEEP_NS);
    return now_ns < pace->shared_until_ns && quiet_ns > BUSY_POLL_NS ? NAP_NS : 0;
}

void cvy_pace_yield(Pace *pace) {
    int64_t start_ns = cvy_now_ns();
    if (start_ns < pace->shared_until_ns)
        return;
    sched_yield();
    if (cvy_now_ns() - start_ns > LONGEST_SLEEP_NS)
        pace->shared_until_ns = cvy_now_ns() + SHARED_NS;
}
