/* phases: busy in one function after another. SIGUSR1 makes it go on to the next. */
#include "spin.h"
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t phase;

static void advance(int signal) { phase += signal == SIGUSR1; }

#define PHASE(name, number) \
    KEEP void name(void) { \
        while (phase == number) count_down(100000); \
    }

PHASE(first, 0)
PHASE(second, 1)
PHASE(third, 2)
PHASE(fourth, 3)

int main(void) {
    signal(SIGUSR1, advance);
    alarm(120);
    puts("ready");
    fflush(stdout);
    first();
    second();
    third();
    fourth();
    return 0;
}
