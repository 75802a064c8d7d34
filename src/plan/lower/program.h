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
    double cost;
    bool gathers;
} Call;

/* The calls of one phase. Other chunks may take their turns between two segments. */
typedef struct {
    int32_t begin, end;
    int64_t work_bytes;
    bool uses[REGION_TRANSIENT_COUNT];
} Segment;

typedef struct {
    SignatureSet signatures;
    Call *calls;
    int32_t call_count;
    Segment segments[PHASE_COUNT];
    int64_t region_bytes[REGION_TRANSIENT_COUNT]; /* of what outlives a segment: stashes and ports */
    bool is_joint; /* backward follows at once and goes on in the same work region, so there is no stash */
    int64_t flops, recomputed_flops;
} Program;

/* The index of the equal signature, or -1. */
int32_t cvy_signature_find(const SignatureSet *set, const Signature *signature);

convoy_status cvy_program_create(Graph *graph, const Backend *backend, bool is_joint, Program *program,
                                 convoy_error *err);
void cvy_program_release(Program *program);
