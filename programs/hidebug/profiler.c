#include "check.h"
#include <dirent.h>
#include <sys/syscall.h>

#define PROF(name) HIDEBUG_RES_PROF_##name
#define START(type, ...) OH_HiDebug_StartProfiler(OH_RES_TYPE_##type, &(OH_HiDebug_ResProfilerConfig){__VA_ARGS__}, on_result)
#define USUAL 600, 1, 0, 0, 384
#define STOP() IS(OH_HiDebug_StopProfiler(), PROF(SUCCESS))

static _Atomic int results, failures, type;
static void *volatile kept;

static void on_result(OH_HiDebug_ProfilingResult *result) {
    if (result->filePath) puts(result->filePath);
    failures += !result->filePath;
    type = result->resourceType;
    results++;
}

KEEP static void leak(void) { for (int at = 0; at < 20000; at++) kept = malloc(100); }
KEEP static void borrow(void) { for (int at = 0; at < 10; at++) free(kept = malloc(100000)); }
KEEP static void nest(int depth) { depth > 0 ? nest(depth - 1) : leak(); RETURNS(); }

/* With an argument, blocks under 1000 bytes are left out and stacks are cut at 2 frames. */
CASE(profile_heap) {
    void *earlier = malloc(5000);
    IS(START(NATIVE, 600, *argument ? 1000 : 1, *argument ? 2 : 0, *argument ? 10 : 0, 384), PROF(SUCCESS));
    free(earlier);
    nest(50), borrow();
    STOP();
    CHECK(results == 1 && type == OH_RES_TYPE_NATIVE);
}

KEEP static void leak_descriptors(void) {
    int pair[2];
    CHECK(open("/dev/null", O_RDONLY) >= 0 && fopen("/dev/null", "r") && opendir("/") && pipe(pair) == 0);
    CHECK(fcntl(0, F_DUPFD, 0) >= 0 && fcntl(0, F_GETFL) >= 0 && open("/missing", O_RDONLY) < 0 && errno == ENOENT);
}

KEEP static void borrow_descriptors(void) {
    close(open("/dev/null", O_RDONLY)), fclose(fopen("/dev/null", "r")), closedir(opendir("/"));
    syscall(SYS_close, fcntl(0, F_DUPFD, 100));
    RETURNS();
}

CASE(profile_descriptors) {
    IS(START(FD, USUAL), PROF(SUCCESS));
    leak_descriptors(), borrow_descriptors();
    STOP();
}

static void *live(void *how) {
    if (how == (void *)1) pthread_exit(how);
    if (how == (void *)2) pause();
    return how;
}

KEEP static void leak_threads(void) {
    pthread_t thread;
    for (int at = 0; at < 3; at++) pthread_create(&thread, NULL, live, (void *)2);
}

KEEP static void borrow_threads(void) {
    for (long how = 0; how < 3; how++) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, NULL, live, (void *)how);
        if (how == 2) pthread_cancel(thread);
        CHECK(pthread_join(thread, &result) == 0 && result == (how == 2 ? PTHREAD_CANCELED : (void *)how));
    }
}

CASE(profile_threads) {
    IS(START(THREAD, USUAL), PROF(SUCCESS));
    leak_threads(), borrow_threads();
    STOP();
}

KEEP static uint64_t submit(void) { uint64_t context = OH_HiDebug_AcquireAsyncContext(); RETURNS(); return context; }
KEEP static void task(void) { burn(0.6), leak(); RETURNS(); }
KEEP static void chore(void) { burn(0.3), leak(); RETURNS(); }

static void *worker(void *context) {
    OH_HiDebug_PushAsyncContext(*(uint64_t *)context);
    uint64_t second = submit();
    OH_HiDebug_PushAsyncContext(second);
    OH_HiDebug_ReleaseAsyncContext(second);
    task();
    OH_HiDebug_PopAsyncContext(*(uint64_t *)context);
    OH_HiDebug_PopAsyncContext(second);
    OH_HiDebug_PushAsyncContext(second), OH_HiDebug_PushAsyncContext(0), OH_HiDebug_PopAsyncContext(99);
    chore();
    return NULL;
}

/* The argument is "cpu", "heap", or "short" for one context of one frame. */
CASE(profile_contexts) {
    pthread_t thread;
    uint64_t context = submit();
    OH_HiDebug_ProfilerOptions *options = OH_HiDebug_CreateProfilerOptions();
    if (!strcmp(argument, "short"))
        IS(OH_HiDebug_SetMaxAsyncNestingDepth(options, 1) + OH_HiDebug_SetMaxAsyncTaskStackDepth(options, 1), 0);
    OH_HiDebug_ResourceType kind = strcmp(argument, "cpu") ? OH_RES_TYPE_NATIVE : OH_RES_TYPE_CPU;
    IS(OH_HiDebug_StartProfilerWithOptions(kind, options, on_result), PROF(SUCCESS));
    IS(OH_HiDebug_DestroyProfilerOptions(options), 0);
    pthread_create(&thread, NULL, worker, &context);
    pthread_join(thread, NULL);
    STOP();
}

static void stops_nothing(void) { IS(OH_HiDebug_StopProfiler(), PROF(NOT_STARTED)); }

CASE(profile_errors) {
    stops_nothing();
    IS(OH_HiDebug_StartProfiler(OH_RES_TYPE_FD, NULL, on_result), PROF(INVALID_ARG));
    IS(OH_HiDebug_StartProfiler(OH_RES_TYPE_FD, &(OH_HiDebug_ResProfilerConfig){USUAL}, NULL), PROF(INVALID_ARG));
    IS(OH_HiDebug_StartProfilerWithOptions(OH_RES_TYPE_FD, NULL, on_result), PROF(INVALID_ARG));
    IS(OH_HiDebug_DestroyProfilerOptions(NULL), PROF(INVALID_ARG));
    IS(START(FD, 0, 1, 0, 0, 384), PROF(INVALID_MAX_DURATION));
    IS(START(FD, 1, 0, 0, 0, 384), PROF(INVALID_FILTER_SIZE));
    IS(START(FD, 1, 1, 31, 0, 384), PROF(INVALID_MAX_STACK_DEPTH));
    IS(START(FD, 1, 1, 0, 3601, 384), PROF(INVALID_STATISTICS_INTERVAL));
    IS(START(FD, 1, 1, 0, 0, 383), PROF(INVALID_SAMPLE_INTERVAL));
    for (int kind = OH_RES_TYPE_GPU; kind < 10; kind++) IS(START(FD + kind, USUAL), PROF(INVALID_RESOURCE_TYPE));
    struct { HiDebug_ErrorCode (*set)(OH_HiDebug_ProfilerOptions *, uint32_t), code; uint32_t least, most; } setters[] = {
        {OH_HiDebug_SetMaxDurationSec, PROF(INVALID_MAX_DURATION), 1, 3600},
        {OH_HiDebug_SetFilterSize, PROF(INVALID_FILTER_SIZE), 1, UINT32_MAX},
        {OH_HiDebug_SetMaxStackDepth, PROF(INVALID_MAX_STACK_DEPTH), 1, 30},
        {OH_HiDebug_SetStatisticsIntervalSec, PROF(INVALID_STATISTICS_INTERVAL), 1, 3600},
        {OH_HiDebug_SetSampleIntervalBytes, PROF(INVALID_SAMPLE_INTERVAL), 384, UINT32_MAX},
        {OH_HiDebug_SetMaxAsyncNestingDepth, PROF(INVALID_MAX_ASYNC_NESTING_DEPTH), 1, 16},
        {OH_HiDebug_SetMaxAsyncTaskStackDepth, PROF(INVALID_MAX_ASYNC_TASK_STACK_DEPTH), 1, 256},
    };
    OH_HiDebug_ProfilerOptions *options = OH_HiDebug_CreateProfilerOptions();
    for (int at = 0; at < 7; at++) {
        IS(setters[at].set(NULL, setters[at].least), PROF(INVALID_ARG));
        IS(setters[at].set(options, setters[at].most) + setters[at].set(options, setters[at].least), 0);
        IS(setters[at].set(options, setters[at].least - 1), setters[at].code);
        IS(setters[at].set(options, setters[at].most + 1), setters[at].code);
    }
    IS(OH_HiDebug_StartProfilerWithOptions(OH_RES_TYPE_THREAD, options, on_result), PROF(SUCCESS));
    WAIT_UNTIL(results == 1);
    stops_nothing();

    IS(START(NATIVE, USUAL), PROF(SUCCESS));
    IS(START(FD, USUAL), PROF(ALREADY_STARTED));
    IS(in_child(stops_nothing), 0);
    setenv("CALOR_OUTPUT_DIR", "/proc/calor", 1);
    IS(OH_HiDebug_StopProfiler(), PROF(FAILURE));
    CHECK(results == 2 && failures == 1);
    IS(START(FD, USUAL), PROF(PERMISSION_DENIED));
}

CASE(profile_conflict) { IS(START(FD, USUAL), PROF(CONFLICT)); }

/* Each process starts a profile and then a child, until one is refused. */
static void crowd(void) {
    static int processes;
    processes++;
    IS(START(FD, USUAL), processes <= 4 ? PROF(SUCCESS) : PROF(PROCESS_OVERLIMIT));
    if (processes <= 4) IS(in_child(crowd), 0);
}

CASE(profile_guards) {
    pretend("/proc/stat", "cpu  0 0 0 0 0 0 0 0\n");
    pretend("/proc/meminfo", "MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable: 14 kB\n");
    IS(START(FD, USUAL), PROF(MEM_PRESSURE_CRITICAL));
    pretend("/proc/meminfo", "MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable: 15 kB\n");
    free_disk = 14;
    IS(START(FD, USUAL), PROF(STORAGE_PRESSURE_CRITICAL));
    free_disk = 15;
    OH_HiDebug_GetSystemCpuUsage();
    pretend("/proc/stat", "cpu  71 0 0 29 0 0 0 0\n");
    usleep(110000);
    IS(START(FD, USUAL), PROF(CPU_OVERLOADED));
    usleep(110000);

    IS(in_child(crowd), 0);
    for (int starts = 4; starts < 10; starts++) {
        IS(START(FD, USUAL), PROF(SUCCESS));
        STOP();
    }
    IS(START(FD, USUAL), PROF(DAILY_QUOTA_EXCEEDED));
    free_disk = 0;
    setenv("CALOR_NO_QUOTAS", "1", 1);
    IS(START(FD, USUAL), PROF(SUCCESS));
}
