// Spins in a copy of a function that is in no file, and names that only as it exits, as Java can.
// The file `map` gets the path of its perf map.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

__attribute__((noipa)) static void spin(volatile long *count) { while (*count > 0) --*count; }

int main(void) {
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, (void *)spin, 128);
    __builtin___clear_cache(code, code + 128);
    while (clock() < CLOCKS_PER_SEC * 3 / 2) {
        volatile long count = 1000000;
        ((void (*)(volatile long *))code)(&count);
    }
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w"), *where = fopen("map", "w");
    fprintf(map, "%lx 80 generated\n", (long)code);
    fputs(path, where);
    return 0;
}
