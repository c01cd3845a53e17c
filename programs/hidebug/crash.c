#include "check.h"

static char *guarded;

KEEP static void stumble(volatile char *place) { *place = 1; }
KEEP static int overflow(volatile char *outer) {
    volatile char inner[200] = {*outer};
    return guarded ? 0 : overflow(inner) + inner[1];
}

static void leave(int signal, siginfo_t *info, __attribute__((unused)) void *context) {
    if (guarded && info->si_addr == guarded) mprotect(guarded, 4096, PROT_WRITE);
    else if (guarded) sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    else _exit(info->si_addr == (void *)24 ? 42 : 43);
}

static void *wait_forever(void *unused) {
    OH_HiDebug_SetCrashObj(HIDEBUG_CRASHOBJ_STRING, "another thread's");
    pause();
    return unused;
}

KEEP static void damage_heap(void) {
    char *volatile block = malloc(5000), *volatile next = malloc(5000);
    free(block);
    memset(block, 0x41, 5100);
    free(next);
}

CASE(crash) {
    uint64_t words[8] = {0x1122334455667788, 2, 3, 4, 5, 6, 7, 0xff};
    pthread_t thread;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (!strcmp(argument, "handled") || !strcmp(argument, "survived") || !strcmp(argument, "later"))
        sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = leave, .sa_flags = SA_SIGINFO}, NULL);
    CHECK(OH_HiDebug_SetCrashObj(HIDEBUG_CRASHOBJ_STRING, "order 17\n\033[2J") == 0);
    CHECK(OH_HiDebug_SetCrashObj(HIDEBUG_CRASHOBJ_STRING, NULL) == 0 && OH_HiDebug_SetCrashObj(6, words) == 0);
    uint64_t text = OH_HiDebug_SetCrashObj(HIDEBUG_CRASHOBJ_MEMORY_64B, words);
    CHECK(OH_HiDebug_SetCrashObj(HIDEBUG_CRASHOBJ_MEMORY_64B, words) == (1ULL << 56 | (uintptr_t)words));
    pthread_create(&thread, NULL, wait_forever, NULL);
    if (!strcmp(argument, "heap")) damage_heap();
    OH_HiDebug_ResetCrashObj(text);
    if (!strcmp(argument, "overflow")) overflow("");
    if (!strcmp(argument, "sent")) raise(SIGBUS);
    if (!strcmp(argument, "dangling")) OH_HiDebug_SetCrashObj(HIDEBUG_CRASHOBJ_STRING, (void *)0x7eadbeef0000);
    if (!strcmp(argument, "survived") || !strcmp(argument, "later")) {
        guarded = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int round = 0; round < 1000; round++) stumble(guarded), mprotect(guarded, 4096, PROT_NONE);
        if (!strcmp(argument, "survived")) return;
    }
    stumble((char *)24);
    RETURNS();
}
