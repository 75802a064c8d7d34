/* Options as typed values: a field for each row of option_table.c, which says what they mean.
 *
 * Where an option has no value, a number is NAN, a text NULL and a list empty; an integer or a choice is
 * 0, or -1 where 0 would be a value. Texts belong to the options that were parsed. */
#pragma once

#include <math.h>

#include "config/options.h"
#include "convoy/data.h"
#include "plan/plan.h"

typedef struct {
    int count;
    double items[OPTION_LIST_CAPACITY];
    bool is_word; /* the row's word stands in place of the numbers */
} NumberList;

typedef enum { PRECISION_FP32, PRECISION_TF32, PRECISION_BF16, PRECISION_FP16 } Precision;
typedef enum { COMPRESSION_NONE, COMPRESSION_FP16, COMPRESSION_BF16 } GradientCompression;
typedef enum { SPLIT_BY_NAME, SPLIT_BY_COUNT } SplitRule;
typedef enum { RATE_CONSTANT, RATE_STEP, RATE_COSINE, RATE_ONECYCLE, RATE_POLY } RateKind;

typedef struct {
    /* Model */
    const char *model, *weights;
    int classes, image_size;
    bool freeze, zero_init_residual;
    double head_init_std, bn_momentum, dropout, drop_path;

    /* Device */
    const char *device, *isa;
    NumberList gpu;
    int threads;
    Precision precision;
    double loss_scale;
    int64_t loss_scale_interval, seed;
    ConvolutionChoice convolutions;
    bool static_loss_scale, no_winograd, no_zero_skipping, no_fuse, deterministic, no_graph, no_engine_timing,
        no_fused_engines, no_nccl;
    int plain_kernels; /* the word's position is the families' bits */

    /* Data parallel */
    int batch, replicas;
    UpdateStrategy variable_update;
    const char *local_parameter_device;
    int64_t bucket_size;
    GradientCompression compression;
    bool sync_bn;
    double timeout;

    /* Pipeline */
    int stages, virtual_stages, stages_per_rank, chunks, ranks;
    NumberList balance;
    ScheduleKind schedule;
    RecomputeMode recompute;
    int recompute_scope; /* counted from SCOPE_LAYER */
    int64_t memory_limit;
    const char *largest;

    /* Input */
    const char *data, *val, *val_labels, *labels, *fake_location;
    const char *split, *images, *file_column, *label_column;
    double val_split, random_erasing, crop_fraction;
    convoy_augment augment;
    convoy_interpolation interpolation;
    double mixup, cutmix;
    int64_t split_seed;
    SplitRule split_rule;
    convoy_pixel_type input_type;
    NumberList mean, std;
    int workers, prefetch;
    bool no_shuffle, exif_orient, zmq_connect, bgr;

    /* Optimizer */
    const char *recipe, *class_weights;
    OptimizerKind optimizer;
    RateKind lr_schedule;
    int lr_batch;
    double lr, head_lr_factor, lr_gamma, lr_power, lr_end, warmup_epochs, warmup_lr;
    NumberList lr_milestones;
    double momentum, alpha, eps, weight_decay, label_smoothing, clip_norm, ema;
    bool nesterov, no_decay_norm_bias;

    /* Length and output */
    int64_t epochs, epoch_size, steps, warmup, checkpoint_every, patience;
    double target_top1;
    const char *out, *settings, *trace;
    bool resume, profile;

    Origin origins[OPTION_CAPACITY];
} Config;

/* `options` may be NULL. */
void cvy_config_parse(const convoy_options *options, Config *config);
/* Notes in `options`, as decisions, the fields in which `used` differs from them. */
convoy_status cvy_config_record(const Config *used, convoy_options *options, convoy_error *err);

Origin cvy_config_origin(const Config *config, size_t offset);
#define CVY_ORIGIN(config, field) cvy_config_origin(config, offsetof(Config, field))
/* Whether the value is the user's own, or their weights', rather than a recipe's or a default. */
#define CVY_GIVEN(config, field) (CVY_ORIGIN(config, field) < ORIGIN_RECIPE)

static inline bool cvy_config_mixes(const Config *config) {
    return config->mixup > 0 || config->cutmix > 0;
}

static inline double cvy_number_or(double number, double fallback) {
    return isnan(number) ? fallback : number;
}
