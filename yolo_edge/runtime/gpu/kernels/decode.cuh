// Raw heads to candidates: the (anchor, class) pairs whose score is over the threshold.
// The CPU twin is runtime/postprocess.py.
#pragma once
#include "frame.cuh"

constexpr int WARP = 32;
constexpr int CLASS_SLICES = 8;
constexpr int DECODE_THREADS = WARP * CLASS_SLICES;

// The cells of one anchor shape of one head. Anchors are numbered through all grids in order.
struct Grid {
    const void* logits;  // (5 + classes, cells) of the first frame
    size_t frame_stride;
    int is_half;
    int first_anchor, cells, columns;
    int squared_sizes;
    float anchor_width, anchor_height;
    float stride_x, stride_y;
    float centre_gain;
};

// A candidate: its score's bits, then the complement of anchor * classes + class. Keys are unique,
// and a greater key is a better candidate, so no result depends on the order of arrival.
using Key = unsigned long long;

struct DetectArgs {
    const Grid* grids;
    const int* wanted_classes;
    const FrameInfo* frames;
    Key* candidates;             // (batch, capacity)
    unsigned* candidate_counts;  // may exceed the capacity; zero between frames
    float4* kept_boxes;          // (batch, max_det), in input pixels
    int* kept_classes;
    float4* found_boxes;  // the results, in host memory
    float* found_scores;
    int* found_classes;
    int* found_counts;
    int anchor_count, class_count, wanted_count;
    int capacity, max_candidates, max_det;
    int softmax, diou;
    float conf, logit_floor, iou, nms_beta;
};

#ifdef __CUDACC__
__device__ __forceinline__ float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
#endif

__device__ __forceinline__ float sigmoid(float logit) { return 1 / (1 + expf(-logit)); }

__device__ __forceinline__ float area(float4 box) { return (box.z - box.x) * (box.w - box.y); }

__device__ __forceinline__ Key key_of(float score, unsigned index) {
    return Key(__float_as_uint(score)) << 32 | ~index;
}

__device__ __forceinline__ float score_of(Key key) { return __uint_as_float(unsigned(key >> 32)); }

__device__ __forceinline__ unsigned index_of(Key key) { return ~unsigned(key); }

// One anchor's logits in one frame.
struct Anchor {
    Grid grid;
    int cell;
    size_t offset;

    __device__ __forceinline__ Anchor(const Grid* grids, int frame, int number) {
        while (number >= grids->first_anchor + grids->cells) ++grids;
        grid = *grids;
        cell = number - grid.first_anchor;
        offset = frame * grid.frame_stride + cell;
    }

    // Infinities read as NaN, which spreads to every score that they touch and passes no test.
    __device__ __forceinline__ float logit(int channel) const {
        const size_t at = offset + size_t(channel) * grid.cells;
        const float value = grid.is_half
                                ? half_to_float(static_cast<const unsigned short*>(grid.logits)[at])
                                : static_cast<const float*>(grid.logits)[at];
        return isfinite(value) ? value : __uint_as_float(0x7fc00000);
    }

    __device__ __forceinline__ float centre(int channel, int position) const {
        return position + grid.centre_gain * sigmoid(logit(channel)) - (grid.centre_gain - 1) / 2;
    }

    __device__ __forceinline__ float growth(int channel) const {
        if (!grid.squared_sizes) return expf(logit(channel));
        const float root = 2 * sigmoid(logit(channel));
        return root * root;
    }

    __device__ __forceinline__ float4 box() const {
        const float x = centre(0, cell % grid.columns) * grid.stride_x;
        const float y = centre(1, cell / grid.columns) * grid.stride_y;
        const float half_width = growth(2) * grid.anchor_width / 2;
        const float half_height = growth(3) * grid.anchor_height / 2;
        return make_float4(x - half_width, y - half_height, x + half_width, y + half_height);
    }
};

// Calls `visit(key)` for one anchor's candidates among the wanted classes slice, slice + slices...
template <typename Visit>
__device__ __forceinline__ void each_candidate(const DetectArgs& args, int frame, int number,
                                               int slice, int slices, Visit visit) {
    const Anchor anchor(args.grids, frame, number);
    // No score exceeds either of its factors, so raw logits rule out most before any exponential.
    const float objectness_logit = anchor.logit(4);
    if (slice >= args.wanted_count || !(objectness_logit > args.logit_floor)) return;
    if (!isfinite(area(anchor.box()))) return;
    const float objectness = sigmoid(objectness_logit);

    float peak = 0, total = 0;
    if (args.softmax) {
        peak = anchor.logit(5);
        for (int id = 1; id < args.class_count; ++id) peak = fmaxf(peak, anchor.logit(5 + id));
        for (int id = 0; id < args.class_count; ++id) total += expf(anchor.logit(5 + id) - peak);
    }
    for (int wanted = slice; wanted < args.wanted_count; wanted += slices) {
        const int id = args.wanted_classes[wanted];
        const float logit = anchor.logit(5 + id);
        if (!args.softmax && !(logit > args.logit_floor)) continue;
        const float score =
            objectness * (args.softmax ? expf(logit - peak) / total : sigmoid(logit));
        if (score > args.conf) visit(key_of(score, unsigned(number) * args.class_count + id));
    }
}

// The grid is (anchors / 32, batch). A warp's lanes take neighbouring anchors, so that their reads
// coalesce, and a block's warps share out the classes.
extern "C" __global__ void __launch_bounds__(DECODE_THREADS) decode(DetectArgs args) {
    const int frame = blockIdx.y, number = blockIdx.x * WARP + threadIdx.x % WARP;
    if (number >= args.anchor_count) return;
    each_candidate(args, frame, number, threadIdx.x / WARP, CLASS_SLICES, [&](Key key) {
        const unsigned slot = atomicAdd(&args.candidate_counts[frame], 1u);
        if (slot < unsigned(args.capacity))
            args.candidates[size_t(frame) * args.capacity + slot] = key;
    });
}
