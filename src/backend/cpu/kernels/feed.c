/* Sums run in fp32 over short blocks of pixels, which are then folded into totals. The pivot of the moments
 * is the mean so far. */
#include "backend/cpu/kernels/feed.h"

enum { BLOCK_PIXELS = 256 };

VEC_INLINE void finish_values(const void *context, Strip at) {
    const Feed *feed = context;
    Vec values[STRIP];
    StripSums tally;
    Strip from = at;
    from.pixel += feed->source_shift;
    strip_load(&feed->source, from, values);
    tally_begin(&feed->epilogue, at, &tally);
    apply_epilogue(&feed->epilogue, at, values, &tally);
    tally_end(&feed->epilogue, at, &tally, at.of_pixels ? at.count : 1);
}

static void fold_block(Feed *feed) {
    feed->folded_pixels += feed->pending_pixels;
    feed->pending_pixels = 0;
    float share = 1 / (float)feed->folded_pixels;
    for (int64_t i = 0; i * VEC_LANES < feed->channels.end; i++) {
        ChannelSums *block = &feed->epilogue.sums[i], *total = &feed->totals[i];
        Vec step = block->deviations * share;
        total->pivot = block->pivot + step;
        total->squares += block->squares - block->deviations * step;
        total->gradients += block->gradients;
        total->products += block->products;
        total->count = feed->folded_pixels;
        *block = (ChannelSums){.pivot = total->pivot, .count = total->count};
    }
}

Feed cvy_feed_begin(const VectorCall *call, const TeamMember *member) {
    Feed feed = {epilogue_of(call->spec, call->operands), {0, extent_of(call->spec)->c}};
    if (feed.epilogue.features & ANY_SUMS) {
        feed.epilogue.sums = (ChannelSums *)scratch_row(call, member->index, 0);
        feed.totals = (ChannelSums *)scratch_row(call, member->index, BLOCK_SUM_ROWS);
        memset(feed.epilogue.sums, 0, (size_t)(SUM_ROWS * call->plan.row_floats) * sizeof(float));
    }
    return feed;
}

void cvy_feed(Feed *feed, View source, int64_t source_pixel, Range pixels) {
    const int64_t image_pixels = feed->epilogue.image_pixels;
    Strip like = {.features = feed->epilogue.features};
    feed->source = source;
    feed->source_shift = source_pixel - pixels.begin;
    while (pixels.begin < pixels.end) {
        /* The first block is one pixel, and the second short: until then the mean is a poor guess. */
        int64_t block = feed->folded_pixels == 0 ? 1 : cvy_min(16 * feed->folded_pixels, BLOCK_PIXELS);
        int64_t count =
            cvy_min(cvy_range_size(pixels), feed->totals ? block - feed->pending_pixels : INT64_MAX);
        if (like.features & (HAS(SCALE) | HAS(ADDEND_SCALE))) {
            like.image = pixels.begin / image_pixels;
            count = cvy_min(count, (like.image + 1) * image_pixels - pixels.begin);
        }
        for_each_strip(like, (Range){pixels.begin, pixels.begin + count}, feed->channels, finish_values,
                       feed);
        pixels.begin += count;
        feed->pending_pixels += count;
        if (feed->totals && feed->pending_pixels == block)
            fold_block(feed);
    }
}

/* Chan's rule, in the order of the threads. */
static void merge_threads(const VectorCall *call, int64_t c, VecMask mask) {
    Vec mean = vec_zero(), squares = vec_zero(), gradients = vec_zero(), products = vec_zero();
    float count = 0;
    for (int thread = 0; thread < call->plan.threads; thread++) {
        const ChannelSums *part = (ChannelSums *)scratch_row(call, thread, BLOCK_SUM_ROWS) + c / VEC_LANES;
        float added = (float)part->count, share = added / (count + added);
        Vec step = part->pivot - mean;
        mean += step * share;
        squares += part->squares + step * (step * (count * share));
        gradients += part->gradients;
        products += part->products;
        count += added;
    }
    const View moments = view_of(call, ROLE_MOMENTS), sums = view_of(call, ROLE_GRAD_SUMS);
    if (moments.data) {
        vec_store_f32(table_row(moments, 0) + c, mean, mask);
        vec_store_f32(table_row(moments, 1) + c, vec_relu(squares / count), mask);
    }
    if (sums.data) {
        vec_store_f32(table_row(sums, 0) + c, gradients, mask);
        vec_store_f32(table_row(sums, 1) + c, products, mask);
    }
}

void cvy_feed_end(Feed *feed, const VectorCall *call, const TeamMember *member) {
    vec_stream_fence();
    if (!feed->totals)
        return;
    fold_block(feed);
    cvy_team_barrier(member);
    Range channels = share_of(feed->channels.end, ROW_MULTIPLE, member);
    for (int64_t c = channels.begin; c < channels.end; c += VEC_LANES)
        merge_threads(call, c, vec_mask(channels.end - c));
}
