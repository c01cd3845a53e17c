/* swap_libraries MS: opens first.so and other.so in turn, which are alike and so get one address. Each is called
   through a function of its own. With -DWORK=NAME, this is the source of such a library. */
#include "spin.h"

#ifdef WORK
KEEP void WORK(void) { BURN_US(3000); }
#else
#include <dlfcn.h>

static inline __attribute__((always_inline)) void call(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(library, name))();
    dlclose(library);
    BARRIER();
}

KEEP void call_first(void) { call("./first.so", "in_first"); }
KEEP void call_other(void) { call("./other.so", "in_other"); }

int main(int argc, char **argv) {
    for (long end = clock_us(CLOCK_THREAD_CPUTIME_ID) + 1000 * atol(argv[argc - 1]); clock_us(CLOCK_THREAD_CPUTIME_ID) < end;) {
        call_first();
        call_other();
    }
    return 0;
}
#endif
