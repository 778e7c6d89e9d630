// The one module that the runtime loads. It includes no toolkit header, so NVRTC alone builds it.
// Build with --fmad=false: a score must come out the same wherever it is computed.
#include "preprocess.cuh"
#include "decode.cuh"
#include "suppress.cuh"
