/* The passes over feature maps that batch norm, addition and ReLU fuse into, forward and backward. Memory
 * bandwidth limits them, so each thread issues the loads of several pixels before it uses any. */
#include "backend/cuda/kernels/common.cuh"

/* A thread's part of a Tiling. */
struct Seat {
    int rows, row;
    int64_t channel;
};

DEVICE Seat seat_in(const Tiling &tiling) {
    int row = (int)threadIdx.x / tiling.lanes, lane = (int)threadIdx.x - row * tiling.lanes;
    return {BLOCK_THREADS / tiling.lanes, row, ((int64_t)blockIdx.x * tiling.lanes + lane) * tiling.width};
}

template <int Width> struct Channels {
    float values[Width];

    __device__ __forceinline__ Channels(const float *table, int64_t channel, float absent) {
        UNROLL for (int i = 0; i < Width; i++) values[i] = table ? table[channel + i] : absent;
    }
};

template <int Width> struct Line {
    Channels<Width> scale, shift;

    __device__ __forceinline__ Line(const Affine &affine, int64_t channel)
        : scale(affine.scale, channel, 1.0f), shift(affine.shift, channel, 0.0f) {
    }

    __device__ __forceinline__ float operator()(int i, float value) const {
        return fmaf(value, scale.values[i], shift.values[i]);
    }
};

/* One channel's sums over `count` values. For moments: their mean, and their squared deviations from it. */
struct Tally {
    float count, first, second;
};

DEVICE Tally merged(SumKind kind, const Tally &a, const Tally &b) {
    float count = a.count + b.count;
    if (kind != SUMS_MOMENTS)
        return {count, a.first + b.first, a.second + b.second};
    float share = b.count / fmaxf(count, 1.0f), gap = b.first - a.first;
    return {count, a.first + gap * share, a.second + b.second + gap * share * a.count * gap};
}

DEVICE Tally merged_rows(SumKind kind, const Tally *column, int rows, int row_length) {
    Tally total = {};
    for (int row = 0; row < rows; row++)
        total = merged(kind, total, column[row * row_length]);
    return total;
}

/* Moments are summed about the thread's first value, so that a large mean does not cancel the variance. */
template <int Width> struct RunningSums {
    float count, origin[Width], first[Width], second[Width];

    __device__ __forceinline__ void add(SumKind kind, int i, float value, float bn_input) {
        if (kind == SUMS_MOMENTS) {
            origin[i] = count == 0.0f ? value : origin[i];
            value -= origin[i];
        }
        first[i] += value;
        second[i] = fmaf(value, kind == SUMS_MOMENTS ? value : bn_input - origin[i], second[i]);
    }

    __device__ __forceinline__ Tally tally(SumKind kind, int i) const {
        if (kind != SUMS_MOMENTS)
            return {count, first[i], second[i]};
        float offset = first[i] / fmaxf(count, 1.0f);
        return {count, origin[i] + offset, rectified(second[i] - first[i] * offset)};
    }
};

template <int Type, int Width, int Depth, bool Sums>
DEVICE void map_pixels(const MapArgs &args, const Seat &seat, RunningSums<Width> &sums) {
    const Line<Width> coef(args.coef, seat.channel), addend_coef(args.addend_coef, seat.channel),
        gate_coef(args.gate_coef, seat.channel);
    if (Sums && args.bn_mean) {
        UNROLL for (int i = 0; i < Width; i++) sums.origin[i] = args.bn_mean[seat.channel + i];
    }
    /* There are fewer than 2^31 pixels, so these do not wrap. */
    const uint32_t pixels = (uint32_t)args.tiling.pixels, span = seat.rows * Depth;
    for (uint32_t first = blockIdx.y * span + seat.row; first < pixels; first += gridDim.y * span) {
        Packed<Type, Width> x[Depth] = {}, addend[Depth] = {}, gate[Depth] = {}, bn_input[Depth] = {};
        UNROLL for (int d = 0; d < Depth; d++) {
            uint32_t pixel = first + d * seat.rows;
            if (pixel >= pixels)
                continue;
            x[d].load(args.x.data, pixel * args.x.stride + seat.channel);
            if (args.addend.data)
                addend[d].load(args.addend.data, pixel * args.addend.stride + seat.channel);
            if (args.gate.data)
                gate[d].load(args.gate.data, pixel * args.gate.stride + seat.channel);
            if (Sums && args.bn_input.data)
                bn_input[d].load(args.bn_input.data, pixel * args.bn_input.stride + seat.channel);
        }
        UNROLL for (int d = 0; d < Depth; d++) {
            uint32_t pixel = first + d * seat.rows;
            if (pixel >= pixels)
                continue;
            Packed<Type, Width> result = {};
            UNROLL for (int i = 0; i < Width; i++) {
                bool is_open = !args.gate.data || gate_coef(i, gate[d][i]) > 0.0f;
                float value = is_open || !args.gate_first ? coef(i, x[d][i]) : 0.0f;
                value += addend_coef(i, addend[d][i]);
                value = args.relu ? rectified(value) : value;
                value = is_open || args.gate_first ? value : 0.0f;
                result.put(i, value);
                if (Sums)
                    sums.add(args.sums, i, value, bn_input[d][i]);
            }
            sums.count += 1.0f;
            if (args.result.data)
                result.store(args.result.data, pixel * args.result.stride + seat.channel);
        }
    }
}

template <int Type, int Width, bool Sums> KERNEL map_kernel(const MapArgs args) {
    const Seat seat = seat_in(args.tiling);
    RunningSums<Width> sums = {};
    if (seat.channel < args.tiling.channels)
        map_pixels<Type, Width, (Type == DTYPE_F32 && Width == QUAD ? 2 : 4), Sums>(args, seat, sums);
    if constexpr (Sums) {
        Tally *tallies = (Tally *)shared_floats<BLOCK_THREADS * Width * TALLY_FLOATS>();
        UNROLL for (int i = 0; i < Width; i++) tallies[threadIdx.x * Width + i] = sums.tally(args.sums, i);
        __syncthreads();
        const int row_length = args.tiling.lanes * Width;
        for (int i = threadIdx.x; i < row_length; i += BLOCK_THREADS) {
            int64_t channel = (int64_t)blockIdx.x * row_length + i;
            if (channel < args.tiling.channels)
                ((Tally *)args.tallies)[blockIdx.y * args.tiling.channels + channel] =
                    merged_rows(args.sums, tallies + i, seat.rows, row_length);
        }
    }
}

enum { TOTAL_LANES = 8, TOTAL_ROWS = BLOCK_THREADS / TOTAL_LANES };

/* Merges the tallies that the blocks of map_kernel left. */
KERNEL totals_kernel(const MapArgs args) {
    const int row = threadIdx.x / TOTAL_LANES;
    const int64_t channels = args.tiling.channels;
    const int64_t channel = (int64_t)blockIdx.x * TOTAL_LANES + threadIdx.x % TOTAL_LANES;
    Tally total = {};
    for (int block = row; channel < channels && block < args.tiling.pixel_blocks; block += TOTAL_ROWS)
        total = merged(args.sums, total, ((const Tally *)args.tallies)[block * channels + channel]);
    Tally *tallies = (Tally *)shared_floats<BLOCK_THREADS * TALLY_FLOATS>();
    tallies[threadIdx.x] = total;
    __syncthreads();
    if (row != 0 || channel >= channels)
        return;
    total = merged_rows(args.sums, tallies + threadIdx.x, TOTAL_ROWS, TOTAL_LANES);
    float *totals = (float *)args.totals.data + channel;
    if (args.sums == SUMS_ADD_TO_TOTAL) {
        totals[0] += total.first;
    } else {
        totals[0] = total.first;
        totals[args.totals.stride] = args.sums == SUMS_MOMENTS ? total.second / total.count : total.second;
    }
}

template <int Type, int Width> KERNEL norm_grad_kernel(const NormGradArgs args) {
    constexpr int DEPTH = 4;
    const Seat seat = seat_in(args.tiling);
    if (seat.channel >= args.tiling.channels)
        return;
    const float *table = (const float *)args.table.data;
    const int64_t stride = args.table.stride;
    const Channels<Width> a(table, seat.channel, 0), b(table + stride, seat.channel, 0),
        d(table + 2 * stride, seat.channel, 0), mean(table + 3 * stride, seat.channel, 0);
    const uint32_t pixels = (uint32_t)args.tiling.pixels, span = seat.rows * DEPTH;
    for (uint32_t first = blockIdx.y * span + seat.row; first < pixels; first += gridDim.y * span) {
        Packed<Type, Width> x[DEPTH] = {}, bn_input[DEPTH] = {};
        UNROLL for (int j = 0; j < DEPTH; j++) {
            uint32_t pixel = first + j * seat.rows;
            if (pixel < pixels) {
                x[j].load(args.x.data, pixel * args.x.stride + seat.channel);
                bn_input[j].load(args.bn_input.data, pixel * args.bn_input.stride + seat.channel);
            }
        }
        UNROLL for (int j = 0; j < DEPTH; j++) {
            uint32_t pixel = first + j * seat.rows;
            Packed<Type, Width> result = {};
            UNROLL for (int i = 0; i < Width; i++) {
                float correction = fmaf(b.values[i], bn_input[j][i] - mean.values[i], d.values[i]);
                result.put(i, fmaf(a.values[i], x[j][i], correction));
            }
            if (pixel < pixels)
                result.store(args.result.data, pixel * args.result.stride + seat.channel);
        }
    }
}

static dim3 grid_of(const Tiling &tiling) {
    return dim3(tiling.channel_blocks, tiling.pixel_blocks);
}

template <int Type, int Width> static cudaError_t launch_instance(const MapArgs &args, cudaStream_t stream) {
    if (args.sums == SUMS_NONE)
        return launch(map_kernel<Type, Width, false>, grid_of(args.tiling), args, stream);
    cudaError_t status = launch(map_kernel<Type, Width, true>, grid_of(args.tiling), args, stream);
    dim3 grid((unsigned)((args.tiling.channels + TOTAL_LANES - 1) / TOTAL_LANES));
    return status != cudaSuccess ? status : launch(totals_kernel, grid, args, stream);
}

template <int Type, int Width>
static cudaError_t launch_instance(const NormGradArgs &args, cudaStream_t stream) {
    return launch(norm_grad_kernel<Type, Width>, grid_of(args.tiling), args, stream);
}

template <int Type, class Args> static cudaError_t launch_type(const Args &args, cudaStream_t stream) {
    return args.tiling.width == QUAD ? launch_instance<Type, QUAD>(args, stream)
                                     : launch_instance<Type, 1>(args, stream);
}

template <class Args> static cudaError_t launch_any(const Args &args, cudaStream_t stream) {
    return args.x.dtype == DTYPE_BF16  ? launch_type<DTYPE_BF16>(args, stream)
           : args.x.dtype == DTYPE_F16 ? launch_type<DTYPE_F16>(args, stream)
                                       : launch_type<DTYPE_F32>(args, stream);
}

cudaError_t cvy_launch_map(const MapArgs *args, cudaStream_t stream) {
    return launch_any(*args, stream);
}

cudaError_t cvy_launch_norm_grad(const NormGradArgs *args, cudaStream_t stream) {
    return launch_any(*args, stream);
}

template <int... Types> static cudaError_t load_types() {
    return load_kernels(totals_kernel, map_kernel<Types, 1, false>..., map_kernel<Types, 1, true>...,
                        map_kernel<Types, QUAD, false>..., map_kernel<Types, QUAD, true>...,
                        norm_grad_kernel<Types, 1>..., norm_grad_kernel<Types, QUAD>...);
}

cudaError_t cvy_load_map_kernels(void) {
    return load_types<DTYPE_F32, DTYPE_BF16, DTYPE_F16>();
}
