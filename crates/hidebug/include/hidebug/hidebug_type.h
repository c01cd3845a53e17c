/* The types of OpenHarmony's HiDebug API, as Calor provides it on Linux. */
#ifndef CALOR_HIDEBUG_TYPE_H
#define CALOR_HIDEBUG_TYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum HiDebug_ErrorCode {
    HIDEBUG_SUCCESS = 0,
    HIDEBUG_INVALID_ARGUMENT = 401,
    HIDEBUG_TRACE_CAPTURED_ALREADY = 11400102,
    HIDEBUG_NO_PERMISSION = 11400103,
    HIDEBUG_TRACE_ABNORMAL = 11400104, /* Any internal error. */
    HIDEBUG_NO_TRACE_RUNNING = 11400105,
    OH_HIDEBUG_TRACE_STORAGE_LIMIT = 11400120,
    HIDEBUG_INVALID_SYMBOLIC_PC_ADDRESS = 11400200,
    HIDEBUG_NOT_SUPPORTED = 11400300,
    HIDEBUG_UNDER_SAMPLING = 11400301,
    HIDEBUG_RESOURCE_UNAVAILABLE = 11400302,
    HIDEBUG_RES_PROF_SUCCESS = 11400400,
    HIDEBUG_RES_PROF_INVALID_ARG = 11400410,
    HIDEBUG_RES_PROF_INVALID_MAX_DURATION = 11400411,
    HIDEBUG_RES_PROF_INVALID_FILTER_SIZE = 11400412,
    HIDEBUG_RES_PROF_INVALID_MAX_STACK_DEPTH = 11400413,
    HIDEBUG_RES_PROF_INVALID_STATISTICS_INTERVAL = 11400414,
    HIDEBUG_RES_PROF_INVALID_SAMPLE_INTERVAL = 11400415,
    HIDEBUG_RES_PROF_INVALID_RESOURCE_TYPE = 11400416,
    HIDEBUG_RES_PROF_PERMISSION_DENIED = 11400420,
    HIDEBUG_RES_PROF_ALREADY_STARTED = 11400421,
    HIDEBUG_RES_PROF_NOT_STARTED = 11400422,
    HIDEBUG_RES_PROF_PROCESS_OVERLIMIT = 11400423,
    HIDEBUG_RES_PROF_CONFLICT = 11400424,
    HIDEBUG_RES_PROF_AUTO_STOPPED_BY_DURATION = 11400425, /* No function returns it. */
    HIDEBUG_RES_PROF_DAILY_QUOTA_EXCEEDED = 11400426,
    HIDEBUG_RES_PROF_CPU_OVERLOADED = 11400427,
    HIDEBUG_RES_PROF_MEM_PRESSURE_CRITICAL = 11400428,
    HIDEBUG_RES_PROF_STORAGE_PRESSURE_CRITICAL = 11400429,
    HIDEBUG_RES_PROF_FAILURE = 11400430,
    HIDEBUG_RES_PROF_INVALID_MAX_ASYNC_NESTING_DEPTH = 11400431,
    HIDEBUG_RES_PROF_INVALID_MAX_ASYNC_TASK_STACK_DEPTH = 11400432
} HiDebug_ErrorCode;

/* ---- CPU and memory. Sizes are in KB of 1024 bytes. ---- */

typedef struct HiDebug_ThreadCpuUsage {
    uint32_t threadId;
    double cpuUsage; /* A share of all CPUs, from 0 to 1. */
    struct HiDebug_ThreadCpuUsage *next;
} HiDebug_ThreadCpuUsage;

typedef HiDebug_ThreadCpuUsage *HiDebug_ThreadCpuUsagePtr;

typedef struct HiDebug_SystemMemInfo {
    uint32_t totalMem;
    uint32_t freeMem;
    uint32_t availableMem;
} HiDebug_SystemMemInfo;

typedef struct HiDebug_NativeMemInfo {
    uint32_t pss;
    uint32_t vss;
    uint32_t rss;
    uint32_t sharedDirty;
    uint32_t privateDirty;
    uint32_t sharedClean;
    uint32_t privateClean;
} HiDebug_NativeMemInfo;

/* UINT64_MAX is no limit. */
typedef struct HiDebug_MemoryLimit {
    uint64_t rssLimit;
    uint64_t vssLimit;
} HiDebug_MemoryLimit;

typedef struct HiDebug_GraphicsMemorySummary {
    uint32_t gl;    /* What GPU drivers hold for the process. */
    uint32_t graph; /* Its dma-bufs. */
} HiDebug_GraphicsMemorySummary;

/* ---- Traces ---- */

typedef enum HiDebug_TraceFlag {
    HIDEBUG_TRACE_FLAG_MAIN_THREAD = 1,
    HIDEBUG_TRACE_FLAG_ALL_THREADS = 2
} HiDebug_TraceFlag;

#define HIDEBUG_TRACE_TAG_FFRT (1ULL << 13)
#define HIDEBUG_TRACE_TAG_COMMON_LIBRARY (1ULL << 16)
#define HIDEBUG_TRACE_TAG_HDF (1ULL << 18)
#define HIDEBUG_TRACE_TAG_NET (1ULL << 23)
#define HIDEBUG_TRACE_TAG_NWEB (1ULL << 24)
#define HIDEBUG_TRACE_TAG_DISTRIBUTED_AUDIO (1ULL << 27)
#define HIDEBUG_TRACE_TAG_FILE_MANAGEMENT (1ULL << 29)
#define HIDEBUG_TRACE_TAG_OHOS (1ULL << 30)
#define HIDEBUG_TRACE_TAG_ABILITY_MANAGER (1ULL << 31)
#define HIDEBUG_TRACE_TAG_CAMERA (1ULL << 32)
#define HIDEBUG_TRACE_TAG_MEDIA (1ULL << 33)
#define HIDEBUG_TRACE_TAG_IMAGE (1ULL << 34)
#define HIDEBUG_TRACE_TAG_AUDIO (1ULL << 35)
#define HIDEBUG_TRACE_TAG_DISTRIBUTED_DATA (1ULL << 36)
#define HIDEBUG_TRACE_TAG_GRAPHICS (1ULL << 38)
#define HIDEBUG_TRACE_TAG_ARKUI (1ULL << 39)
#define HIDEBUG_TRACE_TAG_NOTIFICATION (1ULL << 40)
#define HIDEBUG_TRACE_TAG_MISC (1ULL << 41)
#define HIDEBUG_TRACE_TAG_MULTIMODAL_INPUT (1ULL << 42)
#define HIDEBUG_TRACE_TAG_RPC (1ULL << 46)
#define HIDEBUG_TRACE_TAG_ARK (1ULL << 47)
#define HIDEBUG_TRACE_TAG_WINDOW_MANAGER (1ULL << 48)
#define HIDEBUG_TRACE_TAG_DISTRIBUTED_SCREEN (1ULL << 50)
#define HIDEBUG_TRACE_TAG_DISTRIBUTED_CAMERA (1ULL << 51)
#define HIDEBUG_TRACE_TAG_DISTRIBUTED_HARDWARE_FRAMEWORK (1ULL << 52)
#define HIDEBUG_TRACE_TAG_GLOBAL_RESOURCE_MANAGER (1ULL << 53)
#define HIDEBUG_TRACE_TAG_DISTRIBUTED_HARDWARE_DEVICE_MANAGER (1ULL << 54)
#define HIDEBUG_TRACE_TAG_SAMGR (1ULL << 55)
#define HIDEBUG_TRACE_TAG_POWER_MANAGER (1ULL << 56)
#define HIDEBUG_TRACE_TAG_DISTRIBUTED_SCHEDULER (1ULL << 57)
#define HIDEBUG_TRACE_TAG_DISTRIBUTED_INPUT (1ULL << 59)
#define HIDEBUG_TRACE_TAG_BLUETOOTH (1ULL << 60)
/* Only in Calor: the tag of a program's own markers, which every capture takes. */
#define CALOR_TRACE_TAG_APP (1ULL << 62)

typedef struct OH_HiDebug_RequestTraceConfig {
    const char *identifier; /* Its first 20 characters start the file's name, if they are letters and _. */
    uint32_t bufferSizeKb;  /* Brought into 1024 to 15360. */
    uint32_t durationMs;    /* Brought into 1000 to 15000. */
    uint32_t reserved;
} OH_HiDebug_RequestTraceConfig;

/* The path is NULL on failure, and lasts for the call. */
typedef void (*OH_HiDebug_RequestTraceCallback)(HiDebug_ErrorCode errorCode, const char *filePath);

/* ---- Backtraces. A string that is not known is empty. ---- */

typedef struct HiDebug_Backtrace_Object__ *HiDebug_Backtrace_Object;

typedef struct HiDebug_JsStackFrame {
    uint64_t relativePc; /* From the start of the function's code. */
    int32_t line;        /* Where the function starts. */
    int32_t column;
    const char *mapName; /* The perf map. */
    const char *functionName;
    const char *url;
    const char *packageName;
} HiDebug_JsStackFrame;

typedef struct HiDebug_NativeStackFrame {
    uint64_t relativePc; /* As addr2line takes it. */
    uint64_t funcOffset; /* From the start of the function. */
    const char *mapName;
    const char *functionName;
    const char *buildId;
    const char *reserved; /* NULL. */
} HiDebug_NativeStackFrame;

typedef enum HiDebug_StackFrameType {
    HIDEBUG_STACK_FRAME_TYPE_JS = 1,
    HIDEBUG_STACK_FRAME_TYPE_NATIVE = 2
} HiDebug_StackFrameType;

typedef struct HiDebug_StackFrame {
    HiDebug_StackFrameType type;
    union {
        struct HiDebug_JsStackFrame js;
        struct HiDebug_NativeStackFrame native;
    } frame;
} HiDebug_StackFrame;

/* ---- Malloc dispatch ---- */

typedef struct HiDebug_MallocDispatch {
    void *(*malloc)(size_t);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    void (*free)(void *);
    void *(*mmap)(void *, size_t, int, int, int, off_t);
    int (*munmap)(void *, size_t);
} HiDebug_MallocDispatch;

/* ---- Lite sampling ---- */

typedef struct HiDebug_ProcessSamplerConfig {
    uint32_t *tids;
    uint32_t size;      /* The first 10 are sampled. */
    uint32_t frequency; /* 1 to 200 Hz. Anything else means 100. */
    uint32_t duration;  /* From 1000 ms. More than 10000 means 10000. */
    uint32_t reserved;
} HiDebug_ProcessSamplerConfig;

/* ---- Crash objects ---- */

typedef enum HiDebug_CrashObjType {
    HIDEBUG_CRASHOBJ_STRING = 0,
    HIDEBUG_CRASHOBJ_MEMORY_64B = 1,
    HIDEBUG_CRASHOBJ_MEMORY_256B = 2,
    HIDEBUG_CRASHOBJ_MEMORY_1024B = 3,
    HIDEBUG_CRASHOBJ_MEMORY_2048B = 4,
    HIDEBUG_CRASHOBJ_MEMORY_4096B = 5
} HiDebug_CrashObjType;

/* ---- The resource profiler ---- */

typedef enum OH_HiDebug_ResourceType {
    OH_RES_TYPE_FD = 0,
    OH_RES_TYPE_THREAD = 1,
    OH_RES_TYPE_NATIVE = 2,
    /* Linux lacks these five. */
    OH_RES_TYPE_GPU = 3,
    OH_RES_TYPE_GLOBAL_HANDLE = 4,
    OH_RES_TYPE_DMA = 5,
    OH_RES_TYPE_ASHMEM = 6,
    OH_RES_TYPE_COMPOSITE_HEAP = 7,
    /* Only in Calor. */
    OH_RES_TYPE_CPU = 1000
} OH_HiDebug_ResourceType;

typedef struct OH_HiDebug_ResProfilerConfig {
    uint32_t maxDuration;        /* 1 to 3600 s. */
    uint32_t filterSize;         /* From 1. Blocks of fewer bytes are left out. */
    uint32_t maxStackDepth;      /* Up to 30 frames, or 0 for whole stacks. */
    uint32_t statisticsInterval; /* Up to 3600 s whose samples are added together, or 0 for a fine timeline. */
    uint32_t sampleInterval;     /* From 384 bytes. Smaller blocks are sampled, and the others all kept. */
} OH_HiDebug_ResProfilerConfig;

typedef struct OH_HiDebug_ProfilerOptions OH_HiDebug_ProfilerOptions;

typedef struct OH_HiDebug_ProfilingResult {
    OH_HiDebug_ResourceType resourceType;
    const char *filePath; /* NULL on failure. It lasts for the call. */
} OH_HiDebug_ProfilingResult;

typedef void (*OH_HiDebug_ProfilingCallback)(OH_HiDebug_ProfilingResult *result);

/* ---- Dump listeners ---- */

typedef enum OH_HiDebug_MemListenerType {
    OH_HIDEBUG_DO_NOTHING = 0,
    OH_HIDEBUG_RUNNING_GC = 1,
    OH_HIDEBUG_DUMP_SNAPSHOT = 2
} OH_HiDebug_MemListenerType;

#ifdef __cplusplus
}
#endif

#endif
