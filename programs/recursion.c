/* recursion FRAMES BYTES MS [VISIT_US]: works below FRAMES frames of about BYTES each, and goes back to
   main after each visit. */
#include "spin.h"
#include <alloca.h>
#include <string.h>

static long frame_bytes, visit_us;

KEEP void leaf(void) { BURN_US(visit_us); }

KEEP void descend(long frames) {
    void *room = memset(alloca(frame_bytes), 1, frame_bytes);
    if (frames > 1) descend(frames - 1); else leaf();
    __asm__ volatile("" : : "r"(room) : "memory");
}

int main(int argc, char **argv) {
    long us = 1000 * atol(argv[3]);
    frame_bytes = atol(argv[2]);
    visit_us = argc > 4 ? atol(argv[4]) : 50000;
    while (clock_us(CLOCK_THREAD_CPUTIME_ID) < us) descend(atol(argv[1]));
    return 0;
}
