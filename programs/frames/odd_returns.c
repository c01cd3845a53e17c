/* odd_returns CASE: spends its time where a function is being left in an unusual way. */
#include "../spin.h"
#include <signal.h>
#include <string.h>

KEEP long seventh(volatile char *room, long b, long c, long d, long e, long f, long g) { return g; }

/* With an aligned local and an argument on the stack, gcc realigns the stack through another register. */
KEEP void realigning(void) {
    volatile char room[64] __attribute__((aligned(32)));
    seventh(room, 2, 3, 4, 5, 6, 7);
}

KEEP void target(void) {}
static void (*volatile pointer)(void) = target;

KEEP void jumping(void) {
    pointer();
    BARRIER();
}

KEEP void handler(int number) {}

KEEP void signalling(void) {
    raise(SIGUSR1);
    BARRIER();
}

KEEP void inner(const char *name) {
    int realigns = strcmp(name, "realigning") == 0, jumps = strcmp(name, "jumping") == 0;
    for (int round = 0; round < 5000; round++) realigns ? realigning() : jumps ? jumping() : signalling();
}

KEEP void middle(const char *name) {
    inner(name);
    BARRIER();
}

KEEP void outer(const char *name) {
    middle(name);
    BARRIER();
}

int main(int argc, char **argv) {
    signal(SIGUSR1, handler);
    while (clock_us(CLOCK_THREAD_CPUTIME_ID) < 800000) outer(argv[1]);
}
