/* Where training batches come from: a data set, a stream, a constant, or the caller. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/random.h"
#include "comm/ranks.h"
#include "data/stream/stream.h"
#include "train/trainer.h"

static bool is_synthetic(const JobSetup *job) {
    return job->task == CONVOY_TASK_BENCH && !job->config.data;
}

static bool stream_should_stop(void *trainer) {
    return cvy_trainer_should_stop(trainer);
}

static convoy_status open_stream(convoy_trainer *trainer, convoy_pixel_type *type, convoy_error *err) {
    const JobSetup *job = &trainer->job;
    const Config *config = trainer->config;
    int64_t batch = config->batch;
    StreamOptions stream = {
        .rows = batch * job->layout.local_replicas,
        .replica_rows = batch,
        .image_size = job->layout.image_size,
        .classes = job->layout.classes,
        .pixel_type = *type,
        .timeout_seconds = config->timeout,
        .prefetch = config->prefetch,
        .connect = config->zmq_connect,
        .bgr = config->bgr,
        .rank = trainer->rank,
        .seed = (uint64_t)config->seed,
        .logger = job->logger,
        /* With other ranks, a stop has to travel in a step, and a step needs its batch. */
        .should_stop = job->layout.ranks == 1 ? stream_should_stop : NULL,
        .user = trainer,
    };
    const char *endpoint = cvy_zmq_endpoint(config->data);
    if (endpoint)
        return cvy_stream_open_zmq(endpoint, &stream, &trainer->supply.source, type, err);
    return cvy_stream_open_fake(config->fake_location, &stream, &trainer->supply.source, err);
}

convoy_status cvy_supply_open_stream(convoy_trainer *trainer, convoy_error *err) {
    const JobSetup *job = &trainer->job;
    bool is_faked = is_synthetic(job) && strcmp(job->config.fake_location, "gpu") != 0;
    if (!is_faked && !cvy_zmq_endpoint(job->config.data))
        return CONVOY_OK;
    trainer->supply.is_automatic = true;
    convoy_pixel_type *type = &trainer->job.config.input_type; /* a stream decides it */
    bool takes_input = trainer->rank % cvy_job_ranks_per_pipeline(job) == 0;
    convoy_status status = takes_input ? open_stream(trainer, type, err) : CONVOY_OK;
    CVY_TRY(cvy_ranks_share_status(trainer->world, status, err));
    return cvy_world_broadcast(trainer->world, type, sizeof *type, 0, err);
}

convoy_loader_options cvy_supply_loader_options(const convoy_trainer *trainer) {
    const JobSetup *job = &trainer->job;
    convoy_loader_options options = cvy_loader_options(job);
    options.global_batch = job->layout.global_batch;
    options.slice_begin = (int64_t)cvy_engine_first_replica(trainer->engine) * job->layout.batch;
    return options;
}

static convoy_status start_loader(convoy_trainer *trainer, convoy_error *err) {
    const Config *config = trainer->config;
    convoy_loader_options request = cvy_supply_loader_options(trainer);
    request.training = true;
    request.wrap_around = trainer->job.task == CONVOY_TASK_BENCH;
    request.shuffle = !config->no_shuffle;
    request.first_step = trainer->state.data_step;
    request.transform.augment = config->augment;
    request.transform.random_erasing = config->random_erasing;
    convoy_loader *loader;
    CVY_TRY(
        convoy_loader_create_with(trainer->inputs.training, &request, config->interpolation, &loader, err));
    trainer->supply.source = cvy_loader_source(loader);
    return CONVOY_OK;
}

/* Noise that depends on the seed and the place in the global batch, so that layouts can be compared. */
static convoy_status feed_constant(convoy_trainer *trainer, convoy_error *err) {
    const convoy_layout *layout = &trainer->job.layout;
    int64_t rows = trainer->info.feed_images, values = 3 * (int64_t)layout->image_size * layout->image_size;
    int64_t first_row = (int64_t)cvy_engine_first_replica(trainer->engine) * layout->batch;
    uint64_t seed = (uint64_t)trainer->config->seed;
    void *images = malloc((size_t)(rows * cvy_job_image_bytes(&trainer->job)));
    int32_t *labels = malloc((size_t)rows * sizeof *labels);
    for (int64_t row = 0; images && labels && row < rows; row++) {
        Random random = cvy_random_stream(seed, 0, (uint64_t)(first_row + row));
        labels[row] = (int32_t)cvy_random_below(&random, layout->classes);
        for (int64_t i = row * values; i < (row + 1) * values; i++)
            if (trainer->info.input_is_float)
                ((float *)images)[i] = (float)(4 * cvy_random_uniform(&random) - 2);
            else
                ((uint8_t *)images)[i] = (uint8_t)cvy_random_next(&random);
    }
    convoy_status status =
        images && labels ? convoy_trainer_feed(trainer, images, labels, rows, err) : CVY_OUT_OF_MEMORY(err);
    free(images);
    free(labels);
    return status;
}

convoy_status cvy_supply_start(convoy_trainer *trainer, convoy_error *err) {
    const JobSetup *job = &trainer->job;
    Supply *supply = &trainer->supply;
    convoy_trainer_info *info = &trainer->info;
    info->input = job->config.data;
    if (!info->input || job->task == CONVOY_TASK_PREDICT)
        info->input = "given by the caller";
    if ((info->input_is_synthetic = is_synthetic(job))) {
        snprintf(supply->description, sizeof supply->description, "synthetic (%s)",
                 job->config.fake_location);
        info->input = supply->description;
    }
    if (!cvy_job_trains(job) || supply->is_automatic)
        return CONVOY_OK;
    supply->is_automatic = trainer->inputs.training != NULL;
    if (!info->feed_images)
        return CONVOY_OK;
    if (trainer->inputs.training)
        return start_loader(trainer, err);
    return info->input_is_synthetic ? feed_constant(trainer, err) : CONVOY_OK;
}

convoy_status cvy_supply_deliver(convoy_trainer *trainer, convoy_error *err) {
    Supply *supply = &trainer->supply;
    convoy_batch *batch = &supply->batch;
    if (!supply->source)
        return CONVOY_OK;
    if (supply->failure.status != CONVOY_OK) {
        convoy_error failure = supply->failure;
        supply->failure.status = CONVOY_OK;
        return CVY_FAIL(err, failure.status, "%s", failure.message);
    }
    if (!supply->has_batch) {
        CVY_TRY(supply->source->next(supply->source, batch, err));
        if (batch->rows == 0)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "the input ended after step %" PRId64 "; ask for fewer `steps`",
                            trainer->state.step);
        if ((batch->pixel_type == CONVOY_PIXELS_FLOAT32) != trainer->info.input_is_float)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "the ranks receive different pixel types; send uint8 to all, or float32 to all");
        supply->has_batch = true;
        supply->batch_is_fed = false;
    }
    if (!supply->batch_is_fed)
        CVY_TRY(convoy_trainer_feed(trainer, batch->images, batch->labels, batch->rows, err));
    supply->batch_is_fed = true;
    return CONVOY_OK;
}
