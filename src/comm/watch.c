#include "comm/watch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/sizes.h"

enum { LONGEST_HEARTBEAT_NS = 250000000 };

typedef enum { NOTICE_HEARTBEAT, NOTICE_COMPLAINT, NOTICE_LEAVING, NOTICE_FAILURE, NOTICE_KINDS } NoticeKind;

typedef struct {
    int32_t kind, rank;
    int64_t collectives;
    bool is_wrong_usage; /* a launcher passes on the exit status of whichever rank ends first */
    char text[sizeof((convoy_error){0}).message]; /* the sender's host, or the reason of a failure */
} Notice;

struct Watch {
    const MpiModule *mpi;
    const MpiSession *session;
    int previous, next;
    char previous_host[80];

    Notice outgoing[NOTICE_KINDS], incoming;
    MpiCall *sends; /* by kind, then rank */
    MpiCall receive;
    double *sent, *sent_by_all, received; /* counts of notices; the first two by receiver */

    int64_t heard_ns, next_heartbeat_ns, next_complaint_ns;
    int64_t previous_left_after; /* collectives, or -1 while it stays */
    bool failure_is_known;
};

Watch *cvy_watch_create(const MpiModule *mpi, const MpiSession *session) {
    Watch *watch = malloc(sizeof *watch);
    if (!watch)
        return NULL;
    size_t size = (size_t)session->size;
    *watch = (Watch){.mpi = mpi,
                     .session = session,
                     .previous = (session->rank + session->size - 1) % session->size,
                     .next = (session->rank + 1) % session->size,
                     .sends = calloc(size * NOTICE_KINDS, sizeof(MpiCall)),
                     .sent = calloc(size, sizeof(double)),
                     .sent_by_all = calloc(size, sizeof(double)),
                     .previous_left_after = -1};
    for (int kind = 0; kind < NOTICE_KINDS; kind++) {
        watch->outgoing[kind] = (Notice){.kind = kind, .rank = session->rank};
        gethostname(watch->outgoing[kind].text, 64);
    }
    if (watch->sends && watch->sent && watch->sent_by_all)
        return watch;
    cvy_watch_destroy(watch);
    return NULL;
}

void cvy_watch_destroy(Watch *watch) {
    if (!watch)
        return;
    free(watch->sends);
    free(watch->sent);
    free(watch->sent_by_all);
    free(watch);
}

/* A notice is dropped while the last of its kind is still under way, and errors are left to the receiver's
 * timeout, which knows whom to name. */
static void send_notice(Watch *watch, NoticeKind kind, int rank) {
    MpiCall *call = &watch->sends[kind * watch->session->size + rank];
    const Notice *notice = &watch->outgoing[kind];
    watch->mpi->test(call);
    if (call->is_pending)
        return;
    *call = (MpiCall){.kind = CALL_SEND,
                      .communicator = watch->session->notices,
                      .in = notice,
                      .count = (int)(offsetof(Notice, text) + strlen(notice->text) + 1),
                      .peer = rank};
    watch->sent[rank] += watch->mpi->post(watch->session, call) == 0;
}

static void send_to_all(Watch *watch, NoticeKind kind) {
    for (int rank = 0; rank < watch->session->size; rank++)
        if (rank != watch->session->rank)
            send_notice(watch, kind, rank);
}

/* Valid until the next call. */
static const Notice *receive_notice(Watch *watch) {
    if (!watch->receive.is_pending) {
        watch->receive = (MpiCall){.kind = CALL_RECEIVE,
                                   .communicator = watch->session->notices,
                                   .out = &watch->incoming,
                                   .count = sizeof watch->incoming,
                                   .peer = ANY_PEER};
        if (watch->mpi->post(watch->session, &watch->receive) != 0)
            return NULL;
    }
    if (watch->mpi->test(&watch->receive) != 0 || watch->receive.is_pending)
        return NULL;
    watch->received++;
    return &watch->incoming;
}

static convoy_status read_notice(Watch *watch, const Notice *notice, const WatchState *state,
                                 convoy_error *err) {
    if (notice->rank == watch->previous)
        watch->heard_ns = state->now_ns;
    switch (notice->kind) {
    case NOTICE_HEARTBEAT:
        snprintf(watch->previous_host, sizeof watch->previous_host, " on %.64s", notice->text);
        return CONVOY_OK;
    case NOTICE_LEAVING:
        watch->previous_left_after = notice->collectives;
        return CONVOY_OK;
    case NOTICE_COMPLAINT:
        if (state->idle_ns < state->timeout_ns)
            return CONVOY_OK;
        return CVY_FAIL(
            err, CONVOY_ERROR_PEER,
            "rank %d on %s has kept the others waiting for %g s; check its input and its device, or "
            "raise `timeout`",
            watch->session->rank, watch->outgoing[NOTICE_HEARTBEAT].text, (double)state->timeout_ns * 1e-9);
    default:
        watch->failure_is_known = true;
        return CVY_FAIL(err, notice->is_wrong_usage ? CONVOY_ERROR_USAGE : CONVOY_ERROR_PEER, "%s",
                        notice->text);
    }
}

convoy_status cvy_watch_poll(Watch *watch, const WatchState *state, convoy_error *err) {
    if (state->now_ns >= watch->next_heartbeat_ns) {
        send_notice(watch, NOTICE_HEARTBEAT, watch->next);
        watch->next_heartbeat_ns = state->now_ns + cvy_min(state->timeout_ns / 4, LONGEST_HEARTBEAT_NS);
    }
    if (state->waited_ns >= state->timeout_ns && state->now_ns >= watch->next_complaint_ns) {
        send_to_all(watch, NOTICE_COMPLAINT);
        watch->next_complaint_ns = state->now_ns + state->timeout_ns / 8;
    }
    for (const Notice *notice; (notice = receive_notice(watch));)
        CVY_TRY(read_notice(watch, notice, state, err));

    if (watch->previous_left_after >= 0 && state->collectives > watch->previous_left_after)
        return CVY_FAIL(err, CONVOY_ERROR_PEER,
                        "rank %d%s left the job early; see its messages, and give all ranks the same command",
                        watch->previous, watch->previous_host);
    if (state->now_ns - watch->heard_ns > state->timeout_ns)
        return CVY_FAIL(
            err, CONVOY_ERROR_PEER,
            "rank %d%s has been silent for %g s: it is dead, frozen or cut off; check its host, or "
            "raise `timeout`",
            watch->previous, watch->previous_host, (double)state->timeout_ns * 1e-9);
    return CONVOY_OK;
}

void cvy_watch_announce_failure(Watch *watch, const convoy_error *reason) {
    if (watch->failure_is_known)
        return;
    watch->failure_is_known = true;
    Notice *notice = &watch->outgoing[NOTICE_FAILURE];
    notice->is_wrong_usage = reason->status == CONVOY_ERROR_USAGE;
    if (strncmp(reason->message, "rank ", 5) == 0)
        snprintf(notice->text, sizeof notice->text, "%s", reason->message);
    else
        snprintf(notice->text, sizeof notice->text, "rank %d on %.64s failed: %s", watch->session->rank,
                 watch->outgoing[NOTICE_HEARTBEAT].text, reason->message);
    send_to_all(watch, NOTICE_FAILURE);
}

void cvy_watch_announce_leaving(Watch *watch, int64_t collectives) {
    watch->outgoing[NOTICE_LEAVING].collectives = collectives;
    send_notice(watch, NOTICE_LEAVING, watch->next);
}

static int complete(Watch *watch, MpiCall *call) {
    int code;
    while ((code = watch->mpi->test(call)) == 0 && call->is_pending)
        if (!receive_notice(watch))
            nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    return code;
}

int cvy_watch_drain(Watch *watch) {
    const MpiSession *session = watch->session;
    MpiCall totals = {.kind = CALL_ALL_REDUCE,
                      .communicator = session->notices,
                      .in = watch->sent,
                      .out = watch->sent_by_all,
                      .count = session->size,
                      .type = WIRE_F64};
    int code = watch->mpi->post(session, &totals);
    code = code ? code : complete(watch, &totals);
    while (!code && watch->received < watch->sent_by_all[session->rank])
        receive_notice(watch);
    for (int i = 0; !code && i < session->size * NOTICE_KINDS; i++)
        code = complete(watch, &watch->sends[i]);
    return code || !watch->receive.is_pending ? code : watch->mpi->cancel_receive(&watch->receive);
}
