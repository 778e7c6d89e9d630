// Frames in pinned host memory to the network's input. The CPU twin is runtime/preprocess.py,
// so the arithmetic is that of OpenCV's 8-bit resize, remap and colour transform.
#pragma once
#include "frame.cuh"

constexpr int PREPROCESS_THREADS = 256;
constexpr int SPAN_BYTES = PREPROCESS_THREADS * sizeof(uint4);
constexpr float WEIGHT_ONE = 2048;
constexpr int SUBPIXELS = 32;
constexpr int COLOUR_BITS = 10;

struct PreprocessArgs {
    const FrameInfo* frames;
    void* images;  // float for `preprocess`, and FP16 for `preprocess_half`
    int width, height;
    int rgb;
    int pad;
    float scale;
};

// The size that the frame is resized to, before it is turned.
struct Extent {
    int width, height;
};

// The two neighbours, along one axis, that an output pixel blends.
struct Taps {
    int first, second;
    int first_weight, second_weight;
};

// Where in shared memory one channel's four neighbours lie.
struct Window {
    const unsigned char *upper, *lower;
    Taps across, down;  // `across` counts bytes from `upper` and `lower`
};

__device__ __forceinline__ Taps taps_of(int index, int size, int source_size) {
    // Whole numbers and one division give what OpenCV gets in doubles, which are slow on Orin.
    const float centre =
        (float(2 * index + 1) * float(source_size) - float(size)) / float(2 * size);
    const float whole = floorf(centre), part = centre - whole;
    return {max(int(whole), 0), min(int(whole) + 1, source_size - 1),
            __float2int_rn((1 - part) * WEIGHT_ONE), __float2int_rn(part * WEIGHT_ONE)};
}

__device__ __forceinline__ Taps taps_at(int point, int source_size) {
    const int whole = point / SUBPIXELS, weight = point % SUBPIXELS * (int(WEIGHT_ONE) / SUBPIXELS);
    return {whole, min(whole + 1, source_size - 1), int(WEIGHT_ONE) - weight, weight};
}

// The taps of one output row, of a pass's first and last columns, and of this thread's column.
struct PassTaps {
    Taps down, first, last, own;
};

__device__ __forceinline__ PassTaps taps_of_pass(const Plane& plane, Extent resized, int row,
                                                 int first, int last) {
    const int own = min(first + int(threadIdx.x), last);
    if (const int* const points = plane.points)
        return {taps_at(points[resized.width + row], plane.height),
                taps_at(points[first], plane.width), taps_at(points[last], plane.width),
                taps_at(points[own], plane.width)};
    return {taps_of(row, resized.height, plane.height), taps_of(first, resized.width, plane.width),
            taps_of(last, resized.width, plane.width), taps_of(own, resized.width, plane.width)};
}

// How many output columns can be fed from one span of each plane.
__device__ __forceinline__ int columns_per_pass(const FrameInfo& frame, Extent resized) {
    int columns = PREPROCESS_THREADS;
    for (int index = 0; index < frame.plane_count; ++index) {
        const Plane& plane = frame.planes[index];
        const int spare_pixels = (SPAN_BYTES - 16) / plane.step - 4;
        const int gaps = plane.points ? spare_pixels * SUBPIXELS / plane.widest_gap
                                      : spare_pixels * resized.width / plane.width;
        columns = min(columns, 1 + gaps);
    }
    return columns;
}

// Brings in the two source rows under output columns `first` to `last`, 16 bytes a thread.
// Host memory is uncached on Orin and behind PCIe elsewhere, so bytes are never read one by one.
__device__ __forceinline__ Window fetch(const Plane& plane, Extent resized, int row,
                                        int first, int last, uint4 (*spans)[PREPROCESS_THREADS]) {
    const PassTaps taps = taps_of_pass(plane, resized, row, first, last);
    const Taps down = taps.down;
    const int begin = taps.first.first * plane.step;
    const int end = (taps.last.second + 1) * plane.step;
    const size_t upper = size_t(plane.paired ? 2 * row : down.first) * plane.pitch;
    const size_t lower = size_t(plane.paired ? 2 * row + 1 : down.second) * plane.pitch;

    const uint4* words = reinterpret_cast<const uint4*>(plane.pixels);
    const size_t upper_word = (upper + begin) / 16 + threadIdx.x;
    const size_t lower_word = (lower + begin) / 16 + threadIdx.x;
    uint4 upper_bytes = {}, lower_bytes = {};
    if (upper_word * 16 < upper + end) upper_bytes = words[upper_word];
    if (lower_word * 16 < lower + end) lower_bytes = words[lower_word];
    spans[0][threadIdx.x] = upper_bytes;
    spans[1][threadIdx.x] = lower_bytes;

    Taps across = taps.own;
    across.first = across.first * plane.step - begin;
    across.second = across.second * plane.step - begin;
    return {reinterpret_cast<const unsigned char*>(spans[0]) + (upper + begin) % 16,
            reinterpret_cast<const unsigned char*>(spans[1]) + (lower + begin) % 16, across, down};
}

// A window for each channel. Channels that share a plane share its fetch.
__device__ __forceinline__ void fetch_channels(const FrameInfo& frame, Extent resized, int row,
                                               int first, int last,
                                               uint4 (*spans)[2][PREPROCESS_THREADS],
                                               Window (&windows)[3]) {
    windows[0] = fetch(frame.planes[0], resized, row, first, last, spans[0]);
#pragma unroll
    for (int channel = 1; channel < 3; ++channel) {
        if (channel < frame.plane_count) {
            windows[channel] =
                fetch(frame.planes[channel], resized, row, first, last, spans[channel]);
        } else {
            const Window& before = windows[channel - 1];
            windows[channel] = {before.upper + 1, before.lower + 1, before.across, before.down};
        }
    }
}

__device__ __forceinline__ int blend_row(const unsigned char* row, const Taps& across) {
    const int left = row[across.first], right = row[across.second];
    return (left * across.first_weight + right * across.second_weight) >> 4;
}

__device__ __forceinline__ int blend(const Window& window, bool warped) {
    const int upper = blend_row(window.upper, window.across) * window.down.first_weight;
    const int lower = blend_row(window.lower, window.across) * window.down.second_weight;
    // OpenCV's resize drops each row's low bits before it adds them. Its remap does not.
    const int quarters = warped ? (upper + lower) >> 16 : (upper >> 16) + (lower >> 16);
    return (quarters + 2) >> 2;
}

__device__ __forceinline__ int mix_colour(const int* row, int y, int u, int v) {
    const int sum = row[0] * y + row[1] * u + row[2] * v + row[3] + (1 << (COLOUR_BITS - 1));
    return min(max(sum >> COLOUR_BITS, 0), 255);
}

// Where, in one plane of the input, a pixel of the resized picture lands once that is turned.
__device__ __forceinline__ size_t offset_of(const FrameInfo& frame, Extent resized, int row,
                                            int column, int input_width) {
    const int x = frame.turns >= 2 ? resized.width - 1 - column : column;
    const int y = frame.turns == 1 || frame.turns == 2 ? resized.height - 1 - row : row;
    const bool sideways = frame.turns % 2;
    return size_t(frame.place.top + (sideways ? x : y)) * input_width + frame.place.left +
           (sideways ? y : x);
}

#ifdef __CUDACC__
__device__ __forceinline__ unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

__device__ __forceinline__ void store(float& target, float value) { target = value; }

__device__ __forceinline__ void store(unsigned short& target, float value) {
    target = float_to_half(value);
}

struct PreprocessShared {
    FrameInfo frame;
    uint4 spans[3][2][PREPROCESS_THREADS];
};

// The grid is (height, batch) for any frame size. A block pads one row of one image, and resizes
// one row of the frame as it is stored. A sideways frame may have more of those than blocks.
template <typename Value>
__device__ __forceinline__ void fill_input(const PreprocessArgs& args, PreprocessShared& shared) {
    FrameInfo& frame = shared.frame;
    copy_together(frame, args.frames[blockIdx.y]);
    __syncthreads();

    const FramePlacement place = frame.place;
    const size_t area = size_t(args.width) * args.height;
    Value* const green = static_cast<Value*>(args.images) + (3 * blockIdx.y + 1) * area;
    Value* const red = args.rgb ? green - area : green + area;
    Value* const blue = args.rgb ? green + area : green - area;

    const int y = blockIdx.x;
    const bool row_has_content = place.top <= y && y < place.top + place.height;
    for (int x = threadIdx.x; x < args.width; x += PREPROCESS_THREADS) {
        if (row_has_content && place.left <= x && x < place.left + place.width) continue;
        const size_t offset = size_t(y) * args.width + x;
        store(blue[offset], args.pad * args.scale);
        store(green[offset], args.pad * args.scale);
        store(red[offset], args.pad * args.scale);
    }

    const Extent resized =
        frame.turns % 2 ? Extent{place.height, place.width} : Extent{place.width, place.height};
    const int columns = columns_per_pass(frame, resized);
    for (int row = blockIdx.x; row < resized.height; row += args.height) {
        for (int first = 0; first < resized.width; first += columns) {
            const int last = min(first + columns, resized.width) - 1;
            Window windows[3];
            fetch_channels(frame, resized, row, first, last, shared.spans, windows);
            __syncthreads();

            const int column = first + threadIdx.x;
            if (column <= last) {
                const int a = blend(windows[0], place.warped), b = blend(windows[1], place.warped),
                          c = blend(windows[2], place.warped);
                const size_t offset = offset_of(frame, resized, row, column, args.width);
                const bool yuv = frame.plane_count > 1;
                const int* const mix = frame.yuv_to_bgr;
                store(blue[offset], (yuv ? mix_colour(mix, a, b, c) : a) * args.scale);
                store(green[offset], (yuv ? mix_colour(mix + 4, a, b, c) : b) * args.scale);
                store(red[offset], (yuv ? mix_colour(mix + 8, a, b, c) : c) * args.scale);
            }
            __syncthreads();
        }
    }
}

extern "C" __global__ void __launch_bounds__(PREPROCESS_THREADS) preprocess(PreprocessArgs args) {
    __shared__ PreprocessShared shared;
    fill_input<float>(args, shared);
}

extern "C" __global__ void __launch_bounds__(PREPROCESS_THREADS)
    preprocess_half(PreprocessArgs args) {
    __shared__ PreprocessShared shared;
    fill_input<unsigned short>(args, shared);
}
