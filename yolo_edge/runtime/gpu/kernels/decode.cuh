// Raw heads to candidates: the (anchor, class) pairs whose score is over the threshold.
// No box is decoded here. `suppress` decodes those that it reaches. The CPU twin is
// runtime/decode.py.
#pragma once
#include "anchor.cuh"
#include "frame.cuh"

constexpr int WARP = 32;
constexpr int CLASS_SLICES = 8;
constexpr int DECODE_THREADS = WARP * CLASS_SLICES;
// Loads that a thread has in flight. Five takes a slice of 80 classes in two rounds.
constexpr int READ_AHEAD = 5;

// A candidate: its score's bits, then the complement of anchor * classes + class. Keys are unique,
// and a greater key is a better candidate, so no result depends on the order of arrival.
using Key = unsigned long long;

struct DetectArgs {
    const HeadGrid* grids;
    const int* wanted_classes;
    const FrameInfo* frames;
    const float* warp_edges;  // the columns and then the rows of the model's warp, if it has one
    Key* candidates;             // (batch, capacity)
    unsigned* candidate_counts;  // may exceed the capacity; zero between frames
    Key* shortlists;             // (batch, 2 * max_candidates)
    float4* kept_boxes;          // (batch, max_det), in input pixels
    int* kept_classes;
    float4* found_boxes;  // the results, in host memory
    float* found_scores;
    int* found_classes;
    int* found_counts;
    int anchor_count, class_count, wanted_count;
    int capacity;  // at least a shortlist, or else every pair
    int max_candidates, max_det;
    BoxCoding box_coding;
    int distance_bins, objectness;
    Activation activation;
    int diou;
    int agnostic;  // a box suppresses those of other classes too
    float conf, top_score;
    float objectness_floor, class_floor;  // raw values, at or under which nothing passes `conf`
    float iou, nms_beta;
};

__device__ __forceinline__ Key key_of(float score, unsigned index) {
    return Key(__float_as_uint(score)) << 32 | ~index;
}

__device__ __forceinline__ float score_of(Key key) { return __uint_as_float(unsigned(key >> 32)); }

__device__ __forceinline__ unsigned index_of(Key key) { return ~unsigned(key); }

// Calls `visit(key)` for one anchor's candidates among the wanted classes slice, slice + slices...
template <typename Visit>
__device__ __forceinline__ void each_candidate(const DetectArgs& args, int frame, int number,
                                               int slice, int slices, Visit visit) {
    if (slice >= args.wanted_count) return;
    const Anchor anchor(args.grids, frame, number);
    const int first_class = 4 * args.distance_bins + args.objectness;
    // No score exceeds either of its factors, so raw logits rule out most before any exponential.
    float presence = 1;
    if (args.objectness) {
        presence = anchor.logit(first_class - 1);
        if (!(presence > args.objectness_floor)) return;
        if (args.activation != NO_ACTIVATION) presence = sigmoid(presence);
    }
    Softmax sums = {};
    if (args.activation == SOFTMAX) sums = anchor.softmax(first_class, args.class_count);

    for (int first = slice; first < args.wanted_count; first += READ_AHEAD * slices) {
        int channels[READ_AHEAD];
        float values[READ_AHEAD];
#pragma unroll
        for (int ahead = 0; ahead < READ_AHEAD; ++ahead) {
            const int wanted = first + ahead * slices;
            channels[ahead] =
                first_class + args.wanted_classes[wanted < args.wanted_count ? wanted : first];
        }
        anchor.read(channels, values);
#pragma unroll
        for (int ahead = 0; ahead < READ_AHEAD; ++ahead) {
            float share = values[ahead];
            const bool past_end = first + ahead * slices >= args.wanted_count;
            if (past_end || !(share > args.class_floor)) continue;
            if (args.activation == SIGMOID) share = sigmoid(share);
            if (args.activation == SOFTMAX) share = expf(share - sums.peak) / sums.total;
            const float score = presence * share;
            const int id = channels[ahead] - first_class;
            if (score > args.conf) visit(key_of(score, unsigned(number) * args.class_count + id));
        }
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
