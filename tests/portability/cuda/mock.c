#include "tests/portability/cuda/mock.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* cuda.h names the parameters in its own style, and gives addresses as integers. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, performance-no-int-to-ptr) */

enum { DEFAULT_SHARED = 48 << 10, MOST_SHARED = 64 << 10, FIRST_HANDLE = 100, MOST = 64 };

typedef struct work {
    struct work *next;
    sb_gpu_launch *launch; /* or else a copy */
    uint32_t groups, threads;
    void *to;
    const void *from;
    size_t size;
} work;

struct CUstream_st {
    CUcontext context;
    work *first, *last;
};

struct CUctx_st {
    int multiprocessors, most_threads;
    int references;
    struct CUstream_st legacy;
};

/* A module has one function, so one struct serves as both. */
struct CUmod_st {
    CUcontext context;
    int most_shared;
};

static struct CUctx_st contexts[MOCK_DEVICE_COUNT];
static struct allocation {
    char *bytes;
    size_t size;
    CUcontext context;
} allocations[MOST];
static mock_state state;
static mock_lender *lender;
static bool is_initialized;
/* cmocka jumps out of a crash with this held. The next test must then abort, and not hang. */
static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static _Thread_local CUcontext stack[MOST];
static _Thread_local int depth;

mock_state *peek(void) { return &state; }

void mock_borrow(mock_lender *is_lent) { lender = is_lent; }

static void require(bool holds, const char *call, const char *rule) {
    if (holds)
        return;
    (void)fprintf(stderr, "%s was called against this rule: %s\n", call, rule);
    abort();
}
#define REQUIRE(rule) require(rule, __func__, #rule)

static void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }

#define LOCKED                                                                                     \
    __attribute__((cleanup(unlock), unused)) pthread_mutex_t *held = &lock;                        \
    REQUIRE(pthread_mutex_lock(&lock) == 0 && is_initialized)

#define MAY_FAIL                                                                                   \
    LOCKED;                                                                                        \
    if (state.calls_until_failure > 0 && --state.calls_until_failure == 0)                         \
    return state.failure

static CUcontext current(void) {
    REQUIRE(depth > 0 && stack[depth - 1]->references > 0);
    return stack[depth - 1];
}

static CUcontext context_of(CUdevice device) {
    REQUIRE(device >= FIRST_HANDLE && device < FIRST_HANDLE + MOCK_DEVICE_COUNT);
    return &contexts[device - FIRST_HANDLE];
}

static CUstream stream_of(CUstream stream) {
    REQUIRE(!stream || stream->context == current());
    return stream ? stream : &current()->legacy;
}

static struct allocation *allocation_of(CUdeviceptr address, size_t size) {
    for (struct allocation *a = allocations; a < allocations + MOST; a++)
        if (a->context == current() && address >= (uintptr_t)a->bytes &&
            address + size <= (uintptr_t)a->bytes + a->size)
            return a;
    return NULL;
}

static bool is_on_device(CUdeviceptr address, size_t size) {
    return allocation_of(address, size) ||
           (lender && lender((int)(current() - contexts), address, size));
}

static void protect(int access) {
    for (struct allocation *a = allocations; a < allocations + MOST; a++)
        REQUIRE(!a->context || mprotect(a->bytes, a->size, access) == 0);
}

static void enqueue(CUstream stream, work item) {
    work *added = malloc(sizeof *added);
    REQUIRE(added);
    *added = item;
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added;
}

/* The last group goes first, so that tasks that overlap within a launch come out wrong. */
static void drain(CUstream stream) {
    protect(PROT_READ | PROT_WRITE);
    for (work *item; (item = stream->first); free(item)) {
        uint32_t first = state.runs_last_group_only ? item->groups - 1 : 0;
        for (uint32_t group = item->groups; group-- > first;)
            mock_run_group(item->launch, group, item->groups, item->threads);
        if (!item->launch)
            memcpy(item->to, item->from, item->size);
        free(item->launch);
        stream->first = item->next;
    }
    protect(PROT_NONE);
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    pthread_mutex_lock(&lock);
    is_initialized = true;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char **out) {
    *out = result == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice *out, int ordinal) {
    MAY_FAIL;
    *out = FIRST_HANDLE + ordinal;
    return ordinal >= 0 && ordinal < MOCK_DEVICE_COUNT ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *out, int size, CUdevice device) {
    MAY_FAIL;
    (void)snprintf(out, (size_t)size, "Mock %td", context_of(device) - contexts);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device) {
    MAY_FAIL;
    REQUIRE(attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    *out = context_of(device)->multiprocessors;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    static const int SHAPES[MOCK_DEVICE_COUNT][2] = {[MOCK_LARGE] = {132, 512},
                                                     [MOCK_TINY] = {1, 128},
                                                     [MOCK_ODD] = {7, 416},
                                                     [MOCK_VAST] = {8000, 1024}};
    MAY_FAIL;
    CUcontext context = *out = context_of(device);
    const int *shape = SHAPES[context - contexts];
    context->multiprocessors = shape[0] ? shape[0] : 3;
    context->most_threads = shape[1] ? shape[1] : 256;
    context->references++;
    state.retained++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    LOCKED;
    REQUIRE(context_of(device)->references-- > 0);
    state.retained--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    MAY_FAIL;
    REQUIRE(depth < MOST && context->references > 0);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *out) {
    LOCKED;
    *out = current();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out) {
    *out = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    MAY_FAIL;
    REQUIRE((uintptr_t)image % 8 == 0 && memcmp(image, "\x50\xED\x55\xBA", 4) == 0);
    if (current() == &contexts[MOCK_TOO_OLD])
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    *out = malloc(sizeof **out);
    REQUIRE(*out);
    **out = (struct CUmod_st){current(), DEFAULT_SHARED};
    state.modules++;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    LOCKED;
    REQUIRE(module->context == current());
    free(module);
    state.modules--;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    MAY_FAIL;
    REQUIRE(module->context == current() && strcmp(name, SB_GPU_KERNEL_NAME) == 0);
    *out = (CUfunction)module;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    MAY_FAIL;
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= MOST_SHARED);
    ((CUmodule)function)->most_shared = value;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *out, CUfunction_attribute attribute, CUfunction function) {
    MAY_FAIL;
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    *out = ((CUmodule)function)->context->most_threads;
    return CUDA_SUCCESS;
}

static void spoil(sb_gpu_launch *launch) {
    for (sb_gpu_task *s = launch->tasks; s < launch->tasks + launch->task_count; s++) {
        if (current() == &contexts[MOCK_WRONG_IN_TAILS] && s->draw.formula == SB_FORMULA_QUANTILE)
            s->draw.high_gap = 1e-7F;
        if (current() == &contexts[MOCK_WRONG_PAST_32_BITS])
            s->index &= UINT32_MAX;
    }
}

CUresult cuLaunchKernel(CUfunction function, unsigned groups, unsigned groups_y, unsigned groups_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
    MAY_FAIL;
    CUmodule module = (CUmodule)function;
    REQUIRE(module->context == current() && !extra);
    REQUIRE(groups > 0 && groups_y == 1 && groups_z == 1 && threads_y == 1 && threads_z == 1);
    REQUIRE(threads > 0 && threads <= SB_GPU_MOST_THREADS);
    REQUIRE((int)threads <= current()->most_threads);
    REQUIRE(shared >= SB_GPU_TABLE_BYTES && (int)shared <= module->most_shared);
    sb_gpu_launch *launch = malloc(sizeof *launch);
    REQUIRE(launch);
    spoil(memcpy(launch, parameters[0], sizeof *launch));
    enqueue(stream_of(stream), (work){.launch = launch, .groups = groups, .threads = threads});
    state.launches++;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t size) {
    MAY_FAIL;
    struct allocation *a = allocations;
    while (a->context)
        REQUIRE(++a < allocations + MOST);
    char *bytes = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(bytes != MAP_FAILED);
    *a = (struct allocation){bytes, size, current()};
    *out = (uintptr_t)bytes;
    state.allocations++;
    return CUDA_SUCCESS;
}

/* As the real one may, it waits for the work that could be using the memory. */
CUresult cuMemFree(CUdeviceptr address) {
    LOCKED;
    struct allocation *a = allocation_of(address, 1);
    REQUIRE(a && address == (uintptr_t)a->bytes);
    drain(stream_of(NULL));
    munmap(a->bytes, a->size);
    a->context = NULL;
    state.allocations--;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    LOCKED;
    REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
    memcpy(out, &address, sizeof address);
    return is_on_device(address, 1) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    MAY_FAIL;
    REQUIRE(is_on_device(to, size));
    enqueue(stream_of(stream), (work){.to = (void *)to, .from = from, .size = size});
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    MAY_FAIL;
    REQUIRE(allocation_of(from, size));
    enqueue(stream_of(NULL), (work){.to = to, .from = (void *)from, .size = size});
    drain(stream_of(NULL));
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
    LOCKED;
    REQUIRE(flags == CU_STREAM_NON_BLOCKING && (*out = calloc(1, sizeof **out)));
    (*out)->context = current();
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    REQUIRE(!stream->first);
    free(stream);
    return CUDA_SUCCESS;
}

/* A stream that fails has still ended its work. */
CUresult cuStreamSynchronize(CUstream stream) {
    {
        LOCKED;
        drain(stream_of(stream));
        state.waits++;
    }
    MAY_FAIL;
    return CUDA_SUCCESS;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name, performance-no-int-to-ptr) */
