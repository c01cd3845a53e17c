/* Two halves of one program, to be built with different flags: with -DMIDDLE, the two functions in the middle of
   main;outer;middle;inner;leaf, and without it the rest. */
#include "../spin.h"

void middle(void), leaf(void);

#ifdef MIDDLE
KEEP void inner(void) {
    leaf();
    BARRIER();
}

KEEP void middle(void) {
    inner();
    BARRIER();
}
#else
KEEP void leaf(void) { BURN_US(200000); }

KEEP void outer(void) {
    middle();
    BARRIER();
}

int main(void) {
    outer();
    return 0;
}
#endif
