/* Touches known amounts of memory, without an allocator.
   `pages` holds 20 MB, then 60 MB more for a while, and then 30 MB more. `pages huge` asks for huge pages. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
enum { MB = 1000000, HUGE_PAGE = 2 << 20 };
static int advice;

static char *reserve(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    uintptr_t start = (uintptr_t)mmap(NULL, size + 2 * HUGE_PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    char *aligned = (char *)((start + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE);
    madvise(aligned, size + HUGE_PAGE, advice);
    return aligned;
}

#define TOUCH(name) \
    KEEP static void name(volatile char *start, size_t size) { for (size_t at = 0; at < size; at += 4096) start[at] = 1; }
TOUCH(kept)
TOUCH(given_back)
TOUCH(spike)
TOUCH(later)

int main(int count, char **words) {
    advice = count > 1 && !strcmp(words[1], "huge") ? MADV_HUGEPAGE : MADV_NOHUGEPAGE;
    char *early = reserve(40 * MB), *peak = reserve(60 * MB);
    kept(reserve(20 * MB), 20 * MB);
    given_back(early, 40 * MB);
    madvise(early, 40 * MB + HUGE_PAGE, MADV_DONTNEED);
    usleep(200000);
    spike(peak, 60 * MB);
    usleep(200000);
    munmap(peak, 60 * MB + HUGE_PAGE);
    later(reserve(30 * MB), 30 * MB);
    return 0;
}
