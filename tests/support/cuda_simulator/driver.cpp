// A simulated libcuda.so.1 with two GPUs, for tests only. It uses all the freedom that a real
// driver has: work runs as late as possible, streams are never ordered unless asked, handles are
// reused, fresh memory is poisoned, and the host crashes if it touches device memory.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "threads.h"

enum Status {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_DEVICE = 101,
    INVALID_IMAGE = 200, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500,
    NOT_READY = 600, ILLEGAL_ADDRESS = 700, LAUNCH_FAILED = 719, NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900, CAPTURE_IMPLICIT = 906,
};

struct Work;
using Pending = std::shared_ptr<Work>;
struct Work {
    std::vector<Pending> after;
    std::function<Status()> run;
    bool gate = false, done = false;
};
struct Context { int gpu; Status error; std::vector<Pending> queued; };
struct Stream { Context* context; uint64_t id; bool alive; Pending last; };
struct Event { Context* context; Pending last; };
struct Memory { size_t size; int gpu; bool pinned; };
struct Side { size_t x, y; int type; char *host, *device; void* array; size_t pitch; };
struct Copy2D { Side from, to; size_t width, height; };

namespace {
constexpr size_t PAGE = 4096;
std::mutex mutex;
std::condition_variable gate_moved;
std::map<std::string, int64_t> numbers = {  // counters, and the settings that tests change
    {"version", 13050}, {"architecture", 90}, {"capacity", 8LL << 30}, {"pinned_capacity", 1 << 30},
    {"total", 80LL << 30}, {"gate_open", 1}};
Context contexts[2] = {{0}, {1}};
Stream legacy[2], streams[4096];
std::map<char*, Memory> memories;
pid_t started_in;
thread_local std::vector<Context*> current;
thread_local Stream per_thread[2];
thread_local std::unique_lock<std::mutex>* held;
constexpr int RELAXED = 2;
thread_local int capture_mode;

// "capturing" is the stream that a graph is being captured on. A forbidden call ruins the capture.
Status forbidden_in_capture() {
    numbers["ruined_captures"]++;
    return CAPTURE_UNSUPPORTED;
}

Stream* stream_of(Stream* handle) {
    Context* context = current.back();
    if (uintptr_t(handle) > 2) {
        bool known = handle >= streams && handle < std::end(streams);
        return known && handle->alive ? handle : nullptr;
    }
    Stream* stream = &(uintptr_t(handle) == 2 ? per_thread : legacy)[context->gpu];
    if (!stream->alive) *stream = {context, uint64_t(++numbers["streams"]), true};
    return stream;
}

// The allocation that holds the whole range.
std::pair<char* const, Memory>* holder(const void* address, size_t size) {
    auto next = memories.upper_bound((char*)address);
    if (next == memories.begin()) return nullptr;
    auto& found = *--next;
    return (char*)address + size <= found.first + found.second.size ? &found : nullptr;
}

void protect(const void* address, size_t size, int protection) {
    size_t before = uintptr_t(address) % PAGE;
    mprotect((char*)address - before, before + size, protection);
}

void protect_gpu(int gpu, int protection) {
    for (auto& [address, memory] : memories)
        if (memory.gpu == gpu && !memory.pinned) protect(address, memory.size, protection);
}

Status touch(void* address, size_t size, const std::function<void()>& action) {
    auto* found = holder(address, size);
    if (!found || found->second.pinned) return ILLEGAL_ADDRESS;
    protect(address, size, PROT_READ | PROT_WRITE);
    action();
    protect(address, size, PROT_NONE);
    return SUCCESS;
}

Pending enqueue(Stream* stream, std::function<Status()> run, Pending other = nullptr) {
    if (numbers["skip_work"]) return stream->last = nullptr;
    stream->last = std::make_shared<Work>(Work{{stream->last, other}, std::move(run)});
    auto& queued = stream->context->queued;
    if (queued.size() % 64 == 63) std::erase_if(queued, [](Pending& work) { return work->done; });
    queued.push_back(stream->last);
    return stream->last;
}

// Runs this work and what it waits for, and nothing else.
Status complete(Context* context, Pending goal) {
    for (std::vector<Pending> path{goal}; !path.empty();) {
        Pending work = path.back();
        if (!work || work->done) {
            path.pop_back();
        } else if (auto next = std::find_if(work->after.rbegin(), work->after.rend(),
                                            [](Pending& one) { return one && !one->done; });
                   next != work->after.rend()) {
            path.push_back(*next);
        } else if (work->gate && !numbers["gate_open"]) {
            numbers["at_gate"]++;
            auto opened = [] { return numbers["gate_open"] != 0; };
            if (!gate_moved.wait_for(*held, std::chrono::seconds(10), opened))
                numbers["gate_open"] = 1;
            numbers["at_gate"]--;
        } else {
            if (work->run && !context->error) context->error = work->run();
            *work = {.done = true};
        }
    }
    return context->error;
}

Status status_of(const Pending& work) {
    auto finished = [](const Pending& one) { return !one || one->done; };
    bool only_waits = work && !work->run && !work->gate;
    if (only_waits && std::all_of(work->after.begin(), work->after.end(), finished)) return SUCCESS;
    return finished(work) ? SUCCESS : NOT_READY;
}

Pending everything(Context* context) { return std::make_shared<Work>(Work{context->queued}); }

// The allocation ends at an unmapped page, and its addresses are never used again.
Status allocate(void** address, size_t size, size_t alignment, bool pinned) {
    std::string kind = pinned ? "pinned_" : "";
    if (!size) return INVALID_VALUE;
    if (numbers[kind + "bytes"] + int64_t(size) > numbers[kind + "capacity"]) return OUT_OF_MEMORY;
    size_t padded = (size + alignment - 1) / alignment * alignment;
    size_t span = (padded + PAGE - 1) / PAGE * PAGE + PAGE;
    char* pages = (char*)mmap(0, span + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return OUT_OF_MEMORY;
    char* start = pages + span - padded;
    protect(start, size, PROT_READ | PROT_WRITE);
    if (!numbers["skip_work"]) memset(start, 0xCD, size);
    if (!pinned) protect(start, size, PROT_NONE);
    memories[start] = {size, current.back()->gpu, pinned};
    numbers[kind + "bytes"] += size;
    numbers["allocations"]++;
    *address = start;
    return SUCCESS;
}

// Freeing may wait for the GPU, and so counts as a sync; but nothing may rely on that.
Status release(char* address, bool pinned) {
    auto found = memories.find(address);
    if (found == memories.end() || found->second.pinned != pinned) return INVALID_VALUE;
    size_t size = found->second.size, before = uintptr_t(address) % PAGE;
    mmap(address - before, before + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    numbers[pinned ? "pinned_bytes" : "bytes"] -= size;
    numbers["syncs"]++;
    memories.erase(found);
    return SUCCESS;
}
}  // namespace

#define LOCKED std::unique_lock lock(mutex); held = &lock; numbers["calls"]++
#define STARTED LOCKED; if (started_in != getpid()) return NOT_INITIALIZED
#define IN_CONTEXT STARTED; if (current.empty()) return INVALID_CONTEXT; \
    Context* context = current.back(); if (context->error) return context->error
#define ON_STREAM IN_CONTEXT; Stream* stream = stream_of(handle); if (!stream) return INVALID_HANDLE
#define ON_OWN_STREAM ON_STREAM; if (stream->context != context) return INVALID_HANDLE
#define NEVER_IN_CAPTURE if (numbers["capturing"]) return forbidden_in_capture()
// A capture in the global mode forbids these calls on every thread that is not in the relaxed mode.
#define UNSAFE_IN_CAPTURE if (numbers["global_capture"] && capture_mode != RELAXED) NEVER_IN_CAPTURE

extern "C" {
Status cuInit(unsigned flags) {
    LOCKED;
    if (!started_in) started_in = getpid();
    return started_in != getpid() ? NOT_INITIALIZED : flags ? INVALID_VALUE : SUCCESS;
}
Status cuDriverGetVersion(int* version) { LOCKED; *version = numbers["version"]; return SUCCESS; }
Status cuDeviceGetCount(int* count) { STARTED; *count = 2; return SUCCESS; }
Status cuDeviceGet(int* gpu, int ordinal) {
    STARTED;
    *gpu = ordinal;
    return unsigned(ordinal) < 2 ? SUCCESS : INVALID_DEVICE;
}
Status cuDeviceGetName(char* name, int size, int gpu) {
    STARTED;
    memset(name, '?', size);
    snprintf(name, size, "Simulated GPU %d", gpu);
    return SUCCESS;
}
Status cuDeviceTotalMem(size_t* size, int) { STARTED; *size = numbers["total"]; return SUCCESS; }
Status cuDeviceGetAttribute(int* value, int attribute, int) {
    STARTED;
    if (attribute == 17) return *value = numbers["watchdog"], SUCCESS;
    *value = attribute == 75 ? numbers["architecture"] / 10 : numbers["architecture"] % 10;
    return attribute == 75 || attribute == 76 ? SUCCESS : NOT_SUPPORTED;
}

// Contexts

Status cuDevicePrimaryCtxRetain(Context** context, int gpu) {
    STARTED;
    *context = &contexts[gpu];
    return SUCCESS;
}
Status cuCtxPushCurrent(Context* context) {
    STARTED;
    if (context != &contexts[0] && context != &contexts[1]) return INVALID_CONTEXT;
    current.push_back(context);
    return SUCCESS;
}
Status cuCtxPopCurrent(Context** context) {
    STARTED;
    if (current.empty()) return INVALID_CONTEXT;
    *context = current.back();
    current.pop_back();
    return SUCCESS;
}
Status cuCtxGetCurrent(Context** context) {
    STARTED;
    *context = current.empty() ? nullptr : current.back();
    return SUCCESS;
}
Status cuCtxSynchronize() {
    IN_CONTEXT;
    NEVER_IN_CAPTURE;
    numbers["syncs"]++;
    return complete(context, everything(context));
}
Status cuCtxRecordEvent(Context* context, Event* event) {
    STARTED;
    if (numbers["version"] < 12050) return NOT_SUPPORTED;
    NEVER_IN_CAPTURE;
    if (event->context != context) return INVALID_HANDLE;
    event->last = everything(context);
    return SUCCESS;
}

// Streams and events

Status cuStreamCreate(Stream** handle, unsigned) {
    IN_CONTEXT;
    *handle = std::find_if(streams, std::end(streams), [](Stream& one) { return !one.alive; });
    if (*handle == std::end(streams)) return OUT_OF_MEMORY;
    **handle = {context, uint64_t(++numbers["streams"]), true};
    return SUCCESS;
}
Status cuStreamDestroy(Stream* handle) { ON_STREAM; stream->alive = false; return SUCCESS; }
Status cuStreamGetId(Stream* handle, uint64_t* id) {
    ON_STREAM;
    if (numbers["capturing"] == int64_t(stream)) return forbidden_in_capture();
    *id = stream->id;
    return SUCCESS;
}
Status cuStreamGetCtx(Stream* handle, Context** owner) {
    ON_STREAM;
    *owner = stream->context;
    return SUCCESS;
}
Status cuStreamIsCapturing(Stream* handle, int* capturing) {
    ON_STREAM;
    *capturing = numbers["capturing"] == int64_t(stream);
    bool waits_for_capture = uintptr_t(handle) < 2 && numbers["capturing"] && numbers["blocking_capture"];
    return waits_for_capture ? CAPTURE_IMPLICIT : SUCCESS;
}
Status cuThreadExchangeStreamCaptureMode(int* mode) {
    STARTED;
    std::swap(*mode, capture_mode);
    return SUCCESS;
}
Status cuStreamSynchronize(Stream* handle) {
    ON_STREAM;
    numbers["syncs"]++;
    return complete(stream->context, stream->last);
}
Status cuStreamQuery(Stream* handle) { ON_STREAM; return status_of(stream->last); }
Status cuStreamWaitEvent(Stream* handle, Event* event, unsigned flags) {
    ON_STREAM;
    if (flags) return INVALID_VALUE;
    numbers["waits"]++;
    enqueue(stream, nullptr, event->last);
    return SUCCESS;
}
Status cuEventCreate(Event** event, unsigned) {
    IN_CONTEXT;
    numbers["events"]++;
    *event = new Event{context};
    return SUCCESS;
}
Status cuEventRecord(Event* event, Stream* handle) {
    ON_STREAM;
    if (event->context != stream->context) return INVALID_HANDLE;
    event->last = stream->last;
    return SUCCESS;
}
Status cuEventQuery(Event* event) { IN_CONTEXT; UNSAFE_IN_CAPTURE; return status_of(event->last); }
Status cuEventSynchronize(Event* event) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    numbers["syncs"]++;
    return complete(event->context, event->last);
}

// Memory

Status cuMemAlloc(void** address, size_t size) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    return allocate(address, size, 256, false);
}
Status cuMemHostAlloc(void** address, size_t size, unsigned) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    return allocate(address, size, PAGE, true);
}
Status cuMemFree(char* address) { IN_CONTEXT; UNSAFE_IN_CAPTURE; return release(address, false); }
Status cuMemFreeHost(char* address) { IN_CONTEXT; UNSAFE_IN_CAPTURE; return release(address, true); }
Status cuPointerGetAttribute(void* value, int attribute, void* address) {
    STARTED;
    auto* found = holder(address, 1);
    if (!found) return INVALID_VALUE;
    if (attribute == 2) *(int*)value = found->second.pinned ? 1 : 2;
    else if (attribute == 7) *(char**)value = found->first;
    else if (attribute == 9) *(int*)value = found->second.gpu;
    else return INVALID_VALUE;
    return SUCCESS;
}
// Only from pinned memory to the GPU.
Status cuMemcpy2DAsync(const Copy2D* given, Stream* handle) {
    ON_OWN_STREAM;
    auto [from, to, width, height] = *given;
    if (from.type != 1 || to.type != 2 || from.x || from.y || to.x || to.y) return INVALID_VALUE;
    if (!height || from.pitch < width || to.pitch < width || from.pitch >> 31) return INVALID_VALUE;
    size_t read = (height - 1) * from.pitch + width, written = (height - 1) * to.pitch + width;
    if (!holder(from.host, read) || !holder(to.device, written)) return INVALID_VALUE;
    numbers["uploads"]++;
    numbers["uploaded_bytes"] += width * height;
    enqueue(stream, [=] {
        return touch(to.device, written, [&] {
            for (size_t row = 0; row < height; row++)
                memcpy(to.device + row * to.pitch, from.host + row * from.pitch, width);
        });
    });
    return SUCCESS;
}
Status cuMemcpyHtoDAsync(void* target, const char* source, size_t size, Stream* handle) {
    ON_OWN_STREAM;
    if (!holder(target, size)) return INVALID_VALUE;
    numbers["uploads"]++;
    numbers["uploaded_bytes"] += size;
    std::shared_ptr<std::string> staged;
    if (!holder(source, size)) {  // pageable memory is read at once, and pinned memory late
        numbers["pageable_uploads"]++;
        staged = std::make_shared<std::string>(source, size);
    }
    enqueue(stream, [=] {
        if (!staged && !holder(source, size)) return ILLEGAL_ADDRESS;
        return touch(target, size, [&] { memcpy(target, staged ? staged->data() : source, size); });
    });
    return SUCCESS;
}
// Even to pageable memory, the copy is only promised once the stream has been waited for.
Status cuMemcpyDtoHAsync(void* target, void* source, size_t size, Stream* handle) {
    ON_OWN_STREAM;
    if (!holder(source, size)) return INVALID_VALUE;
    numbers["downloads"]++;
    enqueue(stream, [=] { return touch(source, size, [&] { memcpy(target, source, size); }); });
    return SUCCESS;
}

Status cuMemcpyDtoDAsync(void* target, void* source, size_t size, Stream* handle) {
    ON_OWN_STREAM;
    if (!holder(target, size) || !holder(source, size)) return INVALID_VALUE;
    enqueue(stream, [=] {
        std::string bytes(size, 0);
        Status read = touch(source, size, [&] { memcpy(bytes.data(), source, size); });
        return read ? read : touch(target, size, [&] { memcpy(target, bytes.data(), size); });
    });
    return SUCCESS;
}

// Kernels. An image is the path of the shared object that g++ made.

Status cuModuleLoadData(Kernel** module, const char* image) {
    IN_CONTEXT;
    void* library = dlopen(image, RTLD_NOW | RTLD_LOCAL);
    if (!library) return INVALID_IMAGE;
    Kernel* kernel = *module = new Kernel{context->gpu};
    kernel->entry = (decltype(kernel->entry))dlsym(library, "stage");
    auto* inlined_bytes = (unsigned*)dlsym(library, "inlined_bytes");
    kernel->inlined_bytes = inlined_bytes ? *inlined_bytes : 0;
    kernel->runtime = (Runtime*)dlsym(library, "runtime");
    auto bounds = (void (*)(char**, char**))dlsym(library, "shared_memory_bounds");
    bounds(&kernel->shared, &kernel->shared_end);
    numbers["modules"]++;
    return SUCCESS;
}
Status cuModuleGetFunction(Kernel** function, Kernel* module, const char* name) {
    IN_CONTEXT;
    *function = module;
    return module->entry && !strcmp(name, "stage") ? SUCCESS : NOT_FOUND;
}
Status cuLaunchKernel(Kernel* kernel, unsigned across, unsigned down, unsigned deep, unsigned width,
                      unsigned height, unsigned depth, unsigned shared_bytes, Stream* handle,
                      void*** arguments, void** extra) {
    ON_OWN_STREAM;
    if (kernel->gpu != context->gpu) return INVALID_HANDLE;
    if (across - 1 >= 0x7FFFFFFF || down - 1 >= 65535 || deep - 1 >= 65535) return INVALID_VALUE;
    if (width * height - 1 >= MAX_THREADS || depth != 1) return INVALID_VALUE;
    if (shared_bytes || extra || !arguments) return INVALID_VALUE;
    numbers["launches"]++;
    Launch launch{kernel, {across, down, deep}, {width, height, 1},
                  {*arguments[0], *arguments[1], *arguments[2]}};
    if (kernel->inlined_bytes) launch.inlined.assign((char*)arguments[3], kernel->inlined_bytes);
    enqueue(stream, [=] {
        numbers["kernels_run"]++;
        protect_gpu(kernel->gpu, PROT_READ | PROT_WRITE);
        bool converged = run_grid(launch);
        protect_gpu(kernel->gpu, PROT_NONE);
        return converged ? SUCCESS : LAUNCH_FAILED;
    });
    return SUCCESS;
}

// NVRTC asks for the driver's compilation cache through this.
Status cuGetExportTable(void** table, const void*) { *table = nullptr; return NOT_SUPPORTED; }

Status cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t, int* found) {
    static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    // From these versions on, the same names have other signatures.
    bool changed = (!strcmp(name, "cuCtxSynchronize") && version >= 13000) ||
                   (!strcmp(name, "cuStreamGetCtx") && version >= 12050);
    if (!strcmp(name, "cuGetProcAddress")) name = "cuGetProcAddress_v2";
    *function = changed ? nullptr : dlsym(self, name);
    if (found) *found = *function ? 0 : 1;
    return SUCCESS;
}

// What tests do beyond the driver's interface

int64_t simulator_get(const char* name) { std::lock_guard lock(mutex); return numbers[name]; }
void simulator_set(const char* name, int64_t value) {
    std::lock_guard lock(mutex);
    numbers[name] = value;
    gate_moved.notify_all();
}
// Device memory with no padding between its end and the unmapped page.
Status simulator_allocate(void** address, size_t size) {
    IN_CONTEXT;
    return allocate(address, size, 1, false);
}
// Overwrites memory at once, as the next owner of a freed array might.
Status simulator_scribble(void* address, size_t size) {
    STARTED;
    return touch(address, size, [&] { memset(address, 0xEE, size); });
}
// Queues work that keeps whoever waits for it waiting while "gate_open" is 0.
Status simulator_gate(Stream* handle) {
    ON_STREAM;
    enqueue(stream, nullptr)->gate = true;
    return SUCCESS;
}
}
