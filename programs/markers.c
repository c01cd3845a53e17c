/* Prints the nanoseconds that a trace marker takes while no capture runs, and then during one. */
#include <hidebug/hidebug.h>
#include <stdio.h>
#include <time.h>

static double cost(int pairs) {
    struct timespec start, end;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    for (int pair = 0; pair < pairs; pair++) OH_HiTrace_StartTrace("slice"), OH_HiTrace_FinishTrace();
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    return ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / (2.0 * pairs);
}

int main(void) {
    char path[4096];
    printf("%f\n", cost(100000000));
    if (OH_HiDebug_StartAppTraceCapture(HIDEBUG_TRACE_FLAG_ALL_THREADS, CALOR_TRACE_TAG_APP, 1 << 28, path, sizeof path))
        return 1;
    printf("%f\n", cost(50000));
    return OH_HiDebug_StopAppTraceCapture() || remove(path);
}
