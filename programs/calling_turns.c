/* calling_turns: a thread that sleeps between turns of about 2.5 ms, in which it makes a short system call every microsecond
   or two. `first` and `last` each do a fifth of a turn's work, and `middle` the rest. */
#include "spin.h"
#include <unistd.h>

enum { FIFTH_US = 500, TURNS = 1000 };

KEEP void call_often(long calls) {
    for (; calls > 0; calls--) count_down(4000), getppid();
}

KEEP void first(long calls) { call_often(calls); BARRIER(); }
KEEP void middle(long calls) { call_often(3 * calls); BARRIER(); }
KEEP void last(long calls) { call_often(calls); BARRIER(); }

int main(void) {
    enum { TRIAL_CALLS = 20000 };
    long start = clock_us(CLOCK_THREAD_CPUTIME_ID);
    call_often(TRIAL_CALLS);
    long calls = TRIAL_CALLS * FIFTH_US / (clock_us(CLOCK_THREAD_CPUTIME_ID) - start);
    for (int turn = 0; turn < TURNS; turn++) {
        usleep(500);
        first(calls);
        middle(calls);
        last(calls);
    }
    return 0;
}
