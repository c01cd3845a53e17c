/* turns TURN_US MS: the worst case for joining. Two callers take turns above the same deep recursion,
   whose bytes are the same under both. Only the leaf tells which caller a sample truly had. */
#include "spin.h"

static long turn_us, leaf_us;
static void (*volatile leaf)(void);

#define SPIN() for (leaf_us = clock_us(CLOCK_MONOTONIC) + turn_us; clock_us(CLOCK_MONOTONIC) < leaf_us;) count_down(20000)
KEEP void leaf_a(void) { SPIN(); }
KEEP void leaf_b(void) { SPIN(); }

KEEP void descend(long frames) {
    volatile char room[256];
    room[0] = 1;
    if (frames > 1) descend(frames - 1); else leaf();
    room[1] = room[0];
}

KEEP void caller_a(void) { leaf = leaf_a; descend(500); BARRIER(); }
KEEP void caller_b(void) { leaf = leaf_b; descend(500); BARRIER(); }

int main(int argc, char **argv) {
    static long end;
    turn_us = atol(argv[1]);
    for (end = clock_us(CLOCK_MONOTONIC) + 1000 * atol(argv[argc - 1]); clock_us(CLOCK_MONOTONIC) < end;) {
        caller_a();
        caller_b();
    }
    return 0;
}
