#include "backend/cpu/conv/bands.h"

#include "backend/cpu/stages/unpack.h"

enum { BAND_WORDS = 48 << 10, LEAST_SPAN = 32, PIECES_PER_THREAD = 4, THREAD_ELEMENTS = 4096 };

static Range widen(Range reach, TapAxis axis) {
    if (axis.taps <= 0 || axis.places <= 0)
        return reach;
    return (Range){cvy_min(reach.begin, axis.origin),
                   cvy_max(reach.end, axis.origin + (axis.taps - 1) * axis.spacing + 1)};
}

static int64_t inputs_under(int64_t places, TapAxis axis, Range reach) {
    return (places - 1) * axis.step + cvy_range_size(reach);
}

static void plan_bundles(BandPlan *plan, int64_t columns) {
    const Window *window = &plan->call.spec->attributes.window;
    const int64_t widest = MOST_BUNDLE_VECTORS * VEC_LANES;
    plan->group_inputs = plan->patches.tensor->c / window->groups;
    plan->group_outputs = columns / window->groups;
    plan->lanewise = plan->group_inputs == 1 && plan->group_outputs == 1;
    plan->bundle = plan->lanewise || plan->group_outputs % widest == 0 ? widest : VEC_LANES;
    int64_t depth = 1;
    for (int64_t column = 0; column < columns && !plan->lanewise; column += plan->bundle)
        depth = cvy_max(
            depth, cvy_range_size(inputs_of_columns(plan, cvy_range_from(column, plan->bundle, columns))));
    plan->list_words = depth * window->height * window->width;
    plan->bundle_words = plan->list_words * plan->bundle;
}

/* Spans are as wide as leaves a band several times the lines that it shares with the next. */
static void plan_pieces(BandPlan *plan, int64_t columns) {
    const TapAxis down = plan->patches.y;
    const int64_t lines = plan->patches.tensor->n * down.places;
    const int64_t least_lines =
        cvy_min(down.places, cvy_max(1, 2 * (cvy_range_size(plan->down) - down.step) / down.step));
    const int64_t column_words = plan->list_words + cvy_ceil_div(inputs_under(least_lines, down, plan->down) *
                                                                     plan->width * plan->group_inputs,
                                                                 plan->group_outputs);
    const int64_t spans =
        cvy_ceil_div(columns, cvy_max(BAND_WORDS / column_words / BLOCK * BLOCK, LEAST_SPAN));
    const int64_t threads =
        cvy_min(plan->call.settings.threads, 1 + plan->patches.rows * columns / THREAD_ELEMENTS);
    int64_t parts = threads == 1 ? 1 : cvy_ceil_div(PIECES_PER_THREAD * threads, spans);
    parts += spans * parts % threads != 0 && parts > 1;
    plan->grid = (Grid){{lines, columns, 1}, {cvy_min(parts, lines), spans, 1}, (int)threads};

    int64_t channels = 0;
    for (int64_t span = 0; span < spans; span++)
        channels = cvy_max(
            channels, cvy_range_size(inputs_of_columns(plan, cvy_conv_piece(&plan->grid, span).columns)));
    plan->stride = (cvy_ceil_div(channels, BLOCK) | 1) * BLOCK;
    const int64_t fitting =
        (BAND_WORDS / (plan->width * channels) - cvy_range_size(plan->down)) / down.step + 1;
    plan->band_lines = cvy_conv_even_step(down.places, cvy_max(fitting, least_lines), 1);
    plan->band_words = inputs_under(plan->band_lines, down, plan->down) * plan->width * plan->stride +
                       SLIDE_PLACES * plan->patches.x.step * plan->stride;
}

BandPlan cvy_bands_plan(ConvCall call) {
    const int64_t columns =
        call.spec->operands[call.spec->op == OP_CONV_WEIGHT_GRAD ? ROLE_DY : ROLE_RESULT].c;
    BandPlan plan = {call, cvy_conv_patches(call.spec, call.operands, 0, false), .down = {0, 1},
                     .across = {0, 1}};
    for (int64_t phase = 0; phase < phase_count(call.spec); phase++) {
        Patches patches = cvy_conv_patches(call.spec, NULL, phase, false);
        plan.down = widen(plan.down, patches.y);
        plan.across = widen(plan.across, patches.x);
    }
    plan.width = inputs_under(plan.patches.x.places, plan.patches.x, plan.across);
    plan_bundles(&plan, columns);
    plan_pieces(&plan, columns);
    return plan;
}

static Band band_after(Band band, const Piece *piece) {
    const int64_t lines = band.plan->patches.y.places, first = band.lines.end % lines;
    band.image += band.lines.end / lines;
    band.lines =
        cvy_range_from(first, band.plan->band_lines, cvy_min(lines, piece->rows.end - band.image * lines));
    return band;
}

/* The input's rows under a band, padding included. */
static Range rows_under(const Band *band) {
    const BandPlan *plan = band->plan;
    const int64_t step = plan->patches.y.step;
    return (Range){band->lines.begin * step + plan->down.begin,
                   (band->lines.end - 1) * step + plan->down.end};
}

static void load_row(const Band *band, int64_t y, float *to) {
    const BandPlan *plan = band->plan;
    const TensorSpec *x = plan->patches.tensor;
    const int64_t left = -plan->across.begin, first = (band->image * x->h + y) * x->w;
    const int64_t count = y < 0 || y >= x->h ? 0 : cvy_min(x->w, plan->width - left);
    memset(to, 0, (size_t)(left * plan->stride) * sizeof *to);
    cvy_unpack(&plan->patches.input, &plan->patches.prologue, (Range){first, first + count}, band->channels,
               to + left * plan->stride, plan->stride);
    memset(to + (left + count) * plan->stride, 0,
           (size_t)((plan->width - left - count) * plan->stride) * sizeof *to);
}

bool cvy_band_next(Band *band, const Piece *piece, Lookahead *ahead) {
    const BandPlan *plan = band->plan;
    const Band before = *band;
    *band = band_after(before, piece);
    if (cvy_range_size(band->lines) <= 0)
        return false;
    const Range rows = rows_under(band), earlier = rows_under(&before);
    const int64_t row_words = plan->width * plan->stride;
    const int64_t kept = before.image == band->image && cvy_range_size(before.lines) > 0
                             ? cvy_max(earlier.end - rows.begin, 0)
                             : 0;
    if (kept > 0)
        memmove(band->data, band->data + (rows.begin - earlier.begin) * row_words,
                (size_t)(kept * row_words) * sizeof(float));
    for (int64_t y = rows.begin + kept; y < rows.end; y++)
        load_row(band, y, band->data + (y - rows.begin) * row_words);

    const Band next = band_after(*band, piece);
    const TensorSpec *x = plan->patches.tensor;
    const int64_t begin = next.image == band->image ? cvy_max(rows.end, 0) : 0,
                  end = cvy_min(rows_under(&next).end, x->h);
    lookahead_clear(ahead);
    if (cvy_range_size(next.lines) > 0 && begin < end)
        lookahead_add_pixels(ahead, &plan->patches.input,
                             (Range){(next.image * x->h + begin) * x->w, (next.image * x->h + end) * x->w},
                             band->channels);
    return true;
}

void cvy_band_places(const Band *band, const Patches *phase, BandRun run, int32_t *offsets, int64_t *pixels) {
    const BandPlan *plan = band->plan;
    const NodeSpec *spec = plan->call.spec;
    const TensorSpec *output = &spec->operands[spec->op == OP_CONV_WEIGHT_GRAD ? ROLE_DY : ROLE_RESULT];
    const TapAxis down = phase->y, across = phase->x;
    const int64_t offset_step = across.step * plan->stride;
    for (int64_t y = run.lines.begin; y < run.lines.end; y++) {
        const int64_t offset = (y - band->lines.begin) * down.step * plan->width * plan->stride;
        const int64_t pixel =
            (band->image * output->h + y * down.output_step + down.output_first) * output->w +
            across.output_first;
        for (int64_t x = run.places.begin; x < run.places.end; x++) {
            *offsets++ = (int32_t)(offset + x * offset_step);
            *pixels++ = pixel + x * across.output_step;
        }
    }
}

void cvy_band_taps(const BandPlan *plan, const Patches *phase, int32_t *offsets) {
    const Window *window = &plan->call.spec->attributes.window;
    const TapAxis down = phase->y, across = phase->x;
    for (int64_t c = 0, depth = plan->list_words / window->height / window->width; c < depth; c++)
        for (int64_t r = 0; r < down.taps; r++)
            for (int64_t s = 0; s < across.taps; s++) {
                int64_t y = down.origin + r * down.spacing - plan->down.begin,
                        x = across.origin + s * across.spacing - plan->across.begin;
                *offsets++ = (int32_t)((y * plan->width + x) * plan->stride + c);
            }
}

/* A depthwise filter is stored as it is packed, with its channels side by side. */
static void exchange_lanes(const BandPlan *plan, const Patches *phase, Range columns, float *packed) {
    const bool adds = plan->call.spec->op == OP_CONV_WEIGHT_GRAD;
    const TensorSpec *filter = &plan->call.spec->operands[adds ? ROLE_TARGET : ROLE_WEIGHT];
    float *stored = plan->call.operands[adds ? ROLE_TARGET : ROLE_WEIGHT];
    const TapAxis down = phase->y, across = phase->x;
    for (int64_t k = columns.begin; k < columns.end; k += VEC_LANES) {
        const VecMask mask = vec_mask(columns.end - k);
        float *lanes = packed + k - columns.begin;
        for (int64_t r = 0; r < down.taps; r++)
            for (int64_t s = 0; s < across.taps; s++, lanes += plan->bundle) {
                float *weights =
                    stored + cvy_filter_index(filter, BLOCK, k, down.filter_first + r * down.filter_step,
                                              across.filter_first + s * across.filter_step, 0);
                if (adds)
                    vec_store_f32(weights, vec_load_f32(weights, mask) + vec_load(lanes), mask);
                else
                    vec_store(lanes, vec_load_f32(weights, mask));
            }
    }
}

void cvy_bundle_exchange(const BandPlan *plan, const Patches *phase, Range columns, float *packed) {
    if (plan->lanewise) {
        exchange_lanes(plan, phase, columns, packed);
        return;
    }
    const ConvCall call = plan->call;
    const bool adds = call.spec->op == OP_CONV_WEIGHT_GRAD, transposed = call.spec->op == OP_CONV_DATA_GRAD;
    const TensorSpec filter = call.spec->operands[adds ? ROLE_TARGET : ROLE_WEIGHT];
    float *stored = call.operands[adds ? ROLE_TARGET : ROLE_WEIGHT];
    const TapAxis down = phase->y, across = phase->x;
    const int64_t first_input = inputs_of_columns(plan, columns).begin, bundle = plan->bundle;
    for (int64_t column = columns.begin; column < columns.end; column++) {
        const int64_t first = column / plan->group_outputs * plan->group_inputs,
                      within = column % plan->group_outputs;
        float *lane =
            packed + (first - first_input) * down.taps * across.taps * bundle + column - columns.begin;
        for (int64_t input = 0; input < plan->group_inputs; input++) {
            const int64_t k = transposed ? first + input : column, c = transposed ? within : input;
            for (int64_t r = 0; r < down.taps; r++)
                for (int64_t s = 0; s < across.taps; s++, lane += bundle) {
                    float *weight =
                        stored + cvy_filter_index(&filter, BLOCK, k, down.filter_first + r * down.filter_step,
                                                  across.filter_first + s * across.filter_step, c);
                    if (adds)
                        *weight += *lane;
                    else
                        *lane = *weight;
                }
        }
    }
}
