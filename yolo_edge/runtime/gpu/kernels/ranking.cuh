// Taking the best of many keys, in order. A block's threads all call these functions together.
// `each_key(visit)` calls `visit` once for every key, spread over the block's threads.
#pragma once
#include "decode.cuh"

constexpr int BIN_BITS = 10;
constexpr int RANKING_THREADS = 1 << BIN_BITS;
constexpr unsigned ALL_LANES = 0xffffffff;

// From `low` up to but not including `high`.
struct KeyRange {
    Key low, high;

    __device__ __forceinline__ bool holds(Key key) const { return low <= key && key < high; }
};

struct RankingScratch {
    unsigned bins[RANKING_THREADS];
    unsigned warp_totals[RANKING_THREADS / WARP];
    unsigned split_bin, above_split;
    unsigned gathered;
};

// An `each_key` for a list in device memory.
template <typename Visit>
__device__ __forceinline__ void each_of(const Key* keys, unsigned count, Visit visit) {
    for (unsigned first = threadIdx.x; first < count; first += READ_AHEAD * RANKING_THREADS) {
        Key read[READ_AHEAD];
#pragma unroll
        for (int ahead = 0; ahead < READ_AHEAD; ++ahead) {
            const unsigned at = first + ahead * RANKING_THREADS;
            read[ahead] = at < count ? keys[at] : 0;
        }
#pragma unroll
        for (int ahead = 0; ahead < READ_AHEAD; ++ahead)
            if (read[ahead]) visit(read[ahead]);
    }
}

__device__ __forceinline__ unsigned running_sum_in_warp(unsigned value) {
#pragma unroll
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        const unsigned before = __shfl_up_sync(ALL_LANES, value, distance);
        if (threadIdx.x % WARP >= distance) value += before;
    }
    return value;
}

__device__ __forceinline__ unsigned running_sum_in_block(unsigned value, RankingScratch& scratch) {
    const unsigned warp = threadIdx.x / WARP;
    value = running_sum_in_warp(value);
    if (threadIdx.x % WARP == WARP - 1) scratch.warp_totals[warp] = value;
    __syncthreads();
    for (unsigned before = 0; before < warp; ++before) value += scratch.warp_totals[before];
    return value;
}

// The top part of `range` that holds from `least` to `most` keys. The range must hold more.
// A histogram narrows the boundary down 1,024-fold a pass; only ties make a second pass likely.
template <typename EachKey>
__device__ __forceinline__ KeyRange top_part(EachKey each_key, KeyRange range, unsigned least,
                                             unsigned most, RankingScratch& scratch) {
    const Key ceiling = range.high;
    unsigned above = 0;
    do {
        const int shift = max(64 - __clzll(range.high - range.low - 1) - BIN_BITS, 0);
        scratch.bins[threadIdx.x] = 0;
        __syncthreads();
        each_key([&](Key key) {
            if (range.holds(key)) atomicAdd(&scratch.bins[(range.high - 1 - key) >> shift], 1u);
        });
        __syncthreads();

        const unsigned own = scratch.bins[threadIdx.x];
        const unsigned through = above + running_sum_in_block(own, scratch);
        if (through > most && through - own <= most) {
            scratch.split_bin = threadIdx.x;
            scratch.above_split = through - own;
        }
        __syncthreads();

        above = scratch.above_split;
        range.high -= Key(scratch.split_bin) << shift;
        if (range.high - range.low > Key(1) << shift) range.low = range.high - (Key(1) << shift);
    } while (above < least);
    return {range.high, ceiling};
}

// Copies the keys in `range` to `target`, in no fixed order, and gives their number.
template <typename EachKey>
__device__ __forceinline__ int gather(EachKey each_key, KeyRange range, Key* target,
                                      RankingScratch& scratch) {
    if (threadIdx.x == 0) scratch.gathered = 0;
    __syncthreads();
    each_key([&](Key key) {
        if (range.holds(key)) target[atomicAdd(&scratch.gathered, 1u)] = key;
    });
    __syncthreads();
    const int count = scratch.gathered;
    __syncthreads();
    return count;
}

// A bitonic sort of up to one key a thread, greatest first. Every exchange moves the greater key
// to the front, so places past `count` act as least keys and need no padding.
__device__ __forceinline__ void sort_best_first(Key* keys, int count) {
    const int own = threadIdx.x;
    for (int run = 2; run < 2 * count; run *= 2) {
        for (int distance = run / 2; distance > 0; distance /= 2) {
            const int other = own ^ (distance == run / 2 ? run - 1 : distance);
            if (own < other && other < count) {
                const Key front = keys[own], back = keys[other];
                if (front < back) {
                    keys[own] = back;
                    keys[other] = front;
                }
            }
            __syncthreads();
        }
    }
}
