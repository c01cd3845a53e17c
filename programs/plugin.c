/* A library for loader.c. -DINNER=name makes libraries that differ only in a name. */
#include "spin.h"

static KEEP void INNER(void) { BURN_US(200000); }

void run(void) {
    INNER();
    BARRIER();
}
