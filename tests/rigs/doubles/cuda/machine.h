// What the three parts of the driver double share.
#pragma once
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

struct Index {
    unsigned x, y, z;
};

struct Position {
    Index thread, block;
};
extern Position position;

struct Kernel {
    const char* name;
    size_t parameter_size;
    void (*run)(const void* parameter);
};
extern const Kernel KERNELS[];  // ends with a null name

// The last thread to write, and to read, a 4-byte word, and when.
struct Word {
    uint32_t writer, written_at, reader, read_at;
};

struct Region {
    size_t size;
    bool pinned;
    std::vector<Word> words;
    size_t word_size = 4;  // 2 for an array of FP16 values, which neighbouring threads write
    size_t words_per_sector() const { return 32 / word_size; }
};
extern std::map<uintptr_t, Region> regions;  // live allocations, by address

// Runs a whole grid. Gives the first fault found, or "".
std::string run_grid(const Kernel& kernel, Index grid, unsigned threads, const void* parameter);

// The 32-byte sectors that kernels have touched since the last call, in bytes:
// read and written in device memory, then read and written in pinned memory.
void take_traffic(size_t bytes[4]);

// For kernels. `site` is the line of the call, at which all threads must meet.
void block_barrier(int site);
const unsigned* warp_exchange(unsigned mask, unsigned value, int site);
void note_atomic(void* address);
