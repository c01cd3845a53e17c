/* Stands in for libnvidia-ml.so.1: two GPUs, on which the caller has 3 MB and 4 MB. */
#include <unistd.h>

struct process { unsigned pid; unsigned long long used; unsigned instances[2]; };
static int started;

int nvmlInit_v2(void) { return started = 1, 0; }
int nvmlShutdown(void) { return started = 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 2, !started; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) { return *device = 3 + index, !started; }

int nvmlDeviceGetComputeRunningProcesses_v3(long device, unsigned *count, struct process *list) {
    if (*count < 2) return *count = 2, 7;
    list[0] = (struct process){1, 1 << 30, {0, 0}};
    list[1] = (struct process){getpid(), device << 20, {0, 0}};
    return *count = 2, !started;
}

/* The first GPU lists the process again, and the second does not know its size. */
int nvmlDeviceGetGraphicsRunningProcesses_v3(long device, unsigned *count, struct process *list) {
    list[0] = (struct process){getpid(), device == 3 ? 3 << 20 : -1ULL, {0, 0}};
    return *count = 1, !started;
}
