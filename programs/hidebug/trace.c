#include "check.h"

#define ALL HIDEBUG_TRACE_FLAG_ALL_THREADS
#define NET HIDEBUG_TRACE_TAG_NET
#define START(flag, tags, limit) OH_HiDebug_StartAppTraceCapture(flag, tags, limit, path, sizeof path)

static char path[4096];
static _Atomic int answers;

static void *finish(__attribute__((unused)) void *unused) {
    OH_HiTrace_FinishAsyncTrace("fetch", 7);
    return NULL;
}

static void child(void) {
    OH_HiTrace_CountTrace("from a child", 1);
    IS(OH_HiDebug_StopAppTraceCapture(), HIDEBUG_NO_TRACE_RUNNING);
}

static char *mark(HiDebug_TraceFlag flag) {
    pthread_t thread;
    OH_HiTrace_CountTrace("too early", 1);
    IS(START(flag, NET, UINT32_MAX), 0);
    IS(START(flag, NET, 1000), HIDEBUG_TRACE_CAPTURED_ALREADY);
    OH_HiTrace_StartTrace("outer");
    OH_HiTrace_StartAsyncTrace("fetch", 7);
    OH_HiTrace_StartTrace("in|ner\n");
    usleep(30000);
    OH_HiTrace_FinishTrace();
    OH_HiTrace_StartTrace(NULL);
    OH_HiTrace_FinishTrace();
    pthread_create(&thread, NULL, finish, NULL);
    pthread_join(thread, NULL);
    IS(in_child(child), 0);
    OH_HiTrace_FinishTrace();
    CHECK(Calor_SetThreadTraceTags(HIDEBUG_TRACE_TAG_AUDIO) == CALOR_TRACE_TAG_APP);
    OH_HiTrace_CountTrace("not asked for", 1);
    Calor_SetThreadTraceTags(NET | HIDEBUG_TRACE_TAG_AUDIO);
    OH_HiTrace_CountTrace("queue", -5000000000);
    Calor_SetThreadTraceTags(CALOR_TRACE_TAG_APP);
    IS(OH_HiDebug_StopAppTraceCapture(), 0);
    char *text = contents(path);
    CHECK(!strstr(text, "too early") && !strstr(text, "from a child") && !strstr(text, "not asked for"));
    return text;
}

CASE(trace) {
    char expected[200], *text = mark(HIDEBUG_TRACE_FLAG_MAIN_THREAD);
    CHECK(strstr(text, "entries-written: 8/8 ") && !strstr(text, " F|"));
    text = mark(ALL);
    CHECK(!strncmp(text, "# tracer: nop\n", 14) && strstr(text, "entries-written: 9/9 "));
    sprintf(expected, "\n         hidebug-%-7d (%7d) [", getpid(), getpid());
    CHECK(strstr(text, expected));
    WITHIN(seconds(CLOCK_BOOTTIME) - number_in(path, "] .... "), 0.03, 100);
    const char *payloads[] = {"B|%d|H:outer|I62\n", "E|%d|I62\n", "S|%d|H:fetch|7|I62\n", "F|%d|H:fetch|7|I62\n",
                              "C|%d|H:queue|-5000000000|I2335\n"};
    for (int at = 0; at < 5; at++) sprintf(expected, payloads[at], getpid()), CHECK(strstr(text, expected));
    CHECK(!strcmp(path, realpath(path, NULL)));
    puts(path);
}

CASE(trace_errors) {
    IS(OH_HiDebug_StopAppTraceCapture(), HIDEBUG_NO_TRACE_RUNNING);
    IS(OH_HiDebug_StartAppTraceCapture(ALL, NET, 1000, NULL, 4096), 401);
    IS(OH_HiDebug_StartAppTraceCapture(ALL, NET, 1000, path, 5), 401);
    CHECK(START(3, NET, 1000) == 401 && START(ALL, NET, 0) == 401);
    CHECK(START(ALL, 1, 1000) == 401 && START(ALL, NET | 1ULL << 63, 1000) == 401);

    /* The second time it is RLIMIT_FSIZE, which would kill the process. */
    for (int size = 5000; size > 3000; size -= 1000) {
        IS(START(ALL, NET, 5000), 0);
        for (int count = 0; count < 1000; count++) OH_HiTrace_CountTrace("count", count);
        IS(OH_HiDebug_StopAppTraceCapture(), HIDEBUG_NO_TRACE_RUNNING);
        WITHIN(strlen(contents(path)), size - 150, size);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){4000, 4000});
    }
    setenv("CALOR_OUTPUT_DIR", "/proc/calor", 1);
    IS(START(ALL, NET, 1000), HIDEBUG_NO_PERMISSION);
}

static void on_trace(HiDebug_ErrorCode code, const char *file) {
    IS(code, 0);
    strcpy(path, file);
    answers++;
}

CASE(trace_request) {
    OH_HiDebug_RequestTraceConfig config = {"a_long_name_of_which_20_are_kept", 0, 0, 0};
    CHECK(OH_HiDebug_RequestTrace(NULL, on_trace) == 401 && OH_HiDebug_RequestTrace(&config, NULL) == 401);
    for (int round = 0; round < 3; round++) {
        double start = seconds(CLOCK_MONOTONIC);
        config.durationMs = round == 0 ? 3000 : 0;
        IS(OH_HiDebug_RequestTrace(&config, on_trace), 0);
        OH_HiTrace_CountTrace("requested", 1);
        if (round == 0) IS(OH_HiDebug_RequestTrace(&config, on_trace), HIDEBUG_RESOURCE_UNAVAILABLE);
        WAIT_UNTIL(answers > round);
        WITHIN(seconds(CLOCK_MONOTONIC) - start, round == 0 ? 3 : 1, 100);
        CHECK(strstr(path, round == 0 ? "/a_long_name_of_which_hidebug_" : "/hidebug_"));
        CHECK(round > 0 || strstr(contents(path), "|H:requested|1|"));
        config.identifier = round == 0 ? "../up" : NULL;
    }
    IS(OH_HiDebug_RequestTrace(&config, on_trace), OH_HIDEBUG_TRACE_STORAGE_LIMIT);
    setenv("CALOR_NO_QUOTAS", "1", 1);
    IS(OH_HiDebug_RequestTrace(&config, on_trace), 0);
    WAIT_UNTIL(answers == 4);
    setenv("CALOR_OUTPUT_DIR", "/proc/calor", 1);
    IS(OH_HiDebug_RequestTrace(&config, on_trace), HIDEBUG_TRACE_ABNORMAL);
}
