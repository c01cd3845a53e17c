#include "check.h"
#include <dlfcn.h>

/* Calls with this size are counted, so that others' calls do not matter. */
#define MARK 12345
#define DEFAULT OH_HiDebug_GetDefaultMallocDispatchTable()

static _Atomic int calls[6], is_over;
static void *volatile watched;

static void *my_malloc(size_t size) {
    free(malloc(1)); /* This would deadlock on OpenHarmony. */
    return (void)(calls[0] += size == MARK), DEFAULT->malloc(size);
}
static void *my_calloc(size_t count, size_t size) { return (void)(calls[1] += size == MARK), DEFAULT->calloc(count, size); }
static void *my_realloc(void *old, size_t size) { return (void)(calls[2] += size == MARK), DEFAULT->realloc(old, size); }
static void my_free(void *block) { (void)(calls[3] += block && block == watched), DEFAULT->free(block); }
static int my_munmap(void *at, size_t size) { return (void)(calls[5] += size == MARK), DEFAULT->munmap(at, size); }
static void *my_mmap(void *at, size_t size, int access, int flags, int fd, off_t offset) {
    return (void)(calls[4] += size == MARK), DEFAULT->mmap(at, size, access, flags, fd, offset);
}
static HiDebug_MallocDispatch table = {my_malloc, my_calloc, my_realloc, my_free, my_mmap, my_munmap};

static void use_all(void) {
    free(calloc(1, MARK));
    free(watched = realloc(malloc(MARK), MARK));
    watched = NULL;
    munmap(mmap(NULL, MARK, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), MARK);
}

static void *churn(__attribute__((unused)) void *unused) {
    while (!is_over) use_all();
    return NULL;
}

CASE(dispatch) {
    static char text[MARK];
    IS(OH_HiDebug_SetMallocDispatchTable(NULL), 401);
    OH_HiDebug_RestoreMallocDispatchTable();
    IS(OH_HiDebug_SetMallocDispatchTable(&table), 0);
    use_all();
    for (int at = 0; at < 6; at++) IS(calls[at], 1);
    /* From within the C library, and from one that is loaded afterwards. */
    free(strdup(memset(text, 'x', MARK - 1)));
    IS(calls[0], 2);
    void *(*new)(size_t) = (void *(*)(size_t))dlsym(dlopen("libstdc++.so.6", RTLD_NOW), "_Znwm");
    free(new(MARK));
    IS(calls[0], 3);
    IS(OH_HiDebug_SetMallocDispatchTable(&(HiDebug_MallocDispatch){.calloc = DEFAULT->calloc}), 0);
    use_all();
    CHECK(calls[0] == 4 && calls[1] == 1);
    OH_HiDebug_RestoreMallocDispatchTable();
    use_all();
    CHECK(calls[0] == 4 && calls[2] == 2 && calls[3] == 2 && calls[4] == 2 && calls[5] == 2);
}

CASE(dispatch_threads) {
    pthread_t threads[3];
    for (int at = 0; at < 3; at++) pthread_create(threads + at, NULL, churn, NULL);
    for (int round = 0; round < 100000 || calls[0] < 1000; round++) {
        IS(OH_HiDebug_SetMallocDispatchTable(&table), 0);
        OH_HiDebug_RestoreMallocDispatchTable();
    }
    is_over = 1;
    for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
}
