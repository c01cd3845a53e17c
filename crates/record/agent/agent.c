/* A Node addon that logs where V8 puts each function's code, with the time, as jitdump records without the
   code's bytes. It uses two of V8's public calls, whose ABI is the same in Node 20 and 26, and needs no
   headers of Node's. Each isolate, and so each thread that runs scripts, has a log of its own. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* v8::JitCodeEvent, from v8-callbacks.h. */
enum { ADDED, MOVED, REMOVED, POSITION, POSITIONS_BEGIN, POSITIONS_END };
struct event {
    int type, code_type;
    uint64_t start, length;
    void *script, *user_data, *wasm;
    union {
        struct { const char *text; size_t length; } name;
        struct { size_t in_code, in_script; int type; } position;
        uint64_t new_start;
    };
    void *isolate;
};
enum { LIST_EXISTING = 1 };

/* Weak, so that a runtime which has N-API and no V8 can load this. */
#define IMPORT __attribute__((weak))
IMPORT void *current_isolate(void) __asm__("_ZN2v87Isolate10GetCurrentEv");
IMPORT void set_handler(void *isolate, int options, void (*handler)(struct event *))
    __asm__("_ZN2v87Isolate22SetJitCodeEventHandlerENS_19JitCodeEventOptionsEPFvPKNS_12JitCodeEventEE");
typedef void *(*callback)(void *env, void *call);
IMPORT int napi_create_function(void *env, const char *name, size_t length, callback, void *data, void **function);
IMPORT int napi_set_named_property(void *env, void *object, const char *name, void *value);
IMPORT int napi_get_cb_info(void *env, void *call, size_t *count, void **arguments, void **self, void **data);
IMPORT int napi_get_value_string_utf8(void *env, void *value, char *text, size_t room, size_t *length);
IMPORT int napi_get_boolean(void *env, _Bool value, void **result);
IMPORT int napi_add_env_cleanup_hook(void *env, void (*hook)(void *), void *argument);

/* The kinds of record. The last is Calor's own: see crates/runtime/src/jit/dump.rs. */
enum { LOAD = 0, MOVE = 1, POSITIONS = 0xca10 };
struct header { uint32_t kind, size; uint64_t time; };

struct buffer { char *bytes; size_t used, room; };

struct log {
    struct log *next;
    void *isolate;
    int folder, file;
    /* While the code that exists is listed. It gets the time 0, and one write. */
    int is_listing;
    struct buffer waiting;
};

/* The garbage collector's threads report moves too. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct log *logs;

static int append(struct buffer *buffer, const void *bytes, size_t length) {
    if (buffer->used + length > buffer->room) {
        size_t room = 2 * (buffer->used + length);
        char *larger = realloc(buffer->bytes, room);
        if (!larger) return 0;
        buffer->bytes = larger, buffer->room = room;
    }
    if (length) memcpy(buffer->bytes + buffer->used, bytes, length);
    buffer->used += length;
    return 1;
}

/* A log that cannot be written is closed, and so ends with at most one broken record. */
static void flush(struct log *log) {
    struct buffer *waiting = &log->waiting;
    if (log->file >= 0 && write(log->file, waiting->bytes, waiting->used) != (ssize_t)waiting->used) {
        close(log->file);
        log->file = -1;
    }
    waiting->used = 0;
}

static void put(struct log *log, uint32_t kind, const uint64_t *numbers, size_t count, const void *rest, size_t length) {
    struct timespec now = {0};
    if (!log->is_listing) clock_gettime(CLOCK_MONOTONIC, &now);
    struct header header = {kind, sizeof header + 8 * count + length + 1, now.tv_sec * 1000000000ull + now.tv_nsec};
    struct buffer *waiting = &log->waiting;
    size_t before = waiting->used;
    if (!(append(waiting, &header, sizeof header) && append(waiting, numbers, 8 * count) &&
          append(waiting, rest, length) && append(waiting, "", 1)))
        waiting->used = before;
    /* Positions come just before their code. */
    if (!log->is_listing && kind != POSITIONS) flush(log);
}

static struct log **place_of(void *isolate) {
    struct log **place = &logs;
    while (*place && (*place)->isolate != isolate) place = &(*place)->next;
    return place;
}

static void on_event(struct event *event) {
    struct buffer *positions = event->user_data;
    if (event->type == POSITIONS_BEGIN) {
        event->user_data = calloc(1, sizeof *positions);
        return;
    } else if (event->type == POSITION) {
        uint32_t pair[] = {event->position.in_code, event->position.in_script};
        if (positions) append(positions, pair, sizeof pair);
        return;
    }
    int error = errno;
    pthread_mutex_lock(&lock);
    struct log *log = *place_of(event->isolate);
    uint64_t start = event->start, length = event->length;
    if (log && event->type == ADDED) {
        put(log, LOAD, (uint64_t[]){0, start, start, length, 0}, 5, event->name.text, event->name.length);
    } else if (log && event->type == MOVED) {
        put(log, MOVE, (uint64_t[]){0, event->new_start, start, event->new_start, length, 0}, 6, "", 0);
    } else if (log && event->type == POSITIONS_END && positions && positions->used) {
        put(log, POSITIONS, &start, 1, positions->bytes, positions->used);
    }
    pthread_mutex_unlock(&lock);
    if (event->type == POSITIONS_END && positions) free(positions->bytes), free(positions);
    errno = error;
}

/* The recorder holds a lock on the folder for as long as it reads the logs. */
static int is_wanted(int folder) {
    return flock(folder, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

static void close_log(void *isolate) {
    pthread_mutex_lock(&lock);
    struct log **place = place_of(isolate), *log = *place;
    if (log) *place = log->next;
    pthread_mutex_unlock(&lock);
    if (!log) return;
    close(log->folder), close(log->file);
    free(log->waiting.bytes), free(log);
}

static void *boolean(void *env, int value) {
    void *result = NULL;
    napi_get_boolean(env, value, &result);
    return result;
}

/* start(folder): whether a log has been started. */
static void *start(void *env, void *call) {
    char path[4096], name[64];
    size_t count = 1;
    void *argument, *isolate = current_isolate();
    if (napi_get_cb_info(env, call, &count, &argument, NULL, NULL) ||
        napi_get_value_string_utf8(env, argument, path, sizeof path, NULL))
        return boolean(env, 0);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(name, sizeof name, "%d-%ld-%lld.log", getpid(), syscall(SYS_gettid), now.tv_sec * 1000000000ll + now.tv_nsec);
    struct log *log = malloc(sizeof *log);
    if (!log) return boolean(env, 0);
    *log = (struct log){.isolate = isolate, .folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), .file = -1, .is_listing = 1};
    pthread_mutex_lock(&lock);
    if (!*place_of(isolate) && is_wanted(log->folder))
        log->file = openat(log->folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (log->file >= 0) log->next = logs, logs = log;
    pthread_mutex_unlock(&lock);
    if (log->file < 0) {
        close(log->folder), free(log);
        return boolean(env, 0);
    }
    /* A jitdump's header: its magic, version and size, and then fields that nobody reads here. */
    append(&log->waiting, (uint32_t[10]){0x4a695444, 1, 40}, 40);
    napi_add_env_cleanup_hook(env, close_log, isolate);
    set_handler(isolate, LIST_EXISTING, on_event);
    pthread_mutex_lock(&lock);
    log->is_listing = 0;
    flush(log);
    pthread_mutex_unlock(&lock);
    return boolean(env, 1);
}

/* stopIfUnwanted(): whether the recorder has gone. V8 is then as it was before. */
static void *stop_if_unwanted(void *env, void *call) {
    (void)call;
    void *isolate = current_isolate();
    pthread_mutex_lock(&lock);
    struct log *log = *place_of(isolate);
    pthread_mutex_unlock(&lock);
    if (log && is_wanted(log->folder)) return boolean(env, 0);
    set_handler(isolate, 0, NULL);
    close_log(isolate);
    return boolean(env, 1);
}

__attribute__((visibility("default"))) void *napi_register_module_v1(void *env, void *exports) {
    void *function;
    if (!current_isolate || !set_handler) return exports;
    if (!napi_create_function(env, NULL, 0, start, NULL, &function)) napi_set_named_property(env, exports, "start", function);
    if (!napi_create_function(env, NULL, 0, stop_if_unwanted, NULL, &function))
        napi_set_named_property(env, exports, "stopIfUnwanted", function);
    return exports;
}
