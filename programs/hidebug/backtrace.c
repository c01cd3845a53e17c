#include "check.h"
#include <dlfcn.h>

#define FRAMED __attribute__((noipa, optimize("no-omit-frame-pointer")))

static HiDebug_Backtrace_Object object;
static void *addresses[64];
static volatile int count;
static HiDebug_StackFrame last;
static char line[5000];

static void on_frame(__attribute__((unused)) void *pc, void *argument, const HiDebug_StackFrame *frame) {
    const HiDebug_NativeStackFrame *native = &frame->frame.native;
    const HiDebug_JsStackFrame *js = &frame->frame.js;
    last = *frame;
    if (frame->type == HIDEBUG_STACK_FRAME_TYPE_JS)
        sprintf(argument, "%s %s %s %d:%d", js->functionName, js->url, js->packageName, js->line, js->column);
    else
        sprintf(argument, "%s %s %s", native->functionName, native->mapName, native->buildId);
}

static HiDebug_ErrorCode name(void *pc) { return OH_HiDebug_SymbolicAddress(object, pc, line, on_frame); }

FRAMED static void inner(void) { count = OH_HiDebug_BacktraceFromFp(object, __builtin_frame_address(0), addresses, 64); }
FRAMED static void middle(void) { inner(); RETURNS(); }
FRAMED static void outer(__attribute__((unused)) int signal) { middle(); RETURNS(); }

CASE(backtrace_names) {
    Dl_info program;
    CHECK((object = OH_HiDebug_CreateBacktraceObject()) && dladdr((void *)middle, &program));
    signal(SIGUSR1, outer);
    raise(SIGUSR1);
    WITHIN(count, 3, 64);
    CHECK(name(addresses[1]) == 0 && !strncmp(line, "outer /", 7));
    CHECK(name(addresses[0]) == 0 && last.type == HIDEBUG_STACK_FRAME_TYPE_NATIVE && !last.frame.native.reserved);
    IS(last.frame.native.funcOffset, (char *)addresses[0] - (char *)middle);
    IS(last.frame.native.relativePc, (char *)addresses[0] - (char *)program.dli_fbase);
    puts(line);
    CHECK(name((void *)getpid) == 0 && strstr(line, "getpid /") && strstr(line, "/libc.so.6 "));

    CHECK(name(NULL) == 401 && OH_HiDebug_SymbolicAddress(NULL, addresses[0], line, on_frame) == 401);
    IS(OH_HiDebug_SymbolicAddress(object, addresses[0], line, NULL), 401);
    IS(name((void *)16), HIDEBUG_INVALID_SYMBOLIC_PC_ADDRESS);
    IS(name(addresses), HIDEBUG_INVALID_SYMBOLIC_PC_ADDRESS);
    OH_HiDebug_DestroyBacktraceObject(object);
    OH_HiDebug_DestroyBacktraceObject(NULL);
}

CASE(backtrace_wild) {
    object = OH_HiDebug_CreateBacktraceObject();
    long page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + page, page, PROT_NONE);
    char *past_its_file = mmap(NULL, page, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    void *wild[] = {NULL, (void *)8, (void *)-16, (void *)0x7eadbeef0000, pages + 1, pages + page - 8, past_its_file};
    errno = EDOM;
    for (int at = 0; at < 7; at++) IS(OH_HiDebug_BacktraceFromFp(object, wild[at], addresses, 64), 0);
    IS(errno, EDOM);

    void *chain[] = {chain + 2, (void *)inner, pages + page, (void *)middle};
    IS(OH_HiDebug_BacktraceFromFp(object, chain, addresses, 64), 2);
    IS(OH_HiDebug_BacktraceFromFp(object, chain, addresses, 1), 1);
    chain[2] = chain;
    WITHIN(OH_HiDebug_BacktraceFromFp(object, chain, addresses, 64), 2, 8);
    CHECK(!OH_HiDebug_BacktraceFromFp(NULL, chain, addresses, 1) && !OH_HiDebug_BacktraceFromFp(object, chain, NULL, 1));
    CHECK(!OH_HiDebug_BacktraceFromFp(object, chain, addresses, 0) && !OH_HiDebug_BacktraceFromFp(object, chain, addresses, -1));
    srand(1);
    for (int round = 0; round < 20000; round++) {
        void **words = (void **)pages;
        words[rand() % (page / 8)] = rand() % 2 ? (void *)inner : pages + 8 * (rand() % (page / 4));
        WITHIN(OH_HiDebug_BacktraceFromFp(object, pages + 8 * (rand() % (page / 4)), addresses, 64), 0, 64);
    }
}

CASE(backtrace_script) {
    char path[64], text[300], *code = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    object = OH_HiDebug_CreateBacktraceObject();
    IS(name(code + 5), HIDEBUG_INVALID_SYMBOLIC_PC_ADDRESS);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    sprintf(text, "%lx 40 JS:*parse /app/node_modules/@scope/yaml/lib/read.js:12:34\n", (long)code);
    write_file(path, text);
    HiDebug_ErrorCode outside = name(code + 0x40), inside = name(code + 5);
    unlink(path);
    CHECK(outside == HIDEBUG_INVALID_SYMBOLIC_PC_ADDRESS && inside == 0);
    CHECK(last.type == HIDEBUG_STACK_FRAME_TYPE_JS && last.frame.js.relativePc == 5);
    CHECK(!strcmp(line, "parse /app/node_modules/@scope/yaml/lib/read.js @scope/yaml 12:34"));
}
