// What the host says about one frame. structs.py mirrors these layouts.
#pragma once

struct Plane {
    const unsigned char* pixels;  // aligned to 16 bytes, and readable up to the next multiple
    // Null unless the frame is warped: `sample_points` of images/warping.py for each output column,
    // and then for each output row.
    const int* points;
    int width, height;
    int pitch;   // bytes from row to row
    int step;    // bytes from pixel to pixel
    int paired;  // only the two rows that each output row needs are stored, in that order
    int widest_gap;  // between the `points` of two neighbouring columns, and at least 1
};

// The rectangle of the network's input that the frame fills.
struct FramePlacement {
    int left, top, width, height;
    int source_width, source_height;
    int warped;  // it fills the rectangle unevenly, through the model's warp
};

struct FrameInfo {
    Plane planes[3];
    FramePlacement place;
    int plane_count;  // 1 for BGR, else YUV; the last plane interleaves the remaining channels
    int turns;        // quarter turns clockwise, from the planes as they are stored to `place`
    int yuv_to_bgr[12];
};

// Copies out of host memory, which the GPU does not cache, in one read. A barrier must follow.
template <typename Struct>
__device__ __forceinline__ void copy_together(Struct& shared, const Struct& host) {
    if (threadIdx.x < sizeof(Struct) / sizeof(int))
        reinterpret_cast<int*>(&shared)[threadIdx.x] =
            reinterpret_cast<const int*>(&host)[threadIdx.x];
}
