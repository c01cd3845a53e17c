/* OpenHarmony's trace markers, as Calor provides them on Linux. Link with -lohhidebug.
 *
 * They go to the captures of <hidebug/hidebug.h>, and cost next to nothing while none runs. */
#ifndef CALOR_HITRACE_TRACE_H
#define CALOR_HITRACE_TRACE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A slice of the calling thread. Slices nest. */
void OH_HiTrace_StartTrace(const char *name);
void OH_HiTrace_FinishTrace(void);

/* A span that any thread may finish, by its name and its task. */
void OH_HiTrace_StartAsyncTrace(const char *name, int32_t taskId);
void OH_HiTrace_FinishAsyncTrace(const char *name, int32_t taskId);

/* A counter's new value. */
void OH_HiTrace_CountTrace(const char *name, int64_t count);

/* Only in Calor. Gives the calling thread's later markers some HIDEBUG_TRACE_TAG_ bits, so that a capture takes
 * them only if it asks for one of those. Returns the tags that they had, at first CALOR_TRACE_TAG_APP. */
uint64_t Calor_SetThreadTraceTags(uint64_t tags);

#ifdef __cplusplus
}
#endif

#endif
