/* hard CASE: one of the stacks that unwinders get wrong. Each case works for about 300 ms. */
#include "spin.h"
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#ifndef WORK_US
#define WORK_US 300000
#endif

KEEP void leaf(void) { BURN_US(WORK_US); }
KEEP void plain(void) { leaf(); BARRIER(); }

/* Arrays whose pages are never touched: one above the leaf, and one in the leaf itself. */
KEEP void array_above(void) {
    volatile char array[32768];
    leaf();
    __asm__ volatile("" : : "r"(array) : "memory");
}
KEEP void array_leaf(void) {
    volatile char array[300000];
    for (long steps = 2000L * WORK_US; steps > 0; steps--) __asm__ volatile("" : : "r"(array));
}
KEEP void array_within(void) { array_leaf(); BARRIER(); }

/* Its frame is found by a DWARF expression. */
KEEP void realigned(long size) {
    volatile char aligned[64] __attribute__((aligned(64))), varying[size];
    aligned[0] = varying[0] = 1;
    leaf();
    aligned[0] = varying[0] + aligned[0];
}

static volatile sig_atomic_t handled;
KEEP void handler(int signal) { leaf(); handled = signal; }
KEEP void interrupted(void) { while (!handled) {} }
KEEP void signalled(int flags) {
    stack_t stack = {.ss_sp = malloc(65536), .ss_size = 65536};
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    struct itimerval timer = {.it_value.tv_usec = 20000};
    sigaltstack(&stack, NULL);
    sigaction(SIGVTALRM, &action, NULL);
    setitimer(ITIMER_VIRTUAL, &timer, NULL);
    interrupted();
    BARRIER();
}

KEEP void in_vdso(void) {
    struct timespec now;
    while (clock_us(CLOCK_THREAD_CPUTIME_ID) < WORK_US)
        for (int call = 0; call < 10000; call++) clock_gettime(CLOCK_MONOTONIC, &now);
}

KEEP void through_plt(void) {
    while (clock_us(CLOCK_THREAD_CPUTIME_ID) < 2 * WORK_US)
        for (int call = 0; call < 100000; call++) __asm__ volatile("" : : "r"(labs(call)));
}

/* The return address in `last_call` is past its end, perhaps the first byte of `neighbour`. */
KEEP __attribute__((noreturn)) void never_returns(void) { leaf(); exit(0); }
KEEP void last_call(void) { never_returns(); }
KEEP void neighbour(void) { BARRIER(); }

KEEP void forked(void) {
    if (fork() == 0) { leaf(); _exit(0); }
    wait(NULL);
}
KEEP void vforked(void) {
    if (vfork() == 0) { leaf(); _exit(0); }
    wait(NULL);
}

KEEP void coroutine(void) { leaf(); BARRIER(); }
/* Its stack lies inside the resumer's, and the frame pointer still points to a real frame there. */
KEEP __attribute__((optimize("no-omit-frame-pointer"))) void resumer(void) {
    char stack[32768];
    ucontext_t here, there;
    memset(stack, 0, sizeof stack);
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    there.uc_link = &here;
    makecontext(&there, coroutine, 0);
    swapcontext(&here, &there);
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "plain";
    if (!strcmp(name, "plain")) plain();
    else if (!strcmp(name, "array-above")) array_above();
    else if (!strcmp(name, "array-within")) array_within();
    else if (!strcmp(name, "realigned")) realigned(argc * 100);
    else if (!strcmp(name, "signal")) signalled(0);
    else if (!strcmp(name, "alternate-stack")) signalled(SA_ONSTACK);
    else if (!strcmp(name, "vdso")) in_vdso();
    else if (!strcmp(name, "plt")) through_plt();
    else if (!strcmp(name, "fork")) forked();
    else if (!strcmp(name, "vfork")) vforked();
    else if (!strcmp(name, "coroutine")) resumer();
    else if (!strcmp(name, "noreturn")) last_call();
    else if (!strcmp(name, "exec")) execl(argv[0], argv[0], "plain", (char *)NULL);
    else if (!strcmp(name, "crash")) { plain(); raise(SIGSEGV); }
    else if (!strcmp(name, "delete-self")) { unlink(argv[0]); plain(); }
    else return 2;
    return 0;
}
