/* lines FIRST SECOND THIRD: three functions with that many million steps each. The first has two lines
   whose costs stand as three to one, and the second is all in an inlined function. */
#include "spin.h"

/* On some CPUs a loop that crosses a 32-byte boundary runs at half speed. */
#pragma GCC optimize("align-loops=32")

#define STEPS(count) for (long left = (count); left > 0; left--) __asm__ volatile("" : "+r"(left))

KEEP void uneven(long millions) {
    for (long round = 0; round < 10 * millions; round++) {
        STEPS(75000); /* three */
        STEPS(25000); /* one */
    }
}

static inline __attribute__((always_inline)) void helper(long steps) {
    STEPS(steps); /* inner */
}

KEEP void host(long millions) {
    helper(1000000 * millions); /* outer */
}

KEEP void steady(long millions) { STEPS(1000000 * millions); }

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    uneven(atol(argv[1]));
    host(atol(argv[2]));
    steady(atol(argv[3]));
    return 0;
}
