// Runs a kernel's threads on the host, each on its own stack, and checks what they do.
//
// Threads take turns in an order that changes at every barrier. The kernels are compiled with
// -fsanitize=thread, but the hooks which that calls are ours: they apply CUDA's rules to every
// access, so a race is found whether or not this order made it matter.
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "machine.h"

Position position;
std::map<uintptr_t, Region> regions;
extern char __start_block_shared[] __attribute__((weak, visibility("hidden")));
extern char __stop_block_shared[] __attribute__((weak, visibility("hidden")));

namespace {

constexpr unsigned MOST_THREADS = 1024, WARP = 32;
constexpr size_t STACK_BYTES = 32768 + 192;  // uneven, to spread the stacks over the cache
constexpr uint32_t ATOMIC = 0xffffffff, SEVERAL = 0xfffffffe;

enum State { READY, AT_BARRIER, AT_WARP, DONE };

struct Thread {
    void* resume[5];
    bool started;
    State state;
    int site;
    unsigned offered;
} threads[MOST_THREADS];

alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
unsigned exchanged[MOST_THREADS];
void* scheduler[5];
const Kernel* running;
const void* running_parameter;
std::string fault;
std::minstd_rand order_source;

// The clock ticks at each block's start and at each barrier.
uint32_t now, launch_start, block_start, first_thread_of_block;
std::vector<Word> shared_words(__stop_block_shared - __start_block_shared);

[[gnu::noipa]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void wait_as(State state, int site) {
    Thread& thread = threads[position.thread.x];
    thread.state = state;
    thread.site = site;
    if (!__builtin_setjmp(thread.resume)) jump(scheduler);
}

void thread_main() {
    for (;;) {
        running->run(running_parameter);
        wait_as(DONE, 0);
    }
}

[[gnu::noipa]] void start(unsigned index) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[index], 0, STACK_BYTES};
    makecontext(&context, thread_main, 0);
    threads[index].started = true;
    setcontext(&context);
}

[[gnu::noipa]] void give_turn(unsigned index) {
    position.thread.x = index;
    if (__builtin_setjmp(scheduler)) return;
    if (threads[index].started) jump(threads[index].resume);
    start(index);
}

void fail(const char* what) {
    fault = std::string(what) + " in " + running->name + ", block " +
            std::to_string(position.block.x) + ", thread " + std::to_string(position.thread.x);
}

[[gnu::noipa]] void stop_thread(const char* what) {
    fail(what);
    jump(scheduler);
}

bool together(const Thread* first, unsigned count) {
    return std::all_of(first, first + count, [&](const Thread& thread) {
        return thread.state == first->state && thread.site == first->site;
    });
}

void run_warp(unsigned first) {
    for (;;) {
        const unsigned order = order_source() % WARP;
        for (unsigned lane = 0; lane < WARP && fault.empty(); ++lane) give_turn(first + (lane ^ order));
        if (!fault.empty()) return;
        if (!together(threads + first, WARP)) return fail("divergent barrier or warp operation");
        if (threads[first].state != AT_WARP) return;
        for (unsigned at = first; at < first + WARP; ++at) exchanged[at] = threads[at].offered;
    }
}

void run_block(unsigned count) {
    block_start = now + 1;
    std::vector<unsigned> warps(count / WARP);
    std::iota(warps.begin(), warps.end(), 0);
    do {
        ++now;
        std::shuffle(warps.begin(), warps.end(), order_source);
        for (unsigned warp : warps)
            if (fault.empty()) run_warp(warp * WARP);
        if (fault.empty() && !together(threads, count)) fail("divergent barrier");
    } while (fault.empty() && threads[0].state != DONE);
}

// Whether an earlier access is sure to be over before this one. Warp operations order nothing.
bool ordered(uint32_t who, uint32_t when, uint32_t me, uint32_t horizon) {
    return when < horizon || who == me || (when >= block_start && when < now);
}

enum Access { READ, WRITE, ATOMIC_WRITE };

void check(const void* pointer, size_t size, Access access, size_t alignment) {
    const uintptr_t address = uintptr_t(pointer);
    if (address - uintptr_t(stacks) < sizeof stacks || address - uintptr_t(&position) < sizeof position)
        return;
    if (address % alignment) stop_thread("misaligned access");

    size_t offset = address - uintptr_t(__start_block_shared);
    const bool shared = offset < shared_words.size();
    Word* words = shared_words.data();
    size_t word_size = 4;
    if (!shared) {
        auto found = regions.upper_bound(address);
        if (found == regions.begin()) stop_thread("access outside any allocation");
        Region& region = (--found)->second;
        offset = address - found->first;
        if (offset + size > region.size) stop_thread("access outside any allocation");
        if (region.words.empty()) {
            if (size == 2 && access == WRITE) region.word_size = 2;
            region.words.resize(region.size / region.word_size + 1);
        }
        word_size = region.word_size;
        words = region.words.data();
    }

    const uint32_t me = access == ATOMIC_WRITE ? ATOMIC : first_thread_of_block + position.thread.x;
    const uint32_t horizon = shared ? block_start : launch_start;
    const Word* last = words + (offset + size - 1) / word_size;
    for (Word* word = words + offset / word_size; word <= last; ++word) {
        if (shared && access != WRITE && word->written_at < block_start)
            stop_thread("read of unwritten shared memory");
        if (!ordered(word->writer, word->written_at, me, horizon)) stop_thread("race with a write");
        const bool reads_over = ordered(word->reader, word->read_at, me, horizon);
        if (access != READ) {
            if (!reads_over) stop_thread("race with a read");
            word->writer = me;
            word->written_at = now;
        } else if (reads_over) {
            word->reader = me;
            word->read_at = now;
        } else {
            word->reader = SEVERAL;
        }
    }
}

}  // namespace

std::string run_grid(const Kernel& kernel, Index grid, unsigned count, const void* parameter) {
    running = &kernel;
    running_parameter = parameter;
    fault.clear();
    launch_start = now + 1;
    std::vector<unsigned> blocks(grid.x * grid.y);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), order_source);
    for (unsigned block : blocks) {
        position.block = {block % grid.x, block / grid.x, 0};
        first_thread_of_block = block * count;
        run_block(count);
        if (fault.empty()) continue;
        for (Thread& thread : threads) thread.started = false;
        break;
    }
    return fault;
}

void take_traffic(size_t bytes[4]) {
    static uint32_t taken_at;
    for (auto& [_, region] : regions)
        for (size_t first = 0; first < region.words.size(); first += region.words_per_sector()) {
            bool read = false, written = false;
            for (size_t at = first; at < std::min(first + region.words_per_sector(), region.words.size()); ++at) {
                read |= region.words[at].read_at > taken_at;
                written |= region.words[at].written_at > taken_at;
            }
            bytes[2 * region.pinned] += 32 * read;
            bytes[2 * region.pinned + 1] += 32 * written;
        }
    taken_at = now;
}

void block_barrier(int site) { wait_as(AT_BARRIER, site); }

const unsigned* warp_exchange(unsigned mask, unsigned value, int site) {
    if (mask != 0xffffffff) stop_thread("warp operation on part of a warp");
    threads[position.thread.x].offered = value;
    wait_as(AT_WARP, site);
    return exchanged + position.thread.x / WARP * WARP;
}

void note_atomic(void* address) {
    if (!shared_words.empty()) check(address, 4, ATOMIC_WRITE, 4);
}

#define HOOKS(size)                                                                 \
    void __tsan_read##size(void* address) { check(address, size, READ, size); }     \
    void __tsan_write##size(void* address) { check(address, size, WRITE, size); }

// Hidden, so that they are neither taken for the real sanitizer's nor replaced by them.
#pragma GCC visibility push(hidden)
extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* address, size_t size) { check(address, size, READ, 1); }
void __tsan_write_range(void* address, size_t size) { check(address, size, WRITE, 1); }
void __tsan_init() {}
}
#pragma GCC visibility pop
