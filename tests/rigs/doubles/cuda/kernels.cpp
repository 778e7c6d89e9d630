// The product's kernel source, compiled for the host. Only this file is instrumented.
#include "host_cuda.h"

#include "all.cu"

// Faults of each kind that the double claims to find, so that a test can show that it does.
struct FaultArgs {
    unsigned* words;
    int fault;
};

static void planted_fault(FaultArgs args) {
    __shared__ unsigned cells[64];
    const unsigned own = threadIdx.x;
    if (args.fault != 1) cells[own] = own;
    if (args.fault == 3 && own >= 32) return;
    if (args.fault != 2) __syncthreads();
    unsigned value = cells[own ^ 1];
    if (!(args.fault == 4 && own == 5)) value += __ballot_sync(ALL_LANES, true);
    args.words[(args.fault == 5 ? 0 : blockIdx.x * 64) + own] = value;
    if (args.fault == 7) cells[own] = value;
}

template <typename Args, void (*KERNEL)(Args)>
__attribute__((no_sanitize("thread"))) void run(const void* parameter) {
    Args args;
    __builtin_memcpy(&args, parameter, sizeof args);
    KERNEL(args);
}

#define ENTRY(name, Args) {#name, sizeof(Args), run<Args, name>}
const Kernel KERNELS[] = {ENTRY(preprocess, PreprocessArgs),
                          ENTRY(preprocess_half, PreprocessArgs), ENTRY(decode, DetectArgs),
                          ENTRY(suppress, DetectArgs), ENTRY(planted_fault, FaultArgs), {}};
