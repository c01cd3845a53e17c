/* Allocates in places that have 2 KB of stack left: a thread, a coroutine, the same in a forked child, and a
   signal handler. That is enough for malloc itself. */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

enum { ROOM = 2048, STACK = 256 << 10, GUARD = 64 << 10 };

static char *stack_bottom;

static void *new_stack(void) {
    char *start = mmap(NULL, GUARD + STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(start + GUARD, STACK, PROT_READ | PROT_WRITE);
    return stack_bottom = start + GUARD;
}

static inline __attribute__((always_inline)) void allocate_at_the_bottom(void) {
    char *volatile filler = alloca((char *)__builtin_frame_address(0) - stack_bottom - ROOM);
    filler[0] = 0;
    for (int round = 0; round < 10; round++) {
        void *volatile block = malloc(200000);
        free(block);
    }
}

__attribute__((noipa)) static void *in_thread(void *unused) {
    allocate_at_the_bottom();
    return unused;
}

__attribute__((noipa)) static void in_coroutine(void) { allocate_at_the_bottom(); }

__attribute__((noipa)) static void in_forked_coroutine(void) { allocate_at_the_bottom(); }

__attribute__((noipa)) static void in_handler(int number) { allocate_at_the_bottom(); }

static void run_coroutine(void (*function)(void)) {
    static ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = new_stack(), .ss_size = STACK};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, function, 0);
    swapcontext(&caller, &coroutine);
}

int main(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, new_stack(), STACK);
    pthread_create(&thread, &attributes, in_thread, NULL);
    pthread_join(thread, NULL);

    run_coroutine(in_coroutine);

    sigaltstack(&(stack_t){.ss_sp = new_stack(), .ss_size = STACK}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = in_handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);

    if (fork() == 0) {
        run_coroutine(in_forked_coroutine);
        _exit(0);
    }
    int status;
    wait(&status);
    printf("the child's status is %d\n", status);
}
