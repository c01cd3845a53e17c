/* Copied to two files and built from both, this gives two static functions named `step`, each with a caller of its own.
   -DCALLER names the caller, `first` or `second`, and -DMICROSECONDS says how long it works. */
#include "spin.h"

static KEEP void step(void) { BURN_US(MICROSECONDS); }

KEEP void CALLER(void) {
    step();
    BARRIER();
}

void first(void), second(void);

__attribute__((weak)) int main(void) {
    first();
    second();
    return 0;
}
