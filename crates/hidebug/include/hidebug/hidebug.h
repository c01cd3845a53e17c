/* OpenHarmony's HiDebug API, as Calor provides it on Linux. Link with -lohhidebug.
 *
 * Any thread may call any function. Files go to $CALOR_OUTPUT_DIR, or else ~/.local/state/calor, and
 * CALOR_NO_QUOTAS=1 lifts the quotas and the load guards. Calor's docs/library.md has the rest. */
#ifndef CALOR_HIDEBUG_H
#define CALOR_HIDEBUG_H

#include "hidebug_type.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- CPU use: a share of all CPUs since the last call, from 0 to 1. Failure gives 0. ---- */

/* The first call, and one after 10 s, measures for 0.1 s. */
double OH_HiDebug_GetSystemCpuUsage(void);
/* The first call of each of these two measures since the process started. */
double OH_HiDebug_GetAppCpuUsage(void);
HiDebug_ThreadCpuUsagePtr OH_HiDebug_GetAppThreadCpuUsage(void);
/* Frees the list, and stores NULL. */
void OH_HiDebug_FreeThreadCpuUsage(HiDebug_ThreadCpuUsagePtr *threadCpuUsage);

/* ---- Memory. These four ignore NULL, and leave the struct as it is on failure. ---- */

void OH_HiDebug_GetSystemMemInfo(HiDebug_SystemMemInfo *systemMemInfo);
void OH_HiDebug_GetAppNativeMemInfo(HiDebug_NativeMemInfo *nativeMemInfo);
/* Reuses a reading that is under 5 minutes old. */
void OH_HiDebug_GetAppNativeMemInfoWithCache(HiDebug_NativeMemInfo *nativeMemInfo, bool forceRefresh);
void OH_HiDebug_GetAppMemoryLimit(HiDebug_MemoryLimit *memoryLimit);

/* gl plus graph, from a reading under 2 s old. No GPU gives 0. */
HiDebug_ErrorCode OH_HiDebug_GetGraphicsMemory(uint32_t *value);
/* Reuses a reading under `interval` seconds old. Outside 2 to 3600 that means 300. */
HiDebug_ErrorCode OH_HiDebug_GetGraphicsMemorySummary(uint32_t interval, HiDebug_GraphicsMemorySummary *summary);

/* ---- Traces of the markers of <hitrace/trace.h> ---- */

/* Stores the new file's path in `fileName`, which has `length` bytes. The capture stops by itself at
 * `limitSize` bytes or 500 MB, and Stop then gives HIDEBUG_NO_TRACE_RUNNING. */
HiDebug_ErrorCode OH_HiDebug_StartAppTraceCapture(HiDebug_TraceFlag flag, uint64_t tags, uint32_t limitSize,
                                                  char *fileName, uint32_t length);
HiDebug_ErrorCode OH_HiDebug_StopAppTraceCapture(void);
/* Returns at once. If it succeeds, the callback runs later on another thread. */
HiDebug_ErrorCode OH_HiDebug_RequestTrace(OH_HiDebug_RequestTraceConfig *config,
                                          OH_HiDebug_RequestTraceCallback callback);

/* ---- Backtraces ---- */

/* The frame and its strings last for the call. */
typedef void (*OH_HiDebug_SymbolicAddressCallback)(void *pc, void *arg, const HiDebug_StackFrame *frame);

HiDebug_Backtrace_Object OH_HiDebug_CreateBacktraceObject(void);
void OH_HiDebug_DestroyBacktraceObject(HiDebug_Backtrace_Object object);
/* Stores return addresses, and says how many. It is async-signal-safe, and any `startFp` will do. */
int OH_HiDebug_BacktraceFromFp(HiDebug_Backtrace_Object object, void *startFp, void **pcArray, int size);
/* Calls back before it returns. It reads files, and is not for signal handlers. */
HiDebug_ErrorCode OH_HiDebug_SymbolicAddress(HiDebug_Backtrace_Object object, void *pc, void *arg,
                                             OH_HiDebug_SymbolicAddressCallback callback);

/* ---- Malloc dispatch ---- */

/* Routes the six calls of all threads and libraries. The table is copied, and a NULL member changes nothing.
 * The functions also get blocks from before, and their own blocks reach the default `free` after a restore. */
HiDebug_ErrorCode OH_HiDebug_SetMallocDispatchTable(struct HiDebug_MallocDispatch *dispatchTable);
/* The functions to pass calls on to. */
HiDebug_MallocDispatch *OH_HiDebug_GetDefaultMallocDispatchTable(void);
/* Calls that have begun on other threads may still be running afterwards. */
void OH_HiDebug_RestoreMallocDispatchTable(void);

/* ---- Lite sampling ---- */

/* The text lasts for the call. */
typedef void (*OH_HiDebug_ThreadLiteSamplingCallback)(const char *stacks);

/* Blocks for the duration, and then calls back with a call tree for each thread. */
HiDebug_ErrorCode OH_HiDebug_RequestThreadLiteSampling(HiDebug_ProcessSamplerConfig *config,
                                                       OH_HiDebug_ThreadLiteSamplingCallback stacksCallback);

/* ---- Crash objects. The first Set installs the handlers that write a report. ---- */

/* Names the calling thread's object, and returns a handle of the one before, or 0. Only the address is kept. */
uint64_t OH_HiDebug_SetCrashObj(HiDebug_CrashObjType type, void *addr);
void OH_HiDebug_ResetCrashObj(uint64_t crashObj);

/* ---- The resource profiler. Starting and stopping succeed with HIDEBUG_RES_PROF_SUCCESS, which is not 0. ---- */

/* The callback runs within Stop, or on another thread once the time is up. */
HiDebug_ErrorCode OH_HiDebug_StartProfiler(OH_HiDebug_ResourceType type, OH_HiDebug_ResProfilerConfig *config,
                                           OH_HiDebug_ProfilingCallback callback);
HiDebug_ErrorCode OH_HiDebug_StartProfilerWithOptions(OH_HiDebug_ResourceType type, OH_HiDebug_ProfilerOptions *opts,
                                                      OH_HiDebug_ProfilingCallback callback);
HiDebug_ErrorCode OH_HiDebug_StopProfiler(void);

/* New options ask for whole stacks of blocks of any size, for an hour. The calls below succeed with
 * HIDEBUG_SUCCESS. The setters take the ranges of OH_HiDebug_ResProfilerConfig, but never 0. */
OH_HiDebug_ProfilerOptions *OH_HiDebug_CreateProfilerOptions(void);
HiDebug_ErrorCode OH_HiDebug_DestroyProfilerOptions(OH_HiDebug_ProfilerOptions *opts);
HiDebug_ErrorCode OH_HiDebug_SetMaxDurationSec(OH_HiDebug_ProfilerOptions *opts, uint32_t seconds);
HiDebug_ErrorCode OH_HiDebug_SetFilterSize(OH_HiDebug_ProfilerOptions *opts, uint32_t size);
HiDebug_ErrorCode OH_HiDebug_SetMaxStackDepth(OH_HiDebug_ProfilerOptions *opts, uint32_t depth);
HiDebug_ErrorCode OH_HiDebug_SetStatisticsIntervalSec(OH_HiDebug_ProfilerOptions *opts, uint32_t seconds);
HiDebug_ErrorCode OH_HiDebug_SetSampleIntervalBytes(OH_HiDebug_ProfilerOptions *opts, uint32_t bytes);
/* How many contexts of a chain are shown, up to 16. */
HiDebug_ErrorCode OH_HiDebug_SetMaxAsyncNestingDepth(OH_HiDebug_ProfilerOptions *opts, uint32_t depth);
/* How many frames of each, up to 256. */
HiDebug_ErrorCode OH_HiDebug_SetMaxAsyncTaskStackDepth(OH_HiDebug_ProfilerOptions *opts, uint32_t depth);

/* ---- Dump listeners: called on another thread, for `calor memdump` and when memory runs short ---- */

/* It writes to `fd`, leaves it open, and returns whether it has succeeded. `mayReportToOEM` is always false. */
typedef bool (*OH_HiDebug_MemDumpListener)(int32_t fd, OH_HiDebug_MemListenerType tag, bool mayReportToOEM,
                                           const char *arg);

HiDebug_ErrorCode OH_HiDebug_RegisterMemDumpListener(const char *name, OH_HiDebug_MemDumpListener listener);
/* A call of the listener that has begun may still be running afterwards. */
HiDebug_ErrorCode OH_HiDebug_UnregisterMemDumpListener(const char *name);

/* ---- Async contexts: work between Push and Pop is shown under the stack of Acquire ---- */

uint64_t OH_HiDebug_AcquireAsyncContext(void);
void OH_HiDebug_PushAsyncContext(uint64_t ctx);
void OH_HiDebug_PopAsyncContext(uint64_t ctx);
void OH_HiDebug_ReleaseAsyncContext(uint64_t ctx);

#ifdef __cplusplus
}
#endif

/* So that one include is enough to capture a trace and to fill it. */
#include "../hitrace/trace.h"

#endif
