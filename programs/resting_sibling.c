/* resting_sibling writing|sleeping: the first thread works until its standard input ends, while another is stuck in a large
   write or in a long sleep. The write must then be whole. */
#include "unaware.h"
#include <poll.h>
#include <pthread.h>

static int ends[2];

KEEP void *write_block(void *unused) {
    expect(write(ends[1], block, BLOCK), BLOCK, "write");
    close(ends[1]);
    return unused;
}

KEEP void *nap(void *unused) {
    sleep(1000);
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    int is_writing = strcmp(argv[1], "writing") == 0;
    pthread_t thread;
    expect(pipe(ends), 0, "pipe");
    pthread_create(&thread, NULL, is_writing ? write_block : nap, NULL);
    work(20000);
    puts("ready");
    fflush(stdout);
    struct pollfd input = {.fd = 0, .events = POLLIN};
    while (poll(&input, 1, 0) == 0) work(10000);
    if (!is_writing) return 0;
    while (read(ends[0], block, BLOCK) > 0) {}
    return pthread_join(thread, NULL);
}
