/* faults PAGES: takes that many page faults, three quarters of them in one function and the rest in another. */
#include "spin.h"
#include <sys/mman.h>
#include <unistd.h>

static inline __attribute__((always_inline)) void touch(long pages) {
    long size = sysconf(_SC_PAGESIZE);
    volatile char *memory = mmap(NULL, pages * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) exit(1);
    madvise((void *)memory, pages * size, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++) {
        memory[page * size] = 1;
        count_down(20000);
    }
}

KEEP void most(long pages) { touch(pages); }

KEEP void rest(long pages) { touch(pages); }

int main(int argc, char **argv) {
    long pages = atol(argv[argc - 1]);
    most(pages / 4 * 3);
    rest(pages / 4);
    return 0;
}
