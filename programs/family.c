/* family MILLISECONDS: two named threads and a child process, each busy in a function of its own for that
   much CPU time. Prints the ids of the threads and of the child once all are running. */
#include "spin.h"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static long length_us;
static _Atomic pid_t ids[2];

KEEP void *in_alpha(void *unused) {
    prctl(PR_SET_NAME, "alpha");
    ids[0] = gettid();
    BURN_US(length_us);
    return unused;
}

KEEP void *in_beta(void *unused) {
    prctl(PR_SET_NAME, "beta");
    ids[1] = gettid();
    BURN_US(length_us);
    return unused;
}

KEEP void in_child(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "kid");
    BURN_US(length_us);
}

int main(int argc, char **argv) {
    pthread_t alpha, beta;
    length_us = 1000 * atol(argv[argc - 1]);
    pid_t child = fork();
    if (child == 0) {
        in_child();
        _exit(0);
    }
    pthread_create(&alpha, NULL, in_alpha, NULL);
    pthread_create(&beta, NULL, in_beta, NULL);
    while (!ids[0] || !ids[1]) usleep(1000);
    printf("%d %d %d\n", ids[0], ids[1], child);
    fflush(stdout);
    pthread_join(alpha, NULL);
    pthread_join(beta, NULL);
    return waitpid(child, NULL, 0) != child;
}
