/* A library that makes any program slower by a known amount, in a known function. Preloaded, it burns
   ADDED_WORK_US microseconds of CPU time in added_work before the program starts. */
#include "spin.h"

KEEP void added_work(long us) { BURN_US(us); }

__attribute__((constructor)) static void start(void) {
    const char *us = getenv("ADDED_WORK_US");
    if (!us) return;
    added_work(atol(us));
    /* The program's children do not repeat it. */
    unsetenv("ADDED_WORK_US");
}
