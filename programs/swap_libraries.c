/* swap_libraries [copy] MS: opens first.so and other.so in turn, which are alike and so get one address. Each is called
   through a function of its own. With `copy`, each is written over hot.so, and runs from there for longer. With -DWORK=NAME, this is the source of such a library. */
#include "spin.h"

#ifdef WORK
KEEP void WORK(void) { BURN_US(3000); }
#else
#include <dlfcn.h>
#include <stdio.h>

static int copies;

static void copy(const char *source, const char *target) {
    static char bytes[1 << 20];
    FILE *from = fopen(source, "r"), *to = fopen(target, "w");
    fwrite(bytes, 1, fread(bytes, 1, sizeof bytes, from), to);
    fclose(from);
    fclose(to);
}

static inline __attribute__((always_inline)) void call(const char *path, const char *name) {
    if (copies) copy(path, "hot.so");
    void *library = dlopen(copies ? "./hot.so" : path, RTLD_NOW);
    for (int round = 0; round < (copies ? 50 : 1); round++) ((void (*)(void))dlsym(library, name))();
    dlclose(library);
    BARRIER();
}

KEEP void call_first(void) { call("./first.so", "in_first"); }
KEEP void call_other(void) { call("./other.so", "in_other"); }

int main(int argc, char **argv) {
    copies = argc > 2;
    for (long end = clock_us(CLOCK_THREAD_CPUTIME_ID) + 1000 * atol(argv[argc - 1]); clock_us(CLOCK_THREAD_CPUTIME_ID) < end;) {
        call_first();
        call_other();
    }
    return 0;
}
#endif
