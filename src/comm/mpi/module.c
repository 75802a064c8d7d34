/* The only file that sees mpi.h. */
#include <link.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "base/dtype.h"
#include "comm/mpi_module.h"

_Static_assert(sizeof(MPI_Comm) <= sizeof(MpiHandle) && sizeof(MPI_Op) <= sizeof(MpiHandle) &&
                   sizeof(MPI_Request) <= sizeof(MpiHandle),
               "an MPI handle must fit");

typedef union {
    MpiHandle handle;
    MPI_Comm communicator;
    MPI_Op op;
    MPI_Request request;
} Native;

#define NATIVE(from, member) ((Native){.handle = (from)}.member)

static void add_halves(DType dtype, const void *in, void *total, int count) {
    for (int i = 0; i < count; i++)
        cvy_element_store(dtype, total, i,
                          cvy_element_load(dtype, in, i) + cvy_element_load(dtype, total, i));
}

static void sum_bf16(void *in, void *total, int *count, MPI_Datatype *type) {
    (void)type;
    add_halves(DTYPE_BF16, in, total, *count);
}

static void sum_f16(void *in, void *total, int *count, MPI_Datatype *type) {
    (void)type;
    add_halves(DTYPE_F16, in, total, *count);
}

/* Open MPI unloads the components that it did not select, so those that are left name the transport. */
static int list_component(struct dl_phdr_info *object, size_t size_bytes, void *user) {
    (void)size_bytes;
    MpiSession *session = user;
    char framework[4], component[32];
    const char *name = strstr(object->dlpi_name, "/mca_");
    if (name && sscanf(name, "/mca_%3[a-z]_%31[^.]", framework, component) == 2 &&
        strstr("pml btl mtl", framework) && strcmp(component, "self") != 0) {
        size_t used = strlen(session->transport);
        snprintf(session->transport + used, sizeof session->transport - used, "%s%s/%s", used ? " " : "",
                 framework, component);
    }
    return 0;
}

static void describe_library(MpiSession *session) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "", version[32];
    int length;
    MPI_Get_library_version(text, &length);
    if (sscanf(text, "MPICH Version: %31s", version) == 1)
        snprintf(session->library, sizeof session->library, "MPICH %s", version);
    else
        snprintf(session->library, sizeof session->library, "%.*s", (int)strcspn(text, ",\n"), text);
    const char *device = strstr(text, "MPICH Device:");
    if (!device || sscanf(device, "MPICH Device: %63s", session->transport) != 1)
        dl_iterate_phdr(list_component, session);
}

static int find_host(MpiSession *session) {
    MPI_Comm host;
    int code = MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, session->rank, MPI_INFO_NULL, &host);
    if (code)
        return code;
    session->host = session->rank;
    code = MPI_Bcast(&session->host, 1, MPI_INT, 0, host);
    MPI_Comm_free(&host);
    return code;
}

static int start(MpiSession *session) {
    int started = 0, provided;
    MPI_Initialized(&started);
    if (started)
        return MPI_ERR_OTHER;
    int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    if (code)
        return code;
    if (provided < MPI_THREAD_FUNNELED)
        return MPI_ERR_UNSUPPORTED_OPERATION;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &session->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &session->size);
    Native world = {0}, notices = {0}, bf16 = {0}, f16 = {0};
    world.communicator = MPI_COMM_WORLD;
    code = MPI_Comm_dup(MPI_COMM_WORLD, &notices.communicator);
    code = code ? code : MPI_Op_create(sum_bf16, true, &bf16.op);
    code = code ? code : MPI_Op_create(sum_f16, true, &f16.op);
    code = code ? code : find_host(session);
    session->world = world.handle, session->notices = notices.handle;
    session->sum_bf16 = bf16.handle, session->sum_f16 = f16.handle;
    describe_library(session);
    return code;
}

static int close_group(MpiHandle communicator) {
    return MPI_Comm_free(&NATIVE(communicator, communicator));
}

static void finish(MpiSession *session) {
    MPI_Op_free(&NATIVE(session->sum_bf16, op));
    MPI_Op_free(&NATIVE(session->sum_f16, op));
    close_group(session->notices);
    MPI_Finalize();
}

static int open_group(MpiHandle parent, const int *ranks, int count, MpiHandle *out) {
    MPI_Group all, chosen;
    Native made = {0};
    int code = MPI_Comm_group(NATIVE(parent, communicator), &all);
    if (code)
        return code;
    code = MPI_Group_incl(all, count, ranks, &chosen);
    MPI_Group_free(&all);
    if (code)
        return code;
    code = MPI_Comm_create_group(NATIVE(parent, communicator), chosen, 0, &made.communicator);
    MPI_Group_free(&chosen);
    *out = made.handle;
    return code;
}

static int post_native(const MpiSession *session, const MpiCall *call, MPI_Request *request) {
    const MPI_Datatype types[] = {[WIRE_BYTE] = MPI_BYTE,
                                  [WIRE_F64] = MPI_DOUBLE,
                                  [WIRE_F32] = MPI_FLOAT,
                                  [WIRE_BF16] = MPI_UINT16_T,
                                  [WIRE_F16] = MPI_UINT16_T};
    MPI_Datatype type = types[call->type];
    MPI_Comm group = NATIVE(call->communicator, communicator);
    MPI_Op sum = call->type == WIRE_BF16  ? NATIVE(session->sum_bf16, op)
                 : call->type == WIRE_F16 ? NATIVE(session->sum_f16, op)
                                          : MPI_SUM;
    switch (call->kind) {
    case CALL_SEND:
        return MPI_Isend(call->in, call->count, type, call->peer, call->tag, group, request);
    case CALL_RECEIVE:
        return MPI_Irecv(call->out, call->count, type, call->peer == ANY_PEER ? MPI_ANY_SOURCE : call->peer,
                         call->tag, group, request);
    case CALL_BROADCAST:
        return MPI_Ibcast(call->out, call->count, type, call->peer, group, request);
    case CALL_REDUCE:
        return MPI_Ireduce(call->in, call->out, call->count, type, sum, call->peer, group, request);
    case CALL_ALL_REDUCE:
        return MPI_Iallreduce(call->in, call->out, call->count, type, sum, group, request);
    case CALL_ALL_GATHER:
        return MPI_Iallgather(call->in, call->count, type, call->out, call->count, type, group, request);
    default:
        return MPI_Ibarrier(group, request);
    }
}

static int post(const MpiSession *session, MpiCall *call) {
    Native made = {0};
    int code = post_native(session, call, &made.request);
    call->request = made.handle;
    call->is_pending = code == MPI_SUCCESS;
    return code;
}

static int test(MpiCall *call) {
    if (!call->is_pending)
        return MPI_SUCCESS;
    int done = 0, code = MPI_Test(&NATIVE(call->request, request), &done, MPI_STATUS_IGNORE);
    call->is_pending = code == MPI_SUCCESS && !done;
    return code;
}

static int cancel_receive(MpiCall *call) {
    MPI_Request request = NATIVE(call->request, request);
    call->is_pending = false;
    int code = MPI_Cancel(&request);
    return code ? code : MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void describe_error(int code, char *text, size_t size_bytes) {
    char message[MPI_MAX_ERROR_STRING] = "";
    int length, finished = 0;
    MPI_Finalized(&finished);
    if (!finished)
        MPI_Error_string(code, message, &length);
    snprintf(text, size_bytes, "%.*s", (int)strcspn(message, "\n"), message);
}

__attribute__((visibility("default"))) const MpiModule convoy_mpi_module_1 = {
    start, finish, open_group, close_group, post, test, cancel_receive, describe_error};
