/* Fills two blocks, each of which has 400 ordinary pages and then a huge one. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
enum { HUGE_PAGE = 2 << 20, HEAD = 400 * 4096 };

static char *reserve(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    uintptr_t start = (uintptr_t)mmap(NULL, 3 * HUGE_PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    char *huge = (char *)((start / HUGE_PAGE + 2) * HUGE_PAGE);
    madvise(huge - HUGE_PAGE, HUGE_PAGE, MADV_NOHUGEPAGE);
    madvise(huge, HUGE_PAGE, MADV_HUGEPAGE);
    return huge - HEAD;
}

#define FILL(name) KEEP static int name(char *start) { return *(char *)memset(start, 1, HEAD + HUGE_PAGE); }
FILL(first)
FILL(second)

int main(void) {
    usleep(300000);
    first(reserve());
    usleep(300000);
    second(reserve());
    usleep(100000);
    return 0;
}
