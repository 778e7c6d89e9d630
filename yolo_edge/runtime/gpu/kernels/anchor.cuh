// Reading one anchor's channels from a head. The CPU twin of `edge` is model/codings.py.
#pragma once

// In the order of CODINGS in model/codings.py, and of _ACTIVATIONS in stages.py.
enum BoxCoding : int { ANCHORED, OFFSETS, DISTANCES, PIXELS };
enum Activation : int { SIGMOID, SOFTMAX, NO_ACTIVATION };

// The cells of one anchor shape of one head. Anchors are numbered through all grids in order.
struct HeadGrid {
    const void* logits;  // (channels, cells) of the first frame
    size_t frame_stride;
    int is_half;
    int first_anchor, cells, columns;
    int squared_sizes;
    float anchor_width, anchor_height;
    float stride_x, stride_y;
    float centre_gain;
};

#ifdef __CUDACC__
__device__ __forceinline__ float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
#endif

__device__ __forceinline__ float sigmoid(float logit) { return 1 / (1 + expf(-logit)); }

// A softmax gives expf(value - peak) / total.
struct Softmax {
    float peak, total;
    float weighted;  // like `total`, with each term times its index
};

struct Anchor {
    const HeadGrid* grid;
    const void* logits;
    size_t offset;
    int cell, cells;
    bool is_half;

    __device__ __forceinline__ Anchor(const HeadGrid* grids, int frame, int number) : grid(grids) {
        while (number >= grid->first_anchor + grid->cells) ++grid;
        logits = grid->logits;
        cell = number - grid->first_anchor;
        cells = grid->cells;
        is_half = grid->is_half;
        offset = frame * grid->frame_stride + cell;
    }

    // Reads several channels, with no branch between the loads, so that their waits overlap.
    // Infinities read as NaN, which spreads to every result that they touch and passes no test.
    template <int COUNT>
    __device__ __forceinline__ void read(const int (&channels)[COUNT],
                                         float (&values)[COUNT]) const {
        if (is_half) {
            const unsigned short* first = static_cast<const unsigned short*>(logits) + offset;
#pragma unroll
            for (int at = 0; at < COUNT; ++at)
                values[at] = half_to_float(first[size_t(channels[at]) * cells]);
        } else {
            const float* first = static_cast<const float*>(logits) + offset;
#pragma unroll
            for (int at = 0; at < COUNT; ++at) values[at] = first[size_t(channels[at]) * cells];
        }
#pragma unroll
        for (int at = 0; at < COUNT; ++at)
            if (!isfinite(values[at])) values[at] = __uint_as_float(0x7fc00000);
    }

    __device__ __forceinline__ float logit(int channel) const {
        float value[1];
        read({channel}, value);
        return value[0];
    }

    __device__ __forceinline__ Softmax softmax(int first, int count) const {
        Softmax sums = {logit(first), 0, 0};
#pragma unroll 4
        for (int at = 1; at < count; ++at) sums.peak = fmaxf(sums.peak, logit(first + at));
        for (int at = 0; at < count; ++at) {
            const float power = expf(logit(first + at) - sums.peak);
            sums.total += power;
            sums.weighted += power * at;
        }
        return sums;
    }

    // The box's left, top, right or bottom, for a `side` of 0 to 3, in input pixels.
    __device__ __forceinline__ float edge(BoxCoding coding, int bins, int side) const {
        const int axis = side % 2;
        const float sign = side < 2 ? -1 : 1;
        const float position = axis ? cell / grid->columns : cell % grid->columns;
        const float stride = axis ? grid->stride_y : grid->stride_x;
        switch (coding) {
            case ANCHORED:
            case OFFSETS: {
                float values[2];
                read({axis, 2 + axis}, values);
                const float place = values[0], size = values[1];
                const float gain = grid->centre_gain, root = 2 * sigmoid(size);
                const float centre = coding == ANCHORED
                                         ? position + gain * sigmoid(place) - (gain - 1) / 2
                                         : position + place;
                const float growth = grid->squared_sizes ? root * root : expf(size);
                const float half = growth * (axis ? grid->anchor_height : grid->anchor_width) / 2;
                return centre * stride + sign * half;
            }
            case DISTANCES: {
                if (bins == 1) return (position + 0.5f + sign * logit(side)) * stride;
                const Softmax sums = softmax(side * bins, bins);
                return (position + 0.5f + sign * (sums.weighted / sums.total)) * stride;
            }
            case PIXELS: {
                float values[2];
                read({axis, 2 + axis}, values);
                return values[0] + sign * (values[1] / 2);
            }
        }
        return __uint_as_float(0x7fc00000);  // NaN, so a coding with no case here finds nothing
    }
};
