// The part of CUDA C++ that our kernels use, for a host compiler.
#pragma once
#include <math.h>

#include "machine.h"

#define __global__
#define __device__
// GCC does not instrument the store of a structure that a call returns.
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads)
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#else
#define __shared__ static __attribute__((section("block_shared")))
#endif

#define threadIdx (position.thread)
#define blockIdx (position.block)
#define __syncthreads() block_barrier(__LINE__)

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

struct alignas(16) float4 {
    float x, y, z, w;
};

__forceinline__ float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

// Mixed types do not compile, where CUDA would pick an overload in silence.
template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }

inline int __float2int_rn(float value) { return int(lrintf(value)); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }

inline unsigned short float_to_half(float value) {
    return __builtin_bit_cast(unsigned short, _Float16(value));
}

inline float half_to_float(unsigned short bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                      : ldexpf(fraction, -24);
    return bits >> 15 ? -size : size;
}

__attribute__((no_sanitize("thread"))) inline unsigned atomicAdd(unsigned* total, unsigned value) {
    note_atomic(total);
    return (*total += value) - value;
}

__attribute__((no_sanitize("thread"))) inline unsigned __ballot_sync(unsigned mask, bool vote,
                                                                     int site = __builtin_LINE()) {
    const unsigned* votes = warp_exchange(mask, vote, site);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
    return bits;
}

__attribute__((no_sanitize("thread"))) inline unsigned __shfl_up_sync(
    unsigned mask, unsigned value, unsigned distance, int site = __builtin_LINE()) {
    const unsigned* values = warp_exchange(mask, value, site);
    const unsigned lane = threadIdx.x % 32;
    return values[lane < distance ? lane : lane - distance];
}
