// Runs a grid, one thread at a time. A block with shared memory runs as fibers.
#include <ucontext.h>

#include <cstring>
#include <string>

#define SIMULATED_DRIVER
#include "kernel.h"

struct Kernel {
    int gpu;
    void (*entry)(void*, void*, void*, const void*);
    unsigned inlined_bytes;  // of its fourth argument, if it has one
    Runtime* runtime;
    char *shared, *shared_end;
};

struct Launch {
    Kernel* kernel;
    Index grid, block;
    void* arguments[3];
    std::string inlined;

    void run() const { kernel->entry(arguments[0], arguments[1], arguments[2], inlined.data()); }
};

constexpr unsigned MAX_THREADS = 256;  // the kernels' __launch_bounds__

namespace fibers {
struct Fiber {
    void* registers[5];
    bool started, finished;
    alignas(16) char stack[64 << 10];
};

Fiber all[MAX_THREADS], *current;
void* scheduler[5];
const Launch* launch;

// swapcontext would make a system call at every barrier.
__attribute__((noipa)) void jump(void** registers) { __builtin_longjmp(registers, 1); }

__attribute__((noipa)) void yield() {
    if (!__builtin_setjmp(current->registers)) jump(scheduler);
}

void serve() {
    for (;;) {
        launch->run();
        current->finished = true;
        yield();
    }
}

__attribute__((noipa)) void start() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {current->stack, 0, sizeof current->stack};
    makecontext(&context, serve, 0);
    current->started = true;
    setcontext(&context);
}

// Runs the thread up to its next barrier, or to its end.
__attribute__((noipa)) void resume(Fiber* fiber) {
    current = fiber;
    fiber->finished = false;
    if (__builtin_setjmp(scheduler)) return;
    fiber->started ? jump(fiber->registers) : start();
}
}  // namespace fibers

// False if only some of the block's threads reach a barrier.
bool run_block(const Launch& launch, bool backwards) {
    const Kernel& kernel = *launch.kernel;
    const unsigned width = launch.block.x, count = width * launch.block.y;
    const bool cooperates = kernel.shared != kernel.shared_end;
    if (cooperates) memset(kernel.shared, 0xA5, kernel.shared_end - kernel.shared);
    for (;;) {
        unsigned finished = 0;
        for (unsigned step = 0; step < count; step++) {
            unsigned thread = backwards ? count - 1 - step : step;
            kernel.runtime->thread = {thread % width, thread / width, 0};
            if (cooperates) fibers::resume(&fibers::all[thread]);
            else launch.run();
            finished += !cooperates || fibers::all[thread].finished;
        }
        if (finished) return finished == count;
    }
}

bool run_grid(const Launch& launch) {
    fibers::launch = &launch;
    launch.kernel->runtime->barrier = fibers::yield;
    for (unsigned z = launch.grid.z; z--;)
        for (unsigned y = 0; y < launch.grid.y; y++)
            for (unsigned x = 0; x < launch.grid.x; x++) {
                launch.kernel->runtime->block = {x, y, z};
                if (!run_block(launch, (x + y + z) & 1)) return false;
            }
    return true;
}
