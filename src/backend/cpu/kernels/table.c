/* Finds a node's kernel, and shares the node out among the threads. */
#include "backend/cpu/kernels/call.h"

/* Below this many elements, a thread takes longer to start than to work. */
enum { ELEMENTS_PER_THREAD = 12288 };

extern const VectorKernel FAMILY(maps)[], FAMILY(pools)[], FAMILY(batch_norm)[], FAMILY(layer_norm)[],
    FAMILY(scales)[], FAMILY(loss)[], FAMILY(optimizer)[];

static const VectorKernel *find_kernel(const NodeSpec *spec) {
    static const VectorKernel *const families[] = {FAMILY(maps),       FAMILY(scales), FAMILY(batch_norm),
                                                   FAMILY(layer_norm), FAMILY(pools),  FAMILY(loss),
                                                   FAMILY(optimizer)};
    for (int i = 0; i < CVY_COUNT_OF(families); i++)
        for (const VectorKernel *kernel = families[i]; kernel->task; kernel++)
            if (kernel->op == (OpId)spec->op && cvy_spec_fits(spec, kernel->takes) &&
                (!kernel->plan || kernel->plan(spec).threads > 0))
                return kernel;
    return NULL;
}

static VectorPlan plan_of(const VectorKernel *kernel, const NodeSpec *spec, int team_size) {
    const TensorSpec *x = &spec->operands[ROLE_X], *extent = extent_of(spec);
    int64_t elements = cvy_max(cvy_spec_pixels(x), cvy_spec_pixels(extent)) * extent->c;
    VectorPlan plan = !kernel ? (VectorPlan){0} : kernel->plan ? kernel->plan(spec) : (VectorPlan){1};
    plan.threads = cvy_min(cvy_min(team_size, plan.threads), cvy_max(elements / ELEMENTS_PER_THREAD, 1));
    plan.row_floats = cvy_round_up(plan.row_floats ? plan.row_floats : extent->c, ROW_MULTIPLE);
    return plan;
}

static KernelInfo query(const NodeSpec *spec, KernelSettings settings) {
    VectorPlan plan = plan_of(find_kernel(spec), spec, settings.threads);
    return (KernelInfo){plan.threads > 0, plan.threads * plan.rows * plan.row_floats * (int64_t)sizeof(float),
                        "vector"};
}

static void run(const NodeSpec *spec, KernelSettings settings, Team *team, void *const operands[ROLE_COUNT],
                void *scratch) {
    const VectorKernel *kernel = find_kernel(spec);
    VectorCall call = {spec, operands, scratch, plan_of(kernel, spec, settings.threads)};
    cvy_team_run(team, (int)call.plan.threads, kernel->task, &call);
}

const KernelSet CVY_ISA_SYMBOL(cvy_vector_kernels) = {query, run};
