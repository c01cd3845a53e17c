#include "check.h"

static _Atomic int idle_tid;

static void *idle(__attribute__((unused)) void *unused) {
    idle_tid = gettid();
    for (;;) pause();
    return NULL;
}

CASE(cpu) {
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    WAIT_UNTIL(idle_tid);
    double cpus = sysconf(_SC_NPROCESSORS_ONLN), before = seconds(CLOCK_BOOTTIME);
    WITHIN(OH_HiDebug_GetAppCpuUsage(), 0, 1);
    HiDebug_ThreadCpuUsagePtr list = OH_HiDebug_GetAppThreadCpuUsage();
    OH_HiDebug_FreeThreadCpuUsage(&list);
    CHECK(list == NULL);
    OH_HiDebug_FreeThreadCpuUsage(&list);
    OH_HiDebug_FreeThreadCpuUsage(NULL);
    double start = seconds(CLOCK_BOOTTIME), used = seconds(CLOCK_PROCESS_CPUTIME_ID);
    burn(0.3);
    usleep(300000);
    double shortest = seconds(CLOCK_BOOTTIME) - start;
    used = seconds(CLOCK_PROCESS_CPUTIME_ID) - used;
    double process = OH_HiDebug_GetAppCpuUsage();
    list = OH_HiDebug_GetAppThreadCpuUsage();
    double least = 0.9 * used / (seconds(CLOCK_BOOTTIME) - before) / cpus, most = 1.5 * used / shortest / cpus;
    WITHIN(process, least, most);
    CHECK(list && list->next && !list->next->next && list->threadId < list->next->threadId);
    for (HiDebug_ThreadCpuUsagePtr it = list; it; it = it->next) {
        CHECK((int)it->threadId == getpid() || (int)it->threadId == idle_tid);
        WITHIN(it->cpuUsage, (int)it->threadId == idle_tid ? 0 : least, (int)it->threadId == idle_tid ? least / 2 : most);
    }

    WITHIN(OH_HiDebug_GetSystemCpuUsage(), 0, 1);
    burn(0.2);
    WITHIN(OH_HiDebug_GetSystemCpuUsage(), 0.0001, 1);
    pretend("/proc/stat", "cpu  100 0 100 700 100 0 0 0 0 0\n");
    usleep(110000);
    OH_HiDebug_GetSystemCpuUsage();
    pretend("/proc/stat", "cpu  120 0 105 770 105 0 0 0 20 0\n");
    usleep(110000);
    IS(OH_HiDebug_GetSystemCpuUsage(), 0.25);
}

CASE(memory) {
    HiDebug_SystemMemInfo system = {0};
    OH_HiDebug_GetSystemMemInfo(&system);
    IS(system.totalMem, number_in("/proc/meminfo", "MemTotal:"));
    WITHIN(system.availableMem, 1, system.totalMem);
    pretend("/proc/meminfo", "MemTotal: 5000000000 kB\nMemFree: 2 kB\nMemAvailable: 3 kB\n");
    OH_HiDebug_GetSystemMemInfo(&system);
    CHECK(system.totalMem == UINT32_MAX && system.freeMem == 2 && system.availableMem == 3);
    pretend("/proc/meminfo", "");
    OH_HiDebug_GetSystemMemInfo(&system);
    IS(system.freeMem, 2);

    HiDebug_NativeMemInfo before, cached, after;
    OH_HiDebug_GetAppNativeMemInfo(&before);
    memset(mmap(NULL, 64 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 32 << 20);
    OH_HiDebug_GetAppNativeMemInfoWithCache(&cached, false);
    CHECK(!memcmp(&before, &cached, sizeof cached));
    OH_HiDebug_GetAppNativeMemInfoWithCache(&after, true);
    WITHIN(after.privateDirty - before.privateDirty, 31 << 10, 40 << 10);
    WITHIN(after.vss - before.vss, 64 << 10, 66 << 10);
    WITHIN(after.vss - number_in("/proc/self/status", "VmSize:"), -1024, 1024);
    WITHIN(after.rss - number_in("/proc/self/smaps_rollup", "Rss:"), -4096, 4096);
    IS(after.rss, after.sharedDirty + after.privateDirty + after.sharedClean + after.privateClean);
    WITHIN(after.pss, after.privateDirty, after.rss);

    OH_HiDebug_GetSystemMemInfo(NULL);
    OH_HiDebug_GetAppNativeMemInfo(NULL);
    OH_HiDebug_GetAppNativeMemInfoWithCache(NULL, true);
    OH_HiDebug_GetAppMemoryLimit(NULL);
}

CASE(limits) {
    HiDebug_MemoryLimit limit;
    pretend("/proc/self/cgroup", "4:cpu,memory:/box/job\n0::/outer/inner\n");
    pretend("/proc/self/mountinfo", "30 1 0:26 / /two rw shared:9 - cgroup2 cgroup2 rw\n"
                                    "31 1 0:27 /box /one rw - cgroup cgroup rw,cpu,memory\n");
    pretend("/two/outer/inner/memory.max", "max\n");
    pretend("/one/job/memory.limit_in_bytes", "9223372036854771712\n");
    OH_HiDebug_GetAppMemoryLimit(&limit);
    CHECK(limit.rssLimit == UINT64_MAX && limit.vssLimit == UINT64_MAX);
    setrlimit(RLIMIT_RSS, &(struct rlimit){3 << 20, RLIM_INFINITY});
    setrlimit(RLIMIT_AS, &(struct rlimit){8ULL << 30, RLIM_INFINITY});
    OH_HiDebug_GetAppMemoryLimit(&limit);
    CHECK(limit.rssLimit == 3 << 10 && limit.vssLimit == 8 << 20);
    pretend("/two/outer/memory.max", "2097152\n");
    OH_HiDebug_GetAppMemoryLimit(&limit);
    IS(limit.rssLimit, 2048);
    pretend("/one/job/memory.limit_in_bytes", "1048576\n");
    OH_HiDebug_GetAppMemoryLimit(&limit);
    IS(limit.rssLimit, 1024);
}

/* The argument is how many KB NVIDIA's library reports. */
CASE(graphics) {
    uint32_t total = 1, nvidia = atoi(argument);
    HiDebug_GraphicsMemorySummary summary;
    IS(OH_HiDebug_GetGraphicsMemory(NULL), 401);
    IS(OH_HiDebug_GetGraphicsMemorySummary(2, NULL), 401);
    IS(OH_HiDebug_GetGraphicsMemory(&total), 0);
    IS(total, nvidia);
    pretend("/proc/thread-self/fdinfo/0", "drm-driver:\txe\ndrm-client-id:\t3\ndrm-resident-vram0:\t2 MiB\n");
    pretend("/proc/thread-self/fdinfo/1", "ino:\t9\nsize:\t8192\nexp_name:\tdrm\n");
    IS(OH_HiDebug_GetGraphicsMemorySummary(0, &summary), 0);
    CHECK(summary.gl == nvidia && summary.graph == 0);
    sleep(2);
    IS(OH_HiDebug_GetGraphicsMemorySummary(2, &summary), 0);
    CHECK(summary.gl == nvidia + 2048 && summary.graph == 8);
    IS(OH_HiDebug_GetGraphicsMemory(&total), 0);
    IS(total, nvidia + 2056);
}

CASE(no_descriptors) {
    uint32_t total;
    HiDebug_GraphicsMemorySummary summary;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
    IS(OH_HiDebug_GetGraphicsMemory(&total), HIDEBUG_TRACE_ABNORMAL);
    IS(OH_HiDebug_GetGraphicsMemorySummary(2, &summary), HIDEBUG_TRACE_ABNORMAL);
    IS(OH_HiDebug_GetSystemCpuUsage() + OH_HiDebug_GetAppCpuUsage(), 0);
    CHECK(OH_HiDebug_GetAppThreadCpuUsage() == NULL);
}
