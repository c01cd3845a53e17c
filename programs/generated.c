/* Spins for 0.2 s of CPU time in code that has no file, and leaves a perf map for it. The map is backdated by as
   many seconds as the argument says, as if an earlier process of the same id had written it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Counts its argument down to zero. */
#ifdef __x86_64__
static const unsigned char CODE[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#else
static const unsigned CODE[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#endif

int main(int count, char **words) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, CODE, sizeof CODE);
    __builtin___clear_cache(code, code + sizeof CODE);

    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%p %zx named_by_the_map\n", code, sizeof CODE);
    fclose(map);
    struct timespec then;
    clock_gettime(CLOCK_REALTIME, &then);
    then.tv_sec -= atoi(words[1]);
    utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0);

    puts(path);
    fflush(stdout);
    getchar();
    while (clock() < CLOCKS_PER_SEC / 5) ((void (*)(long))code)(1000000);
}
