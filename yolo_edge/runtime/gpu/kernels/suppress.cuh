// Candidates to detections: greedy NMS, then boxes in source pixels.
// The CPU twin is runtime/postprocess.py.
//
// A box's fate depends only on better ones. So candidates are ranked a tier at a time, each tier
// is decoded and suppressed a chunk at a time, and the work stops once `max_det` boxes are kept.
#pragma once
#include "ranking.cuh"

constexpr int TIER = RANKING_THREADS;
constexpr int CHUNK = 256;
constexpr int CHUNK_WORDS = CHUNK / WARP;
constexpr int THREADS_PER_BOX = RANKING_THREADS / CHUNK;
constexpr float TINY = 1e-12f;
constexpr int WARP_STRIPS = 16;  // of a model's uneven resize, not of a warp of threads

// A chunk's boxes, in input pixels. Each of a box's threads decodes one of its edges.
struct Chunk {
    alignas(float4) float edges[CHUNK][THREADS_PER_BOX];
    int classes[CHUNK];
    // Bit j of rivals[w][i]: box 32 w + j would suppress box i, if it were kept.
    unsigned rivals[CHUNK_WORDS][CHUNK];
    int ruled_out[THREADS_PER_BOX][CHUNK];
    int kept, found;
    FramePlacement place;

    __device__ __forceinline__ const float4* boxes() const {
        return reinterpret_cast<const float4*>(edges);
    }
};
static_assert(THREADS_PER_BOX == 4, "a thread for each edge");

__device__ __forceinline__ float area(float4 box) { return (box.z - box.x) * (box.w - box.y); }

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

// From a share of the warped input to a share of the frame, as in images/warping.py.
__device__ __forceinline__ float to_original(float share, const float* edges) {
    const float strips = fminf(fmaxf(share, 0), 1) * WARP_STRIPS;
    const int strip = min(int(strips), WARP_STRIPS - 1);
    const float part = strips - strip;
    return edges[strip] * (1 - part) + edges[strip + 1] * part;
}

__device__ __forceinline__ float4 to_source(const DetectArgs& args, float4 box,
                                            const FramePlacement& place) {
    const float right = place.source_width, bottom = place.source_height;
    if (place.warped) {
        const float *columns = args.warp_edges, *rows = columns + WARP_STRIPS + 1;
        return make_float4(to_original(box.x / place.width, columns) * right,
                           to_original(box.y / place.height, rows) * bottom,
                           to_original(box.z / place.width, columns) * right,
                           to_original(box.w / place.height, rows) * bottom);
    }
    const float gain_x = right / place.width, gain_y = bottom / place.height;
    return make_float4(fminf(fmaxf((box.x - place.left) * gain_x, 0), right),
                       fminf(fmaxf((box.y - place.top) * gain_y, 0), bottom),
                       fminf(fmaxf((box.z - place.left) * gain_x, 0), right),
                       fminf(fmaxf((box.w - place.top) * gain_y, 0), bottom));
}

// A bit for each of the first `count` boxes, 32 at most, that would suppress `box`.
__device__ __forceinline__ unsigned rivals_among(const DetectArgs& args, const float4* boxes,
                                                 const int* classes, int count, float4 box,
                                                 int id) {
    // A warp's lanes sift without a branch, and only then part ways over the few that touch.
    unsigned touching = 0;
#pragma unroll 4
    for (int bit = 0; bit < min(count, WARP); ++bit) {
        const float4 other = boxes[bit];
        const bool across = (other.x < box.z) & (box.x < other.z);
        const bool down = (other.y < box.w) & (box.y < other.w);
        const bool competes = (args.agnostic != 0) | (classes[bit] == id);
        touching |= unsigned(competes & across & down) << bit;
    }
    unsigned rivals = 0;
    for (; touching; touching &= touching - 1) {
        const int bit = __ffs(touching) - 1;
        rivals |= unsigned(clash(args, boxes[bit], box)) << bit;
    }
    return rivals;
}

__device__ __forceinline__ void decode_chunk(const DetectArgs& args, Chunk& chunk, const Key* keys,
                                             int size) {
    const int own = threadIdx.x % CHUNK, side = threadIdx.x / CHUNK;
    if (own >= size) return;
    const unsigned index = index_of(keys[own]);
    const Anchor anchor(args.grids, blockIdx.x, index / args.class_count);
    chunk.edges[own][side] = anchor.edge(args.box_coding, args.distance_bins, side);
    if (side == 0) chunk.classes[own] = index % args.class_count;
}

// Compares each box of a chunk with the boxes kept so far, and with the chunk's better ones.
__device__ __forceinline__ void compare_chunk(const DetectArgs& args, Chunk& chunk, int size,
                                              int kept) {
    const int own = threadIdx.x % CHUNK, part = threadIdx.x / CHUNK;
    if (own >= size) return;
    const float4 box = chunk.boxes()[own];
    const int id = chunk.classes[own];
    const int base = blockIdx.x * args.max_det;

    bool out = !isfinite(area(box));
    for (int first = part * WARP; first < kept && !out; first += THREADS_PER_BOX * WARP)
        out = rivals_among(args, args.kept_boxes + base + first, args.kept_classes + base + first,
                           kept - first, box, id);
    chunk.ruled_out[part][own] = out;

    for (int first = part * WARP; first <= own; first += THREADS_PER_BOX * WARP)
        chunk.rivals[first / WARP][own] =
            rivals_among(args, chunk.boxes() + first, chunk.classes + first, own - first, box, id);
}

// One whole warp decides a compared chunk, 32 boxes at a time, and writes out those that stay.
// `kept` and `found` count the boxes that survived NMS, and those of them inside the frame.
__device__ __forceinline__ void settle_chunk(const DetectArgs& args, Chunk& chunk, const Key* keys,
                                             int size, int kept, int found) {
    const int lane = threadIdx.x, base = blockIdx.x * args.max_det;
    const unsigned earlier_lanes = (1u << lane) - 1;
    unsigned survivors[CHUNK_WORDS] = {};
#pragma unroll
    for (int word = 0; word < CHUNK_WORDS; ++word) {
        if (word * WARP >= size) break;
        const int own = word * WARP + lane;
        bool open = own < size;
        const unsigned near_rivals = open ? chunk.rivals[word][own] : 0;
#pragma unroll
        for (int part = 0; part < THREADS_PER_BOX; ++part)
            open = open && !chunk.ruled_out[part][own];
#pragma unroll
        for (int before = 0; before < word; ++before)
            open = open && !(chunk.rivals[before][own] & survivors[before]);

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
            args.kept_boxes[base + rank] = chunk.boxes()[own];
            args.kept_classes[base + rank] = chunk.classes[own];
            mapped = to_source(args, chunk.boxes()[own], chunk.place);
        }
        const bool has_area = mapped.z > mapped.x && mapped.w > mapped.y;
        const unsigned visible = __ballot_sync(ALL_LANES, has_area);
        if (visible >> lane & 1) {
            const int row = base + found + __popc(visible & earlier_lanes);
            args.found_boxes[row] = mapped;
            args.found_scores[row] = score_of(keys[own]);
            args.found_classes[row] = chunk.classes[own];
        }
        kept += __popc(alive);
        found += __popc(visible);
    }
    if (lane == 0) {
        chunk.kept = kept;
        chunk.found = found;
    }
}

// One block a frame. Every barrier is under conditions that are the same for the whole block.
extern "C" __global__ void __launch_bounds__(RANKING_THREADS) suppress(DetectArgs args) {
    __shared__ Key tier[TIER];
    __shared__ Chunk chunk;
    __shared__ RankingScratch scratch;
    const int frame = blockIdx.x;
    const Key* candidates = args.candidates + size_t(frame) * args.capacity;
    unsigned stored = args.candidate_counts[frame];
    copy_together(chunk.place, args.frames[frame].place);
    __syncthreads();
    if (threadIdx.x == 0) args.candidate_counts[frame] = 0;

    const auto each_stored = [&](auto visit) { each_of(candidates, stored, visit); };
    KeyRange unranked = {key_of(fabsf(args.conf), ~0u), key_of(args.top_score, 0) + 1};
    // Every tier reads the whole list, so a long one is first cut down to those that count.
    const unsigned shortlist_size = 2 * args.max_candidates;
    if (stored > shortlist_size) {
        // A full buffer holds whichever came first, so the best are picked from the heads again.
        const auto each_scored = [&](auto visit) {
            if (stored <= unsigned(args.capacity)) return each_stored(visit);
            for (int number = threadIdx.x; number < args.anchor_count; number += RANKING_THREADS)
                each_candidate(args, frame, number, 0, 1, visit);
        };
        Key* const shortlist = args.shortlists + size_t(frame) * shortlist_size;
        unranked = top_part(each_scored, unranked, args.max_candidates, shortlist_size, scratch);
        stored = gather(each_scored, unranked, shortlist, scratch);
        candidates = shortlist;
    }

    const int considered = min(int(stored), args.max_candidates);
    int kept = 0, found = 0;
    for (int ranked = 0; ranked < considered && kept < args.max_det;) {
        KeyRange next = unranked;
        if (int(stored) - ranked > TIER)
            next = top_part(each_stored, unranked, TIER / 2, TIER, scratch);
        const int gathered = gather(each_stored, next, tier, scratch);
        sort_best_first(tier, gathered);
        const int count = min(gathered, considered - ranked);
        ranked += gathered;
        unranked.high = next.low;

        for (int start = 0; start < count && kept < args.max_det; start += CHUNK) {
            const int size = min(CHUNK, count - start);
            decode_chunk(args, chunk, tier + start, size);
            __syncthreads();
            compare_chunk(args, chunk, size, kept);
            __syncthreads();
            if (threadIdx.x < WARP) settle_chunk(args, chunk, tier + start, size, kept, found);
            __syncthreads();
            kept = chunk.kept;
            found = chunk.found;
        }
    }
    if (threadIdx.x == 0) args.found_counts[frame] = found;
}
