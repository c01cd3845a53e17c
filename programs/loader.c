/* loader ROUNDS LIBRARY...: loads each library, prints where its `run` is, calls that, and unloads it. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    for (int index = 2; index < argc; index++) {
        void *library = dlopen(argv[index], RTLD_NOW);
        if (!library) return 1;
        void (*run)(void) = (void (*)(void))dlsym(library, "run");
        printf("%p\n", (void *)run);
        fflush(stdout);
        for (int round = atoi(argv[1]); round > 0; round--) run();
        dlclose(library);
    }
    return 0;
}
