#include "check.h"

static _Atomic uint32_t tids[4];
static _Atomic int answers;

KEEP static void heavy(void) { burn(0.06); RETURNS(); }
KEEP static void light(void) { burn(0.02); RETURNS(); }

KEEP static void descend(int depth) {
    if (depth > 0) descend(depth - 1);
    else while (answers < 100) heavy(), light();
    RETURNS();
}

static void *deep(__attribute__((unused)) void *unused) {
    pthread_setname_np(pthread_self(), "deep");
    tids[0] = gettid();
    descend(300);
    return NULL;
}

static void *asleep(__attribute__((unused)) void *unused) {
    pthread_setname_np(pthread_self(), "asleep");
    tids[1] = gettid();
    pause();
    CHECK(!"it was interrupted");
    return NULL;
}

static void print(const char *stacks) { fputs(stacks, stdout), answers++; }
static void drop(__attribute__((unused)) const char *stacks) { answers++; }
static void nothing(__attribute__((unused)) int signal) {}

static HiDebug_ErrorCode request(int size, int duration, OH_HiDebug_ThreadLiteSamplingCallback callback) {
    return OH_HiDebug_RequestThreadLiteSampling(&(HiDebug_ProcessSamplerConfig){(uint32_t *)tids, size, 200, duration, 0}, callback);
}

CASE(sampling) {
    pthread_t thread;
    pthread_create(&thread, NULL, deep, NULL);
    pthread_create(&thread, NULL, asleep, NULL);
    WAIT_UNTIL(tids[0] && tids[1]);
    IS(request(2, 3000, print), 0);
    IS(answers, 1);
}

static void *rival(void *code) {
    *(HiDebug_ErrorCode *)code = request(1, 3000, drop);
    return NULL;
}

static void with_no_signal_to_spare(void) {
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++) signal(number, nothing);
    tids[0] = gettid();
    IS(request(1, 1000, drop), HIDEBUG_NOT_SUPPORTED);
}

CASE(sampling_errors) {
    tids[0] = 1;
    IS(request(1, 1000, drop), 401);
    tids[0] = gettid();
    CHECK(request(1, 999, drop) == 401 && request(0, 1000, drop) == 401 && request(1, 1000, NULL) == 401);
    IS(OH_HiDebug_RequestThreadLiteSampling(NULL, drop), 401);
    IS(OH_HiDebug_RequestThreadLiteSampling(&(HiDebug_ProcessSamplerConfig){NULL, 1, 100, 1000, 0}, drop), 401);
    IS(in_child(with_no_signal_to_spare), 0);

    HiDebug_ErrorCode first, second;
    pthread_t thread;
    pthread_create(&thread, NULL, rival, &first);
    rival(&second);
    pthread_join(thread, NULL);
    CHECK(first + second == HIDEBUG_UNDER_SAMPLING && answers == 1);

    FILE *starts = fopen("out/quotas/sampling", "a");
    for (int count = 1; count < 20; count++) fprintf(starts, "%ld\n", time(NULL));
    fclose(starts);
    IS(request(1, 1000, drop), HIDEBUG_RESOURCE_UNAVAILABLE);
}
