/* stolen_time BYTES MS: reads the clock in a loop below BYTES of live stack. Any gap over 1 µs is time
   that was taken from it. Prints their share in percent. */
#include "spin.h"
#include <alloca.h>
#include <stdio.h>
#include <string.h>

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

int main(int argc, char **argv) {
    long bytes = atol(argv[1]), length = 1000000 * atol(argv[argc - 1]), stolen = 0;
    void *room = memset(alloca(bytes), 1, bytes);
    for (long start = now_ns(), last = start; last - start < length;) {
        long now = now_ns();
        if (now - last > 1000) stolen += now - last;
        last = now;
    }
    __asm__ volatile("" : : "r"(room) : "memory");
    printf("%.3f\n", 100.0 * stolen / length);
    return 0;
}
