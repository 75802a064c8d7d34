/* Which tensor of a file each variable of a model is. */
#pragma once

#include "convoy/model.h"
#include "io/tensor_file.h"

typedef enum {
    HEAD_FITS, /* for some number of classes */
    HEAD_ABSENT,
    HEAD_OTHER /* of several layers, or on other features */
} HeadFit;

typedef struct {
    const StoredTensor **tensors; /* for each variable; NULL where there is none. May be misshapen. */
    bool *is_used;                /* for each tensor */
    const char *prefix;           /* of the network's names; not terminated */
    int prefix_length;
    const char *rival; /* likewise, of another copy of the network, such as its moving average; or NULL */
    int rival_length;
    bool is_by_order;                 /* the names are another library's */
    int fitting;                      /* variables of the body */
    int faults;                       /* in the body: tensors that are missing, misshapen or left over */
    const StoredTensor *left_over[3]; /* the first of them */
    int left_over_count;
    HeadFit head;
    const StoredTensor *head_layers[2]; /* the first matrices of the file's head */
    int head_rows;                      /* where it fits */
} WeightsMatch;

/* Release the match also after a failure. */
convoy_status cvy_weights_match(const TensorFile *file, const convoy_model *model, WeightsMatch *match,
                                convoy_error *err);
void cvy_weights_match_release(WeightsMatch *match);

/* Whether a variable belongs to the classifier, which training may replace. */
bool cvy_match_is_in_head(const convoy_model *model, int variable);
bool cvy_match_fits(const WeightsMatch *match, const convoy_model *model, int variable);
