/* A library that makes any program slower by a known amount, in a known function. Preloaded, it works in
   added_work before the program starts: for ADDED_WORK_US microseconds of CPU time on any machine, and for
   ADDED_WORK_STEPS steps, which take longer on a busy machine as real work does. */
#include "spin.h"

KEEP void added_work(long us, long steps) {
    BURN_US(us);
    count_down(steps);
}

/* Removes the variable, so that the program's children do not repeat the work. */
static long take(const char *name) {
    const char *text = getenv(name);
    long amount = text ? atol(text) : 0;
    unsetenv(name);
    return amount;
}

__attribute__((constructor)) static void start(void) {
    added_work(take("ADDED_WORK_US"), take("ADDED_WORK_STEPS"));
}
