/* Bare convolutions on dense tensors through oneDNN 2.6 or 3.x. Filters are reordered on every call, into
 * scratch, which also holds oneDNN's scratchpad. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/team.h"

typedef struct Onednn Onednn;
typedef struct OnednnConv OnednnConv;

typedef struct {
    void (*version)(char *text, size_t capacity);
    convoy_status (*open)(int threads, Onednn **out, convoy_error *err);
    void (*close)(Onednn *onednn);
    /* Judges the shape and the type alone, not stages or strides. Slow implementations are declined. */
    KernelInfo (*query)(const Onednn *onednn, const NodeSpec *spec);
    convoy_status (*prepare)(Onednn *onednn, const NodeSpec *spec, OnednnConv **out, convoy_error *err);
    void (*release)(OnednnConv *conv);
    convoy_status (*run)(OnednnConv *conv, Team *team, void *const operands[ROLE_COUNT], void *scratch,
                         convoy_error *err);
} OnednnOps;

/* Exists where CVY_HAVE_ONEDNN is defined. */
extern const OnednnOps cvy_onednn;
