// Candidates to detections: greedy per-class NMS, then boxes in source pixels.
// The CPU twin is runtime/postprocess.py.
//
// A box's fate depends only on better ones. So candidates are ranked a tier at a time, each tier
// is suppressed a chunk at a time, and the work stops once `max_det` boxes are kept.
#pragma once
#include "ranking.cuh"

constexpr int TIER = RANKING_THREADS;
constexpr int CHUNK = 256;
constexpr int CHUNK_WORDS = CHUNK / WARP;
constexpr int THREADS_PER_BOX = RANKING_THREADS / CHUNK;
constexpr float TINY = 1e-12f;

struct Tier {
    float4 boxes[TIER];
    Key keys[TIER];
    int classes[TIER];
    // Bit j of rivals[w][i]: box 32 w + j of the chunk would suppress box i, if it were kept.
    unsigned rivals[CHUNK_WORDS][CHUNK];
    int beaten_earlier[THREADS_PER_BOX][CHUNK];
    int kept, found;
    Placement place;
};

__device__ __forceinline__ float squared_length(float x, float y) { return x * x + y * y; }

__device__ __forceinline__ bool clash(const DetectArgs& args, float4 a, float4 b) {
    const float shared = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0) *
                         fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0);
    if (shared == 0) return false;
    const float overlap = shared / fmaxf(area(a) + area(b) - shared, TINY);
    if (!args.diou || !(overlap > args.iou)) return overlap > args.iou;
    const float apart =
        squared_length(((a.x + a.z) - (b.x + b.z)) / 2, ((a.y + a.w) - (b.y + b.w)) / 2);
    const float diagonal =
        squared_length(fmaxf(a.z, b.z) - fminf(a.x, b.x), fmaxf(a.w, b.w) - fminf(a.y, b.y));
    return overlap - powf(apart / fmaxf(diagonal, TINY), args.nms_beta) > args.iou;
}

__device__ __forceinline__ float4 to_source(float4 box, const Placement& place) {
    const float right = place.source_width, bottom = place.source_height;
    const float gain_x = right / place.width, gain_y = bottom / place.height;
    return make_float4(fminf(fmaxf((box.x - place.left) * gain_x, 0), right),
                       fminf(fmaxf((box.y - place.top) * gain_y, 0), bottom),
                       fminf(fmaxf((box.z - place.left) * gain_x, 0), right),
                       fminf(fmaxf((box.w - place.top) * gain_y, 0), bottom));
}

// Compares each box of a chunk with the boxes kept so far, and with the chunk's better ones.
__device__ __forceinline__ void compare_chunk(const DetectArgs& args, Tier& tier, int start,
                                              int size, int kept) {
    const int own = threadIdx.x % CHUNK, part = threadIdx.x / CHUNK;
    if (own >= size) return;
    const float4 box = tier.boxes[start + own];
    const int id = tier.classes[start + own];
    const int base = blockIdx.x * args.max_det;

    bool beaten = false;
    for (int row = base + part; row < base + kept && !beaten; row += THREADS_PER_BOX)
        beaten = args.kept_classes[row] == id && clash(args, args.kept_boxes[row], box);
    tier.beaten_earlier[part][own] = beaten;

    for (int word = part; word <= own / WARP; word += THREADS_PER_BOX) {
        unsigned rivals = 0;
        for (int bit = 0; bit < min(WARP, own - word * WARP); ++bit) {
            const int other = start + word * WARP + bit;
            if (tier.classes[other] == id && clash(args, tier.boxes[other], box))
                rivals |= 1u << bit;
        }
        tier.rivals[word][own] = rivals;
    }
}

// One whole warp decides a compared chunk, 32 boxes at a time, and writes out those that stay.
// `kept` and `found` count the boxes that survived NMS, and those of them inside the frame.
__device__ __forceinline__ void settle_chunk(const DetectArgs& args, Tier& tier, int start,
                                             int size, int kept, int found) {
    const int lane = threadIdx.x, base = blockIdx.x * args.max_det;
    const unsigned earlier_lanes = (1u << lane) - 1;
    unsigned survivors[CHUNK_WORDS] = {};
#pragma unroll
    for (int word = 0; word < CHUNK_WORDS; ++word) {
        if (word * WARP >= size) break;
        const int own = word * WARP + lane;
        bool open = own < size;
        const unsigned near_rivals = open ? tier.rivals[word][own] : 0;
#pragma unroll
        for (int part = 0; part < THREADS_PER_BOX; ++part)
            open = open && !tier.beaten_earlier[part][own];
#pragma unroll
        for (int before = 0; before < word; ++before)
            open = open && !(tier.rivals[before][own] & survivors[before]);

        // Only a survivor suppresses. Each round fixes at least the next lane, and most need two.
        unsigned alive = __ballot_sync(ALL_LANES, open), guess;
        do {
            guess = alive;
            alive = __ballot_sync(ALL_LANES, open && !(near_rivals & guess));
        } while (alive != guess);
        survivors[word] = alive;

        const int rank = kept + __popc(alive & earlier_lanes);
        float4 mapped = {};
        if ((alive >> lane & 1) && rank < args.max_det) {
            args.kept_boxes[base + rank] = tier.boxes[start + own];
            args.kept_classes[base + rank] = tier.classes[start + own];
            mapped = to_source(tier.boxes[start + own], tier.place);
        }
        const unsigned visible = __ballot_sync(ALL_LANES, area(mapped) > 0);
        if (visible >> lane & 1) {
            const int row = base + found + __popc(visible & earlier_lanes);
            args.found_boxes[row] = mapped;
            args.found_scores[row] = score_of(tier.keys[start + own]);
            args.found_classes[row] = tier.classes[start + own];
        }
        kept += __popc(alive);
        found += __popc(visible);
    }
    if (lane == 0) {
        tier.kept = kept;
        tier.found = found;
    }
}

// One block a frame. Every barrier is under conditions that are the same for the whole block.
extern "C" __global__ void __launch_bounds__(RANKING_THREADS) suppress(DetectArgs args) {
    __shared__ Tier tier;
    __shared__ RankingScratch scratch;
    const int frame = blockIdx.x;
    Key* const candidates = args.candidates + size_t(frame) * args.capacity;
    unsigned stored = args.candidate_counts[frame];
    copy_together(tier.place, args.frames[frame].place);
    __syncthreads();
    if (threadIdx.x == 0) args.candidate_counts[frame] = 0;

    KeyRange unranked = {key_of(fabsf(args.conf), ~0u), key_of(1, 0) + 1};
    if (stored > unsigned(args.capacity)) {
        // The buffer holds whichever came first, so the best are picked from the heads again.
        const auto each_decoded = [&](auto visit) {
            for (int number = threadIdx.x; number < args.anchor_count; number += RANKING_THREADS)
                each_candidate(args, frame, number, 0, 1, visit);
        };
        const int most = min(2 * args.max_candidates, args.capacity);
        unranked = top_part(each_decoded, unranked, args.max_candidates, most, scratch);
        stored = gather(each_decoded, unranked, candidates, scratch);
    }
    const auto each_stored = [&](auto visit) {
        for (unsigned at = threadIdx.x; at < stored; at += RANKING_THREADS) visit(candidates[at]);
    };

    const int considered = min(int(stored), args.max_candidates);
    int kept = 0, found = 0;
    for (int ranked = 0; ranked < considered && kept < args.max_det;) {
        KeyRange next = unranked;
        if (int(stored) - ranked > TIER)
            next = top_part(each_stored, unranked, TIER / 2, TIER, scratch);
        const int gathered = gather(each_stored, next, tier.keys, scratch);
        sort_best_first(tier.keys, gathered);
        const int count = min(gathered, considered - ranked);
        ranked += gathered;
        unranked.high = next.low;

        if (int(threadIdx.x) < count) {
            const unsigned index = index_of(tier.keys[threadIdx.x]);
            tier.boxes[threadIdx.x] = Anchor(args.grids, frame, index / args.class_count).box();
            tier.classes[threadIdx.x] = index % args.class_count;
        }
        __syncthreads();

        for (int start = 0; start < count && kept < args.max_det; start += CHUNK) {
            const int size = min(CHUNK, count - start);
            compare_chunk(args, tier, start, size, kept);
            __syncthreads();
            if (threadIdx.x < WARP) settle_chunk(args, tier, start, size, kept, found);
            __syncthreads();
            kept = tier.kept;
            found = tier.found;
        }
    }
    if (threadIdx.x == 0) args.found_counts[frame] = found;
}
