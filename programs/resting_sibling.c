/* resting_sibling writing|sleeping|reading: the first thread works until its standard input ends, while another is stuck in
   a large write, a long sleep, or a read whose descriptor has since become another pipe's. The write must then be whole,
   and the read must have taken nothing from that pipe. */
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

KEEP void *read_byte(void *unused) {
    expect(read(ends[0], block, 1), -1, "the read of the first pipe");
    return unused;
}

static void replace_pipe(void) {
    int other[2];
    usleep(100000);
    expect(pipe(other), 0, "pipe");
    expect(dup2(other[0], ends[0]), ends[0], "dup2");
    expect(write(other[1], "x", 1), 1, "write");
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    int is_writing = strcmp(argv[1], "writing") == 0, is_reading = strcmp(argv[1], "reading") == 0;
    pthread_t thread;
    expect(pipe(ends), 0, "pipe");
    pthread_create(&thread, NULL, is_writing ? write_block : is_reading ? read_byte : nap, NULL);
    if (is_reading) replace_pipe();
    usleep(50000);
    puts("ready");
    fflush(stdout);
    struct pollfd input = {.fd = 0, .events = POLLIN};
    while (poll(&input, 1, 0) == 0) work(10000);
    if (!is_writing) return 0;
    while (read(ends[0], block, BLOCK) > 0) {}
    return pthread_join(thread, NULL);
}
