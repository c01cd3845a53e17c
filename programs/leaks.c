/* Allocates known amounts, and knows nothing of Calor. `leaks [kill | fork | exec | wait]` ends in that way. */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
static void *volatile last;
static void *blocks[30000];

/* 20 MB that are never freed, in step with 60 MB that are. */
KEEP static void leak(void) { last = malloc(100); }
KEEP static void churn(void) { free(last = malloc(300)); last = 0; }
KEEP static void nest(int depth) {
    if (depth > 0) nest(depth - 1);
    else for (int at = 0; at < 200000; at++) leak(), churn();
    last = 0;
}

/* 30 MB at once, before the leak. Another thread frees them. */
KEEP static void spike(void) { for (int at = 0; at < 30000; at++) blocks[at] = calloc(10, 100); }
static void *tidy(void *unused) {
    for (int at = 0; at < 30000; at++) free(blocks[at]);
    return unused;
}

/* 5 MB in all, of which 4 MB stay. */
KEEP static void others(void) {
    void *block;
    last = realloc(realloc(NULL, 1000000), 2000000);
    if (realloc(last, (size_t)1 << 62)) abort();
    last = aligned_alloc(64, 1000000);
    if (posix_memalign(&block, 64, 1000000)) abort();
}

KEEP static void in_child(void) { last = malloc(3000000); }

int main(int count, char **words) {
    const char *ending = count > 1 ? words[1] : "";
    pthread_t thread;
    spike();
    pthread_create(&thread, NULL, tidy, NULL);
    pthread_join(thread, NULL);
    nest(40);
    others();
    if (!strcmp(ending, "kill")) raise(SIGKILL);
    if (!strcmp(ending, "exec")) execl("/bin/true", "true", NULL);
    if (!strcmp(ending, "fork") && fork() == 0) in_child(), _exit(0);
    if (!strcmp(ending, "wait")) puts("ready"), fflush(stdout), pause();
    wait(NULL);
    return 0;
}
