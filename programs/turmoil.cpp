// Uses the library while other threads throw, dlopen, allocate and fork. It must simply come to its end.
// `turmoil PLUGIN [outside]`: from outside it is `calor record --heap` that profiles.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <hidebug/hidebug.h>
#include <stdexcept>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

static std::atomic<bool> is_over;
static const char *plugin;

static void check(bool holds, const char *what) {
    if (!holds) std::fprintf(stderr, "%s failed\n", what), _exit(1);
}

static void throws() {
    try {
        throw std::runtime_error(std::string(500, 'x'));
    } catch (const std::exception &) {
    }
}

static void loads() {
    void *handle = dlopen(plugin, RTLD_NOW);
    check(handle && dlclose(handle) == 0, "dlopen");
}

static void allocates() {
    uint64_t context = OH_HiDebug_AcquireAsyncContext();
    OH_HiDebug_PushAsyncContext(context);
    OH_HiTrace_StartTrace("allocate");
    std::vector<std::string> texts(100, std::string(700, 'x'));
    OH_HiTrace_FinishTrace();
    OH_HiDebug_PopAsyncContext(context);
    OH_HiDebug_ReleaseAsyncContext(context);
}

static void forks() {
    int status = 1;
    pid_t child = fork();
    if (child == 0) allocates(), OH_HiDebug_GetAppCpuUsage(), _exit(OH_HiDebug_StopProfiler() != HIDEBUG_RES_PROF_NOT_STARTED);
    while (waitpid(child, &status, 0) < 0) {}
    check(status == 0, "a child");
    usleep(20000);
}

int main(int count, char **words) {
    char path[4096];
    std::vector<std::thread> threads;
    plugin = words[1];
    alarm(240);
    for (auto work : {throws, loads, allocates, forks}) threads.emplace_back([work] { do work(); while (!is_over); });
    check(OH_HiDebug_StartAppTraceCapture(HIDEBUG_TRACE_FLAG_ALL_THREADS, HIDEBUG_TRACE_TAG_OHOS, 1 << 20, path, sizeof path) == 0, "a capture");
    for (auto type : {OH_RES_TYPE_NATIVE, OH_RES_TYPE_CPU, OH_RES_TYPE_FD, OH_RES_TYPE_THREAD}) {
        OH_HiDebug_ResProfilerConfig config = {600, 1, 0, 0, 4096};
        auto started = OH_HiDebug_StartProfiler(type, &config, [](auto *result) { std::puts(result->filePath); });
        check(started == (count > 2 ? HIDEBUG_RES_PROF_CONFLICT : HIDEBUG_RES_PROF_SUCCESS), "starting");
        for (int round = 0; round < 20; round++) {
            OH_HiDebug_SetMallocDispatchTable(OH_HiDebug_GetDefaultMallocDispatchTable());
            std::thread(usleep, 20000).join();
            OH_HiDebug_RestoreMallocDispatchTable();
        }
        check(count > 2 || OH_HiDebug_StopProfiler() == HIDEBUG_RES_PROF_SUCCESS, "stopping");
    }
    is_over = true;
    for (auto &thread : threads) thread.join();
}
