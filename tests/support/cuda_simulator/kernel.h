// What CUDA C has built in, so that g++ compiles a kernel's source unchanged.
// It includes nothing, which keeps each compilation short.

struct Index {
    unsigned x, y, z;
};

// The driver sets these before it runs a thread.
struct Runtime {
    Index thread, block;
    void (*barrier)();
};

#ifndef SIMULATED_DRIVER
extern "C" {
__attribute__((visibility("protected"))) Runtime runtime;
extern char __start_shared_memory[] __attribute__((weak, visibility("hidden")));
extern char __stop_shared_memory[] __attribute__((weak, visibility("hidden")));

void shared_memory_bounds(char** start, char** stop) {
    *start = __start_shared_memory;
    *stop = __stop_shared_memory;
}
}

struct alignas(8) int2 { int x, y; };
struct alignas(16) int4 { int x, y, z, w; };

static inline int min(int a, int b) { return a < b ? a : b; }
static inline int max(int a, int b) { return a > b ? a : b; }

static inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> (shift < 32 ? shift : 32);
}

static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned indices) {
    unsigned long long both = (unsigned long long)high << 32 | low;
    auto byte = [&](int at) { return unsigned(both >> 8 * (indices >> 4 * at & 7) & 255) << 8 * at; };
    return byte(0) | byte(1) | byte(2) | byte(3);
}

#define make_int2(...) int2{__VA_ARGS__}
#define make_int4(...) int4{__VA_ARGS__}
#define __device__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx runtime.thread
#define blockIdx runtime.block
#define __global__
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section("shared_memory")))
#define __syncthreads() runtime.barrier()
#define atomicAdd(address, value) __atomic_fetch_add(address, value, __ATOMIC_RELAXED)
#define __ldg(address) (*(address))
#define __int_as_float(bits) __builtin_bit_cast(float, int(bits))
#define __float_as_int(value) __builtin_bit_cast(int, float(value))
#define rintf __builtin_rintf
#define rint __builtin_rint
#define floorf __builtin_floorf
#define expf __builtin_expf
#define exp2f __builtin_exp2f
#define log2f __builtin_log2f
#define sqrtf __builtin_sqrtf
#define tanhf __builtin_tanhf
#define fmaf __builtin_fmaf
#define floor __builtin_floor
#endif
