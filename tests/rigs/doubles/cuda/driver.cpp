// A strict libcuda.so.1 for one pretended Orin, under the real pycuda and cuda-bindings.
//
// Work on a stream runs only when someone waits for it, so a missing wait gives stale data.
// A misuse is refused and recorded. A kernel's fault is sticky, as it is on a GPU.
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>

#include <chrono>
#include <cstring>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "machine.h"

using Work = std::vector<std::function<void()>>;

struct CUstream_st {
    Work pending;
    std::optional<Work> captured;
    bool spoiled = false;
};
struct CUgraph_st { Work work; };
struct CUgraphExec_st { Work work; };
struct CUmod_st { std::string image; };
struct CUfunc_st { const Kernel* kernel; CUmodule module; };
struct CUevent_st { CUstream stream; std::chrono::steady_clock::time_point time; };

namespace {

std::mutex mutex;
bool plugged_in, skips_graphs;
CUresult sticky;
std::string violations;
std::map<std::string, int> calls;
std::multimap<std::string, CUresult> next_failure;
std::set<const void*> handles;
std::vector<CUstream> streams;
thread_local int context_depth;
thread_local CUstream capturing;

CUresult refuse(const std::string& why, CUresult status = CUDA_ERROR_INVALID_VALUE) {
    violations += why + "\n";
    return status;
}

CUresult enter(const char* name, bool needs_context) {
    ++calls[name];
    if (!plugged_in) return CUDA_ERROR_NO_DEVICE;
    if (needs_context && !context_depth)
        return refuse(std::string(name) + " with no context", CUDA_ERROR_INVALID_CONTEXT);
    auto failure = next_failure.extract(name);
    return failure ? failure.mapped() : CUDA_SUCCESS;
}

// Allocating and waiting are forbidden to a thread that is capturing.
CUresult outside_capture() {
    if (capturing) capturing->spoiled = true;
    return capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : sticky;
}

template <typename Handle> CUresult create(Handle** target, Handle value) {
    handles.insert(*target = new Handle(std::move(value)));
    return CUDA_SUCCESS;
}

// The object stays allocated, so that its address never becomes a live handle again.
CUresult destroy(const void* handle) {
    return handles.erase(handle) ? CUDA_SUCCESS : refuse("destroying a dead handle");
}

bool allocated(uintptr_t address, size_t size) {
    auto found = regions.upper_bound(address);
    return found != regions.begin() && (--found, address + size <= found->first + found->second.size);
}

CUresult allocate(void** target, size_t size, bool pinned) {
    if (!size || posix_memalign(target, 256, size)) return refuse("an impossible allocation");
    memset(*target, 0xff, size);
    regions[uintptr_t(*target)] = {size, pinned};
    return CUDA_SUCCESS;
}

CUresult release(void* address, bool pinned) {
    auto found = regions.find(uintptr_t(address));
    if (found == regions.end() || found->second.pinned != pinned) return refuse("a wrong free");
    regions.erase(found);
    free(address);
    return CUDA_SUCCESS;
}

CUresult enqueue(CUstream stream, std::function<void()> step) {
    if (!handles.count(stream)) return refuse("work on the default stream, or a dead one");
    if (stream->spoiled) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    (stream->captured ? *stream->captured : stream->pending).push_back(std::move(step));
    return sticky;
}

CUresult drain(CUstream stream) {
    if (!handles.count(stream)) return refuse("waiting for the default stream, or a dead one");
    if (CUresult status = outside_capture()) return status;
    for (auto& step : std::exchange(stream->pending, {}))
        if (!sticky) step();
    return sticky;
}

}  // namespace

#define TRY(call) if (CUresult status = call) return status
#define ENTER(needs_context) std::lock_guard lock(mutex); TRY(enter(__func__, needs_context))
#define ANYWHERE ENTER(false)
#define IN_CONTEXT ENTER(true)
#define REQUIRE(condition) if (!(condition)) return refuse(std::string(__func__) + " needs " #condition)
#define OK CUDA_SUCCESS

extern "C" {

// Controls, for tests/rigs/doubles/driver.py.
void double_reset(int plugged) {
    std::lock_guard lock(mutex);
    plugged_in = plugged, skips_graphs = false, sticky = OK;
    violations.clear(), calls.clear(), next_failure.clear();
}
void double_fail_next(const char* name, CUresult status) { next_failure.emplace(name, status); }
void double_skip_graphs() { skips_graphs = true; }
void double_take_traffic(size_t* bytes) { std::lock_guard lock(mutex); take_traffic(bytes); }
void double_break() { sticky = CUDA_ERROR_ILLEGAL_ADDRESS; }
const char* double_take_violations() {
    static std::string taken;
    return (taken = std::exchange(violations, "")).c_str();
}
const char* double_take_calls() {
    static std::string taken;
    taken.clear();
    for (auto& [name, count] : std::exchange(calls, {})) taken += name + " " + std::to_string(count) + "\n";
    return taken.c_str();
}
int double_live_objects() { std::lock_guard lock(mutex); return regions.size() + handles.size(); }
int double_allocated(uintptr_t address, size_t size) { std::lock_guard lock(mutex); return allocated(address, size); }
int double_context_depth() { return context_depth; }
int double_capturing() { return capturing != nullptr; }

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult*) {
    void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *function = dlsym(self, (std::string(name) + "_v2").c_str());
    if (!*function) *function = dlsym(self, name);
    return OK;
}
CUresult cuGetErrorString(CUresult status, const char** text) {
    *text = status == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "an error in the driver double";
    return OK;
}

CUresult cuInit(unsigned) {
    ANYWHERE;
    // Given a GPU, NVRTC would go on to the real driver's private tables, for its code cache.
    Dl_info caller;
    const bool nvrtc = dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libnvrtc");
    return nvrtc ? CUDA_ERROR_NO_DEVICE : OK;
}
CUresult cuDriverGetVersion(int* version) { *version = CUDA_VERSION; return OK; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { ANYWHERE; REQUIRE(ordinal == 0); *device = 0; return OK; }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { ANYWHERE; snprintf(name, size, "Double"); return OK; }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { ANYWHERE; *bytes = size_t(8) << 30; return OK; }
CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) { ANYWHERE; *major = 8, *minor = 7; return OK; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    ANYWHERE;
    static const std::map<int, int> known = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8},
                                             {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 7},
                                             {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 8}};
    REQUIRE(known.count(attribute));
    *value = known.at(attribute);
    return OK;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { ANYWHERE; *context = CUcontext(&mutex); return OK; }
CUresult cuCtxPushCurrent(CUcontext) { std::lock_guard lock(mutex); ++context_depth; return OK; }
CUresult cuCtxPopCurrent(CUcontext*) { std::lock_guard lock(mutex); REQUIRE(context_depth); --context_depth; return OK; }
CUresult cuCtxDetach(CUcontext) { return refuse("detaching the primary context"); }

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
    IN_CONTEXT; TRY(outside_capture());
    return allocate(reinterpret_cast<void**>(address), size, false);
}
CUresult cuMemHostAlloc(void** address, size_t size, unsigned flags) {
    IN_CONTEXT; TRY(outside_capture()); REQUIRE(flags & CU_MEMHOSTALLOC_DEVICEMAP);
    return allocate(address, size, true);
}
CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned) {
    IN_CONTEXT; REQUIRE(allocated(uintptr_t(host), 1));
    *address = CUdeviceptr(host);
    return OK;
}
CUresult cuMemFree(CUdeviceptr address) { IN_CONTEXT; return release(reinterpret_cast<void*>(address), false); }
CUresult cuMemFreeHost(void* address) { IN_CONTEXT; return release(address, true); }
CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream stream) {
    IN_CONTEXT; REQUIRE(allocated(address, size));
    return enqueue(stream, [=] { memset(reinterpret_cast<void*>(address), value, size); });
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr address, const void* host, size_t size, CUstream stream) {
    IN_CONTEXT; REQUIRE(allocated(address, size));
    return enqueue(stream, [=] { memcpy(reinterpret_cast<void*>(address), host, size); });
}
CUresult cuMemcpyDtoHAsync(void* host, CUdeviceptr address, size_t size, CUstream stream) {
    IN_CONTEXT; REQUIRE(allocated(address, size));
    return enqueue(stream, [=] { memcpy(host, reinterpret_cast<void*>(address), size); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
    IN_CONTEXT; create(stream, {});
    streams.push_back(*stream);
    return OK;
}
CUresult cuStreamDestroy(CUstream stream) { IN_CONTEXT; REQUIRE(!stream->captured); return destroy(stream); }
CUresult cuStreamSynchronize(CUstream stream) { IN_CONTEXT; return drain(stream); }
CUresult cuCtxSynchronize() {
    IN_CONTEXT;
    for (CUstream stream : std::vector(streams))
        if (handles.count(stream)) TRY(drain(stream));
    return OK;
}
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
    IN_CONTEXT;
    // The function is Python's, and another thread may hold the GIL while it waits for the mutex.
    return enqueue(stream, [=] { mutex.unlock(); function(argument); mutex.lock(); });
}

CUresult cuEventCreate(CUevent* event, unsigned) { IN_CONTEXT; return create(event, {}); }
CUresult cuEventDestroy(CUevent event) { IN_CONTEXT; return destroy(event); }
CUresult cuEventRecord(CUevent event, CUstream stream) {
    IN_CONTEXT;
    event->stream = stream, event->time = {};
    return enqueue(stream, [=] { event->time = std::chrono::steady_clock::now(); });
}
CUresult cuEventSynchronize(CUevent event) { IN_CONTEXT; return drain(event->stream); }
CUresult cuEventQuery(CUevent event) { IN_CONTEXT; return event->time.time_since_epoch().count() ? OK : CUDA_ERROR_NOT_READY; }
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
    IN_CONTEXT; REQUIRE(start->time.time_since_epoch().count() && end->time.time_since_epoch().count());
    *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
    return OK;
}

// It takes the real cubin, and looks names up in it, but runs the same source's host build.
CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options, void** values) {
    IN_CONTEXT;
    for (unsigned at = 0; at < count; ++at)
        if (options[at] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES || options[at] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            values[at] = nullptr;
    const auto* header = static_cast<const Elf64_Ehdr*>(image);
    REQUIRE(!memcmp(image, ELFMAG, SELFMAG) && header->e_machine == EM_CUDA);
    return create(module, {std::string(static_cast<const char*>(image), header->e_shoff)});
}
CUresult cuModuleUnload(CUmodule module) { IN_CONTEXT; module->image = std::string(); return destroy(module); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    IN_CONTEXT;
    const Kernel* kernel = KERNELS;
    while (kernel->name && strcmp(kernel->name, name)) ++kernel;
    const bool in_cubin = module->image.find(std::string(".text.") + name + '\0') != std::string::npos;
    REQUIRE(kernel->name && (in_cubin || !strcmp(name, "planted_fault")));
    *function = new CUfunc_st{kernel, module};
    return OK;
}
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { IN_CONTEXT; return OK; }
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void**, void** extra) {
    IN_CONTEXT;
    REQUIRE(grid_x && grid_y && grid_y < 65536 && grid_z == 1 && !shared_bytes);
    REQUIRE(threads && threads <= 1024 && threads % 32 == 0 && block_y * block_z == 1);
    REQUIRE(*static_cast<size_t*>(extra[3]) == function->kernel->parameter_size);
    const std::string parameter(static_cast<char*>(extra[1]), function->kernel->parameter_size);
    return enqueue(stream, [=] {
        const std::string fault = handles.count(function->module)
                                      ? run_grid(*function->kernel, {grid_x, grid_y, 1}, threads, parameter.data())
                                      : "a kernel of an unloaded module";
        if (!fault.empty()) sticky = refuse(fault, CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    IN_CONTEXT; REQUIRE(handles.count(stream) && !capturing && mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    (capturing = stream)->captured.emplace();
    return OK;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    IN_CONTEXT; REQUIRE(stream == capturing);
    Work work = *std::exchange(stream->captured, std::nullopt);
    capturing = nullptr, *graph = nullptr;
    return std::exchange(stream->spoiled, false) ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : create(graph, {work});
}
CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    IN_CONTEXT; REQUIRE(handles.count(graph));
    return create(executable, {graph->work});
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    IN_CONTEXT; REQUIRE(handles.count(executable));
    if (skips_graphs) return OK;
    for (auto& step : executable->work) TRY(enqueue(stream, step));
    return OK;
}
CUresult cuGraphDestroy(CUgraph graph) { IN_CONTEXT; return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { IN_CONTEXT; return destroy(executable); }

// driver.py links the rest of what pycuda imports to this.
CUresult double_unsupported() { return refuse("a call that the double lacks", CUDA_ERROR_NOT_SUPPORTED); }

}  // extern "C"
