/* costs [without] CASE: a second of one well-known cost, or of its like without the cost. */
#include "spin.h"
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (16 << 20)
#define UNTIL_DONE while (clock_us(CLOCK_THREAD_CPUTIME_ID) < 1000000)
#define REPEAT(times) UNTIL_DONE for (int round = 0; round < (times); round++)

static char first[SIZE], second[SIZE];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Each costly step is followed by `work` steps of computing. */
KEEP void allocating(long work) {
    REPEAT(work ? 1 : 100000) {
        free(malloc(2000 + round % 64));
        count_down(work);
    }
}

KEEP void copying(long work) {
    REPEAT(work ? 1 : 100) {
        memcpy(first, second, 1 << 18);
        count_down(work);
    }
}

/* Reading maps the page of zeros. Writing would take new pages, which a hypervisor may be slow to supply. */
KEEP void faulting(int afresh) {
    volatile char *memory = NULL;
    REPEAT(afresh ? 1 : 100) {
        if (afresh && memory) munmap((void *)memory, SIZE);
        if (afresh || !memory) memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (afresh) madvise((void *)memory, SIZE, MADV_NOHUGEPAGE);
        for (long at = 0; at < SIZE; at += 4096) (void)memory[at];
    }
}

KEEP void *locking(void *work) {
    REPEAT(work ? 1 : 100000) {
        pthread_mutex_lock(&lock);
        pthread_mutex_unlock(&lock);
        count_down((long)work);
    }
    return NULL;
}

/* The same function on two threads, for as many milliseconds as each is given. */
KEEP void *sharing(void *milliseconds) {
    while (clock_us(CLOCK_THREAD_CPUTIME_ID) < 1000 * (long)milliseconds) count_down(500000);
    return NULL;
}

KEEP void reading(long size) {
    int source = open(size == 1 ? "/dev/zero" : "/dev/urandom", O_RDONLY);
    REPEAT(size == 1 ? 10000 : 1) if (read(source, first, size) < 0) exit(1);
}

int main(int argc, char **argv) {
    const char *name = argv[argc - 1];
    long work = argc > 2 ? 5000000 : 0;
    pthread_t other;
    if (!strcmp(name, "allocator")) {
        allocating(work);
    } else if (!strcmp(name, "copying")) {
        copying(work);
    } else if (!strcmp(name, "faults")) {
        faulting(!work);
    } else if (!strcmp(name, "calls")) {
        reading(work ? 1 << 20 : 1);
    } else if (!strcmp(name, "locks")) {
        pthread_create(&other, NULL, locking, (void *)work);
        locking((void *)work);
        pthread_join(other, NULL);
    } else if (!strcmp(name, "thread")) {
        pthread_create(&other, NULL, sharing, (void *)(work ? 1000L : 40L));
        sharing((void *)1000L);
        pthread_join(other, NULL);
    } else {
        return 2;
    }
    return 0;
}
