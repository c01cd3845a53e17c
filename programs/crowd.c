/* crowd THREADS MS: the threads start at the same moment, and use MS of CPU time between them. */
#include "spin.h"
#include <pthread.h>

static pthread_barrier_t start;
static long each_us;

KEEP void *worker(void *unused) {
    pthread_barrier_wait(&start);
    BURN_US(each_us);
    return unused;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    pthread_t threads[count];
    each_us = 1000 * atol(argv[argc - 1]) / count;
    pthread_barrier_init(&start, NULL, count);
    for (int index = 0; index < count; index++) pthread_create(&threads[index], NULL, worker, NULL);
    for (int index = 0; index < count; index++) pthread_join(threads[index], NULL);
    return 0;
}
