/* The mesh of workers, and the engine's life. */
#include <stdlib.h>

#include "base/clock.h"
#include "exec/recordings.h"

static int ranks_per_pipeline(const Engine *engine) {
    return engine->request->stages / engine->config.stages_per_rank;
}

bool cvy_engine_takes_input(const Engine *engine) {
    return engine->workers[0].stage == 0;
}

int cvy_engine_first_replica(const Engine *engine) {
    return engine->workers[0].replica;
}

const char *cvy_engine_device_description(const Engine *engine) {
    return engine->workers[0].machines[SIDE_DEVICE].backend->description;
}

const char *cvy_engine_fabric_name(const Engine *engine) {
    return engine->fabric->name;
}

static convoy_status lay_out_mesh(Engine *engine, convoy_error *err) {
    const EngineConfig *config = &engine->config;
    const WorldInfo *world = cvy_world_info(config->world);
    int stages = engine->request->stages, replicas = engine->request->replicas, total = stages * replicas;
    if (stages % config->stages_per_rank || replicas % config->local_replicas ||
        total != world->size * config->local_replicas * config->stages_per_rank)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "%d ranks of %d replicas and %d stages each do not make %d replicas of %d stages; "
                        "change `stages-per-rank` or the rank count",
                        world->size, config->local_replicas, config->stages_per_rank, replicas, stages);
    engine->workers = calloc((size_t)(total / world->size), sizeof *engine->workers);
    engine->rank_of_worker = calloc((size_t)total, sizeof *engine->rank_of_worker);
    engine->devices = calloc((size_t)total, sizeof *engine->devices);
    engine->group_members = calloc(2 * (size_t)total, sizeof *engine->group_members);
    engine->groups = calloc((size_t)GROUP_FIRST_STATION + stages, sizeof *engine->groups);
    if (!engine->workers || !engine->rank_of_worker || !engine->devices || !engine->group_members ||
        !engine->groups)
        return CVY_OUT_OF_MEMORY(err);

    engine->groups[GROUP_ALL] = (Group){total, engine->group_members};
    for (int number = 0; number < total; number++) {
        int replica = number / stages, stage = number % stages;
        int *replicas_of_stage = engine->group_members + total + stage * replicas;
        engine->group_members[number] = replicas_of_stage[replica] = number;
        engine->groups[GROUP_FIRST_STATION + stage] = (Group){replicas, replicas_of_stage};
        int rank =
            replica / config->local_replicas * ranks_per_pipeline(engine) + stage / config->stages_per_rank;
        engine->rank_of_worker[number] = rank;
        if (rank == world->rank) {
            engine->workers[engine->worker_count] =
                (Worker){engine, engine->worker_count, number, replica, stage};
            engine->worker_count++;
        }
    }
    return CONVOY_OK;
}

/* A rank that could not open its workers tells the others, which would otherwise wait for it. */
static convoy_status agree_on_opening(const Engine *engine, convoy_status status, convoy_error *err) {
    World *world = engine->config.world;
    int size = cvy_world_info(world)->size;
    convoy_error mine = engine->failure, *all = calloc((size_t)size, sizeof *all);
    if (!all)
        return CVY_OUT_OF_MEMORY(err);
    mine.status = status;
    convoy_status gathered =
        cvy_world_all_gather(world, &mine, sizeof mine, all, status == CONVOY_OK ? err : NULL);
    status = status == CONVOY_OK ? gathered : status;
    for (int rank = 0; rank < size && status == CONVOY_OK; rank++)
        if (all[rank].status != CONVOY_OK)
            status = CVY_FAIL(err, CONVOY_ERROR_PEER, "rank %d could not start: %s", rank, all[rank].message);
    free(all);
    return status;
}

static convoy_status connect_workers(Engine *engine, convoy_error *err) {
    const EngineConfig *config = &engine->config;
    for (int i = 0; i < engine->worker_count; i++)
        engine->devices[engine->workers[i].number] = cvy_worker_device(&engine->workers[i]);
    FabricConfig fabric = {config->world,
                           engine->groups[GROUP_ALL].size,
                           engine->rank_of_worker,
                           engine->devices,
                           GROUP_FIRST_STATION + engine->request->stages,
                           engine->groups,
                           config->backend_config.timeout_seconds,
                           config->backend_config.logger};
    if (config->backend->create_fabric)
        CVY_TRY(config->backend->create_fabric(&fabric, &engine->fabric, err));
    return engine->fabric ? CONVOY_OK : cvy_fabric_create(&fabric, &engine->fabric, err);
}

convoy_status cvy_engine_create(const EngineConfig *config, Engine **out, convoy_error *err) {
    Engine *engine = malloc(sizeof *engine);
    *out = NULL;
    if (!engine)
        return CVY_OUT_OF_MEMORY(err);
    *engine = (Engine){*config, &config->plan->setup.request, .lock = PTHREAD_MUTEX_INITIALIZER,
                       .changed = PTHREAD_COND_INITIALIZER, .trace_origin_ns = cvy_now_ns()};
    convoy_status status = lay_out_mesh(engine, err);
    if (status == CONVOY_OK)
        status = cvy_workers_launch(engine, err);
    if (status == CONVOY_OK)
        status = agree_on_opening(engine, cvy_workers_run(engine, cvy_worker_open, err), err);
    if (status == CONVOY_OK)
        status = connect_workers(engine, err);
    if (status == CONVOY_OK)
        status = cvy_workers_run(engine, cvy_recordings_open, err);
    if (status == CONVOY_OK)
        *out = engine;
    else
        cvy_engine_destroy(engine);
    return status;
}

void cvy_engine_destroy(Engine *engine) {
    if (!engine)
        return;
    if (engine->fabric) {
        cvy_workers_join(engine, NULL); /* a step may still be running */
        if (engine->is_abandoned)
            return;
        cvy_workers_clean(engine, cvy_recordings_discard);
        engine->fabric->destroy(engine->fabric);
    }
    cvy_workers_stop(engine);
    pthread_cond_destroy(&engine->changed);
    pthread_mutex_destroy(&engine->lock);
    free(engine->workers);
    free(engine->rank_of_worker);
    free(engine->devices);
    free(engine->group_members);
    free(engine->groups);
    free(engine);
}
