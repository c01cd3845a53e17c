/* probe user|kernel: asks the kernel whether this user may sample its own process in that mode. The status is 0 if
   it may, 1 if it may not, and 2 if the question was at fault. */
#include <errno.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .size = PERF_ATTR_SIZE_VER0,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = 1000000,
        .disabled = 1,
        .exclude_kernel = !strcmp(argv[1], "user"),
        .exclude_hv = 1,
    };
    if (syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) >= 0) return 0;
    if (errno == EACCES || errno == EPERM || errno == ENOSYS) return 1;
    perror("perf_event_open");
    return 2;
}
