/* What the programs share that must not notice being traced. */
#include "spin.h"
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { BLOCK = 1 << 20, ROUNDS = 150 };
static char block[BLOCK];

static void expect(long got, long wanted, const char *what) {
    if (got == wanted) return;
    printf("%s gave %ld, not %ld (%s)\n", what, got, wanted, strerror(errno));
    exit(1);
}

KEEP void work(long us) { BURN_US(us); }

/* Each child's end sends SIGCHLD, which an untraced thread sleeps through. */
static inline void start_brief_child(void) {
    if (fork() == 0) {
        usleep(300);
        _exit(0);
    }
}

KEEP void deep(void (*job)(void)) {
    char room[200 << 10];
    memset(room, 1, sizeof room);
    job();
    __asm__ volatile("" : : "r"(room) : "memory");
}
