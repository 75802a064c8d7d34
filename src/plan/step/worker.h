/* All that one worker, a (replica, station), does: instruction lists over one arena. */
#pragma once

#include "comm/fabric.h"
#include "plan/lower/buffers.h"
#include "plan/step/station.h"

/* REGION_CONTROL holds two control tensors: the second is for the head, which may have a rate of its own. */
enum { CONTROL_REGION_COUNT = 2 * CONTROL_COUNT };

/* The host side exists only for a parameter server on the host. */
typedef enum { SIDE_DEVICE, SIDE_HOST, SIDE_COUNT } Side;

/* An offset into one of a list's buffers, or with buffer 0 into the arena. */
typedef struct {
    int32_t buffer;
    int64_t offset_bytes;
} Place;

typedef enum {
    INSTRUCTION_RUN,      /* a range of a program's calls */
    INSTRUCTION_START,    /* begins communication */
    INSTRUCTION_WAIT,     /* for all that was begun */
    INSTRUCTION_DOWNLOAD, /* from the device's arena to the host's, finished on return */
    INSTRUCTION_UPLOAD
} InstructionKind;

typedef struct {
    InstructionKind kind;
    const char *label;
    int chunk; /* or -1 */

    const Program *program;
    int32_t begin, end;
    Side side;
    Place regions[REGION_BOUND_COUNT];

    int stage; /* with the chunk and the phase, the turn that it belongs to, or that sends its message */
    Phase phase;

    CommOp comm;     /* its data is the first place */
    Place places[2]; /* for copies, by side */
    int64_t size_bytes;
} Instruction;

typedef struct {
    CVY_ARRAY(Instruction) instructions;
    BufferList buffers; /* their lifetimes are instruction numbers */
    bool out_of_memory;
} InstructionList;

typedef enum { LIST_TRAIN, LIST_EVALUATE, LIST_BROADCAST, LIST_COUNT } ListKind;

/* A region that holds only a share of its block has a base before its first byte, so that offsets stay those
 * of the whole block. */
typedef struct {
    int64_t bases[REGION_COUNT];
    int64_t size_bytes;
} Arena;

typedef struct {
    const PlanSetup *setup;
    const Station *station;
    int replica;
    Interval applied; /* the trained parameters that this worker updates */
    Side update_side;
    int64_t summary_count;
    int64_t input_bytes; /* of a batch's images and fed sample inputs, which are adjacent */
    Arena arenas[SIDE_COUNT];
    Program updates[SIDE_COUNT];
    InstructionList lists[LIST_COUNT];
} WorkerPlan;

/* Workers are numbered replica by replica. Group 0 holds all of them, and group 1 + s the replicas of station
 * s. */
enum { GROUP_ALL, GROUP_FIRST_STATION };

static inline int64_t cvy_place_offset(const InstructionList *list, Place place) {
    return list->buffers.items[place.buffer].offset_bytes + place.offset_bytes;
}

/* What one sample takes in a region that holds the whole batch; in REGION_SAMPLES, in each column. */
static inline int64_t cvy_row_bytes(const PlanRequest *request, Region region) {
    int64_t side = convoy_model_image_size(request->model);
    return region == REGION_IMAGES   ? side * side * 3 * cvy_dtype_bytes(request->image_dtype)
           : region == REGION_SCORES ? convoy_model_classes(request->model) * (int64_t)sizeof(float)
                                     : SAMPLE_VALUE_BYTES;
}
