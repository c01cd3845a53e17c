/* Moves all of its text onto other memory at the same address, as programs do to get huge pages. It then says so, and works
   for as many milliseconds as the second argument says. The first is "anonymous" or "memfd". */
#include "../spin.h"
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern char _init[], etext[];

KEEP void leaf(long ms) { BURN_US(1000 * ms); }

KEEP void middle(long ms) {
    leaf(ms);
    BARRIER();
}

int main(int count, char **words) {
    if (count != 3) return 2;
    long page = sysconf(_SC_PAGESIZE);
    char *text = (char *)((long)_init & -page);
    size_t bytes = (etext - text + page - 1) & -page;

    int file = strcmp(words[1], "memfd") == 0 ? memfd_create("text", 0) : -1;
    if (file >= 0 && ftruncate(file, bytes) != 0) return 1;
    char *copy = mmap(NULL, bytes, PROT_READ | PROT_WRITE, file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);
    memcpy(copy, text, bytes);
    __builtin___clear_cache(copy, copy + bytes);
    /* The copy takes the text's place in one step. The kernel tells a profiler only of the change of protection. */
    if (mprotect(copy, bytes, PROT_READ | PROT_EXEC) != 0) return 1;
    if (mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, text) != text) return 1;
    if (mprotect(text, bytes, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) return 1;

    puts("moved");
    fflush(stdout);
    middle(atol(words[2]));
    return 0;
}
