/* A graph lowered to calls: each names a kernel, and its operands by region and offset. */
#pragma once

#include "backend/backend.h"
#include "ir/graph.h"

typedef struct {
    Region region;
    int64_t offset_bytes;
} Address;

typedef struct {
    NodeSpec spec;
    KernelInfo info;
    uint64_t hash;
} Signature;

/* Distinct signatures. A zeroed set is empty. */
typedef CVY_ARRAY(Signature) SignatureSet;

typedef struct {
    int32_t signature;
    Address operands[ROLE_COUNT]; /* where the signature has the role */
    int64_t scratch_offset_bytes; /* in the work region */
} Call;

typedef struct {
    SignatureSet signatures;
    Call *calls;
    int32_t call_count, backward_begin;
    int64_t work_bytes[2]; /* by phase */
    int64_t stash_bytes;
    int64_t port_bytes[PORT_COUNT];
    bool is_joint; /* backward follows at once and goes on in the same work region, so there is no stash */
    bool backward_reads[PORT_COUNT];
    int64_t flops[2], recomputed_flops; /* by phase; recomputed ones count only in the last */
} Program;

/* The index of the equal signature, or -1. */
int32_t cvy_signature_find(const SignatureSet *set, const Signature *signature);

convoy_status cvy_program_create(Graph *graph, const Backend *backend, bool is_joint, Program *program,
                                 convoy_error *err);
void cvy_program_release(Program *program);
