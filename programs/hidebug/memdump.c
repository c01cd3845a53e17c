#include "check.h"

static _Atomic int asked[3];

static bool describe(int32_t fd, OH_HiDebug_MemListenerType tag, bool may_report, const char *argument) {
    dprintf(fd, "cache: %d %d %s\n", tag, may_report, argument);
    asked[tag]++;
    return true;
}

static bool complain(int32_t fd, __attribute__((unused)) OH_HiDebug_MemListenerType tag,
                     __attribute__((unused)) bool may_report, const char *argument) {
    return dprintf(fd, "pool\n") > 0 && strcmp(argument, "fail");
}

static void child(void) {
    IS(OH_HiDebug_UnregisterMemDumpListener("cache"), 401);
    IS(OH_HiDebug_RegisterMemDumpListener("cache", describe) + OH_HiDebug_UnregisterMemDumpListener("cache"), 0);
}

CASE(listeners) {
    pretend("/proc/self/cgroup", "");
    pretend("/proc/meminfo", "MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable: 50 kB\n");
    CHECK(OH_HiDebug_RegisterMemDumpListener(NULL, describe) == 401 && OH_HiDebug_RegisterMemDumpListener("a", NULL) == 401);
    CHECK(OH_HiDebug_UnregisterMemDumpListener(NULL) == 401 && OH_HiDebug_UnregisterMemDumpListener("a") == 401);
    IS(OH_HiDebug_RegisterMemDumpListener("gone", describe) + OH_HiDebug_UnregisterMemDumpListener("gone"), 0);
    WAIT_UNTIL(number_in("/proc/self/status", "Threads:") == 1);
    IS(OH_HiDebug_RegisterMemDumpListener("cache", describe) + OH_HiDebug_RegisterMemDumpListener("pool", complain), 0);
    IS(OH_HiDebug_RegisterMemDumpListener("cache", complain), 401);
    IS(in_child(child), 0);
    puts("ready");
    if (strcmp(argument, "pressure")) pause();

    usleep(1500000);
    IS(asked[OH_HIDEBUG_RUNNING_GC] + asked[OH_HIDEBUG_DUMP_SNAPSHOT], 0);
    setrlimit(RLIMIT_RSS, &(struct rlimit){32 << 20, 32 << 20});
    memset(malloc(32 << 20), 1, 32 << 20);
    WAIT_UNTIL(asked[OH_HIDEBUG_DUMP_SNAPSHOT]);
    IS(asked[OH_HIDEBUG_RUNNING_GC], 1);
}
