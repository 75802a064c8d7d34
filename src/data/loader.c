/* The prefetching loader. Workers claim single rows in order and fill a ring of batches. All that is random
 * about a row comes from its epoch and its position in that epoch. */
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "data/dataset.h"
#include "data/index/permutation.h"
#include "data/source.h"

enum { MAX_WORKERS = 1024, MAX_PREFETCH = 4096, RANDOM_REPLACEMENTS = 32 };
/* Keep these streams apart from each other, and from the other users of the same seed. */
#define ORDER_STREAM 0x6f72646572u
#define AUGMENT_STREAM 0x6175676d656e74u

typedef struct {
    uint8_t *images;
    int32_t *labels;
    int64_t *samples;
    int64_t rows_done, skipped;
} Slot;

struct convoy_loader {
    BatchSource source;
    convoy_dataset *dataset;
    convoy_loader_options options;
    bool bicubic;
    int64_t image_bytes;
    int slot_count, thread_count;
    Slot *slots; /* the n-th batch of this loader goes to slot n % slot_count */
    pthread_t *threads;

    pthread_mutex_t lock; /* guards what follows, and the slots' counts */
    pthread_cond_t has_room, has_batch;
    int64_t rows_claimed;
    int64_t batches_given, batches_returned;
    atomic_bool stopping;
    convoy_error failure;
};

void convoy_loader_options_init(convoy_loader_options *options) {
    *options = (convoy_loader_options){
        .struct_size = sizeof *options, .shuffle = true, .global_batch = 32, .workers = 1, .prefetch = 2};
    convoy_transform_init(&options->transform);
}

typedef struct {
    convoy_loader *loader;
    ImageWorkspace *workspace;
    uint8_t *pixels;
    int64_t sample; /* -1 until one has been loaded */
    bool met_bad_image;
} BatchRow;

/* A bad image is no error: it leaves the row empty. */
static convoy_status try_sample(BatchRow *row, int64_t sample, Random *random, convoy_error *err) {
    convoy_dataset *dataset = row->loader->dataset;
    convoy_status status = cvy_dataset_load(dataset, sample, &row->loader->options.transform, random,
                                            row->workspace, row->pixels, err);
    if (cvy_is_bad_image(status)) {
        cvy_dataset_note_failure(dataset, sample, err->message);
        row->met_bad_image = true;
        return CONVOY_OK;
    }
    char name[PATH_MAX];
    if (status != CONVOY_OK)
        return CVY_FAIL(err, status, "%s: %s", convoy_dataset_name(dataset, sample, name, sizeof name),
                        err->message);
    row->sample = sample;
    return CONVOY_OK;
}

static convoy_status load_training_row(BatchRow *row, int64_t epoch, int64_t position, convoy_error *err) {
    const convoy_loader *loader = row->loader;
    uint64_t seed = loader->options.seed;
    int64_t count = loader->dataset->samples.count, sample = position % count;
    if (loader->options.shuffle) {
        Random order = cvy_random_stream(seed ^ ORDER_STREAM, (uint64_t)epoch, 0);
        sample = cvy_permute(cvy_random_next(&order), count, sample);
    }
    Random random = cvy_random_stream(seed ^ AUGMENT_STREAM, (uint64_t)epoch, (uint64_t)position);
    /* Random draws favour no class. The sweep after them finds a good image if there is any. */
    for (int64_t attempt = 0; attempt <= RANDOM_REPLACEMENTS + count && !loader->stopping; attempt++) {
        CVY_TRY(try_sample(row, sample, &random, err));
        if (row->sample >= 0)
            return CONVOY_OK;
        sample = attempt < RANDOM_REPLACEMENTS ? cvy_random_below(&random, count) : (sample + 1) % count;
    }
    return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                    "none of the %" PRId64 " images is usable; `convoy data check` lists why", count);
}

static convoy_status load_row(BatchRow *row, int64_t batch, int64_t index, convoy_error *err) {
    const convoy_loader *loader = row->loader;
    const convoy_loader_options *options = &loader->options;
    int64_t step = options->first_step + batch, steps_per_epoch = loader->source.steps_per_epoch;
    int64_t position = step % steps_per_epoch * options->global_batch + options->slice_begin + index;
    if (options->training)
        return load_training_row(row, step / steps_per_epoch, position, err);
    return position < loader->dataset->samples.count ? try_sample(row, position, NULL, err) : CONVOY_OK;
}

static void *work(void *argument) {
    convoy_loader *loader = argument;
    int64_t rows = loader->options.slice_rows;
    ImageWorkspace workspace = {.resizer.bicubic = loader->bicubic};
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && loader->rows_claimed / rows < loader->options.steps) {
        int64_t batch = loader->rows_claimed / rows, index = loader->rows_claimed % rows;
        if (batch >= loader->batches_returned + loader->slot_count) {
            pthread_cond_wait(&loader->has_room, &loader->lock);
            continue;
        }
        loader->rows_claimed++;
        pthread_mutex_unlock(&loader->lock);

        Slot *slot = &loader->slots[batch % loader->slot_count];
        BatchRow row = {loader, &workspace, slot->images + index * loader->image_bytes, -1, false};
        convoy_error err;
        convoy_status status = load_row(&row, batch, index, &err);
        slot->samples[index] = row.sample;

        pthread_mutex_lock(&loader->lock);
        if (status != CONVOY_OK && !loader->stopping) {
            loader->failure = err;
            loader->stopping = true;
        }
        slot->skipped += row.met_bad_image;
        if (++slot->rows_done == rows || loader->stopping)
            pthread_cond_signal(&loader->has_batch);
    }
    pthread_mutex_unlock(&loader->lock);
    cvy_workspace_release(&workspace);
    return NULL;
}

/* Moves the rows that hold an image to the front, labels them, and blanks the rest. */
static int64_t close_gaps(const convoy_loader *loader, Slot *slot) {
    int64_t rows = loader->options.slice_rows, image_bytes = loader->image_bytes, valid = 0;
    for (int64_t i = 0; i < rows; i++) {
        if (slot->samples[i] < 0)
            continue;
        if (valid < i)
            memcpy(slot->images + valid * image_bytes, slot->images + i * image_bytes, (size_t)image_bytes);
        slot->labels[valid] = convoy_dataset_label(loader->dataset, slot->samples[i]);
        slot->samples[valid++] = slot->samples[i];
    }
    memset(slot->images + valid * image_bytes, 0, (size_t)((rows - valid) * image_bytes));
    for (int64_t i = valid; i < rows; i++)
        slot->samples[i] = slot->labels[i] = -1;
    return valid;
}

convoy_status convoy_loader_next(convoy_loader *loader, convoy_batch *batch, convoy_error *err) {
    const convoy_loader_options *options = &loader->options;
    *batch = (convoy_batch){.height = options->transform.image_size, .width = options->transform.image_size};
    pthread_mutex_lock(&loader->lock);
    if (loader->batches_returned < loader->batches_given) {
        Slot *used = &loader->slots[loader->batches_returned++ % loader->slot_count];
        used->rows_done = used->skipped = 0;
        pthread_cond_broadcast(&loader->has_room);
    }
    Slot *slot = &loader->slots[loader->batches_given % loader->slot_count];
    bool ended = loader->batches_given == options->steps;
    while (!ended && !loader->stopping && slot->rows_done < options->slice_rows)
        pthread_cond_wait(&loader->has_batch, &loader->lock);
    convoy_status status = loader->failure.status;
    pthread_mutex_unlock(&loader->lock);
    if (status != CONVOY_OK)
        return CVY_FAIL(err, status, "%s", loader->failure.message);
    if (ended)
        return CONVOY_OK;
    loader->batches_given++;
    batch->images = slot->images;
    batch->labels = slot->labels;
    batch->samples = slot->samples;
    batch->rows = options->slice_rows;
    batch->valid = close_gaps(loader, slot);
    batch->skipped = slot->skipped;
    return CONVOY_OK;
}

void convoy_loader_destroy(convoy_loader *loader) {
    if (!loader)
        return;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->has_room);
    pthread_mutex_unlock(&loader->lock);
    for (int i = 0; i < loader->thread_count; i++)
        pthread_join(loader->threads[i], NULL);
    for (int i = 0; loader->slots && i < loader->slot_count; i++) {
        free(loader->slots[i].images);
        free(loader->slots[i].labels);
        free(loader->slots[i].samples);
    }
    pthread_cond_destroy(&loader->has_room);
    pthread_cond_destroy(&loader->has_batch);
    pthread_mutex_destroy(&loader->lock);
    free(loader->slots);
    free(loader->threads);
    free(loader);
}

static convoy_status check_options(const convoy_loader_options *options, int64_t count, convoy_error *err) {
    if (options->struct_size != sizeof *options)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "call convoy_loader_options_init first, from this version's header");
    CVY_TRY(cvy_transform_check(&options->transform, err));
    if (options->global_batch < 1 || options->global_batch > INT32_MAX || options->slice_begin < 0 ||
        options->slice_begin >= options->global_batch || options->slice_rows < 0 ||
        options->slice_rows > options->global_batch - options->slice_begin)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a batch of %" PRId64 " has no %" PRId64 " rows from row %" PRId64,
                        options->global_batch, options->slice_rows, options->slice_begin);
    if (options->workers < 1 || options->workers > MAX_WORKERS)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`workers` is %d; give 1 to %d", options->workers,
                        MAX_WORKERS);
    if (options->prefetch < 0 || options->prefetch > MAX_PREFETCH)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`prefetch` is %d; give 0 to %d", options->prefetch,
                        MAX_PREFETCH);
    if (options->first_step < 0 || options->steps < 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "step numbers cannot be negative");
    if (options->training && !options->wrap_around && count < options->global_batch)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "a step takes %" PRId64 " images (batch x replicas), but the data set has %" PRId64
                        "; lower `batch`",
                        options->global_batch, count);
    return CONVOY_OK;
}

static convoy_status start(convoy_loader *loader, convoy_error *err) {
    size_t rows = (size_t)loader->options.slice_rows;
    loader->slots = calloc((size_t)loader->slot_count, sizeof(Slot));
    loader->threads = calloc((size_t)loader->options.workers, sizeof(pthread_t));
    if (!loader->slots || !loader->threads)
        return CVY_OUT_OF_MEMORY(err);
    for (int i = 0; i < loader->slot_count; i++) {
        Slot *slot = &loader->slots[i];
        *slot = (Slot){calloc(rows, (size_t)loader->image_bytes), calloc(rows, sizeof(int32_t)),
                       calloc(rows, sizeof(int64_t))};
        if (!slot->images || !slot->labels || !slot->samples)
            return CVY_FAIL(err, CONVOY_ERROR_MEMORY,
                            "no memory for %d batches of %s; lower `batch` or `prefetch`", loader->slot_count,
                            cvy_bytes_text((int64_t)rows * loader->image_bytes).text);
    }
    for (; loader->thread_count < loader->options.workers; loader->thread_count++) {
        int cause = pthread_create(&loader->threads[loader->thread_count], NULL, work, loader);
        if (cause != 0)
            return CVY_FAIL(err, CONVOY_ERROR_MEMORY, "cannot start a loader thread: %s; lower `workers`",
                            strerror(cause));
    }
    return CONVOY_OK;
}

static convoy_status source_next(BatchSource *source, convoy_batch *batch, convoy_error *err) {
    return convoy_loader_next((convoy_loader *)source, batch, err);
}

static void source_destroy(BatchSource *source) {
    convoy_loader_destroy((convoy_loader *)source);
}

convoy_status convoy_loader_create(convoy_dataset *dataset, const convoy_loader_options *options,
                                   convoy_loader **out, convoy_error *err) {
    return convoy_loader_create_with(dataset, options, CONVOY_INTERPOLATION_BILINEAR, out, err);
}

convoy_status convoy_loader_create_with(convoy_dataset *dataset, const convoy_loader_options *options,
                                        convoy_interpolation interpolation, convoy_loader **out,
                                        convoy_error *err) {
    *out = NULL;
    int64_t count = dataset->samples.count;
    CVY_TRY(check_options(options, count, err));
    convoy_loader *loader = malloc(sizeof *loader);
    if (!loader)
        return CVY_OUT_OF_MEMORY(err);
    int64_t steps_per_epoch = options->training ? cvy_max(count / options->global_batch, 1)
                                                : cvy_ceil_div(count, options->global_batch);
    *loader = (convoy_loader){
        .source = {.steps_per_epoch = steps_per_epoch, .next = source_next, .destroy = source_destroy},
        .dataset = dataset,
        .options = *options,
        .bicubic = interpolation == CONVOY_INTERPOLATION_BICUBIC,
        .image_bytes = (int64_t)options->transform.image_size * options->transform.image_size * 3,
        .slot_count = options->prefetch + 1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_room = PTHREAD_COND_INITIALIZER,
        .has_batch = PTHREAD_COND_INITIALIZER};
    if (options->slice_rows == 0)
        loader->options.slice_rows = options->global_batch - options->slice_begin;
    if (options->steps == 0)
        loader->options.steps =
            options->training ? INT64_MAX : cvy_max(steps_per_epoch - options->first_step, 0);
    convoy_status status = start(loader, err);
    if (status == CONVOY_OK)
        *out = loader;
    else
        convoy_loader_destroy(loader);
    return status;
}

int64_t convoy_loader_steps_per_epoch(const convoy_loader *loader) {
    return loader->source.steps_per_epoch;
}

BatchSource *cvy_loader_source(convoy_loader *loader) {
    return &loader->source;
}
