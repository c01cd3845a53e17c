/* split [MS]: spends 60%, 30% and 10% of its time in three functions. */
#include "spin.h"

KEEP void sixty(void) { count_down(6000000); }
KEEP void thirty(void) { count_down(3000000); }
KEEP void ten(void) { count_down(1000000); }

KEEP void round_of_work(void) {
    sixty();
    thirty();
    ten();
    BARRIER();
}

int main(int argc, char **argv) {
    long us = 1000 * (argc > 1 ? atol(argv[1]) : 300);
    while (clock_us(CLOCK_THREAD_CPUTIME_ID) < us) round_of_work();
    return 0;
}
