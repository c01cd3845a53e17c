/* Runs at each sample, and copies the memory that the kernel's copy of the stack leaves out. It decides nothing about
 * frames: the recorder walks what was copied. `scripts/build-bpf` makes copy.o, which serves x86-64 and aarch64.
 *
 * The structures are arrays of words on the other side: see src/engine/perf/bpf and runtime/src/cpython/recipe.rs. */

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

/* The kernel's helpers, by their numbers in linux/bpf.h. */
static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static u64 (*const now)(void) = (void *)5;
static u32 (*const random_number)(void) = (void *)7;
static u64 (*const global_ids)(void) = (void *)14;
static long (*const output)(void *event, void *map, u64 cpu, void *data, u64 size) = (void *)25;
static long (*const read_user)(void *to, u32 size, u64 from) = (void *)112;
static long (*const read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const ids_in_namespace)(u64 device, u64 inode, u32 *ids, u32 size) = (void *)120;
static void *(*const current_task)(void) = (void *)158;
static u8 *(*const user_registers)(void *task) = (void *)175;
static long (*const repeat)(u32 times, void *step, void *context, u64 flags) = (void *)181;

enum { GO_ON, STOP };
enum { HASH = 1, ARRAY = 2, PERF_EVENT_ARRAY = 4, PER_CPU_ARRAY = 6, NO_PREALLOCATION = 1 };
enum { PAGE = 4096, RED_ZONE = 128, BUFFER_BYTES = 28 << 10, REMEMBERED_CODES = 64 };
enum { MAX_THREADS = 2048, MAX_FRAMES = 4096, MAX_STRING = 4096, MAX_LINE_TABLE = 1 << 20 };
enum { FIRST_SHIM_OWNER = 3, REFERENCE_TAGS = 3 };
#define THIS_CPU 0xffffffffULL
/* An offset that a layout does not have. */
#define NONE (~0ULL)

struct settings {
    /* Calor's pid namespace, or 0 for the first. */
    u64 namespace_device, namespace_inode;
    /* Offsets in the kernel's pt_regs. */
    u64 sp_offset, pc_offset;
    /* The most that one sample copies. */
    u64 max_bytes;
};

/* What to copy of a thread's stacks. */
struct thread {
    /* On average, one sample in this many gets a copy, or none for 0. The next is this many samples away. */
    u64 one_in, countdown;
    /* Its own stack. While it is there, that is copied if it is deeper than `min_depth`. */
    u64 home_start, home_end, min_depth;
    /* While it is on another: this many bytes of that one, and its own stack from here on. */
    u64 reach, home_from;
};

/* Where a Python process has its frames. The first two are addresses in _PyRuntime, and the rest offsets or sizes. */
struct python {
    u64 first_interpreter, main_thread;
    u64 next_interpreter, first_thread, next_thread, pthread, current, state_bytes;
    u64 frame_in_cframe, previous, code, owner, frame_bytes, bytecode_index;
    u64 name, file, line_table, bytecode_copies, code_bytes;
    u64 object_header, kind_shift, string_header;
};

/* A record is this, and then regions, each an address, a length, and the bytes padded to a word. */
struct header {
    /* When the copying began, which also tells the records of one sample from those of another. */
    u64 began, took;
    u64 sp, pc, one_in;
    /* The PyThreadState that was followed, or 0. */
    u64 python_state;
    u64 is_last, used;
};

struct buffer {
    u64 bytes_left;
    u64 copied_codes[REMEMBERED_CODES];
    struct header header;
    u8 regions[BUFFER_BYTES];
};

struct map {
    u32 type, key_size, value_size, max_entries, flags;
};

SECTION("maps") struct map settings = {ARRAY, 4, sizeof(struct settings), 1};
SECTION("maps") struct map threads = {HASH, 4, sizeof(struct thread), 1 << 14, NO_PREALLOCATION};
SECTION("maps") struct map pythons = {HASH, 4, sizeof(struct python), 1 << 12, NO_PREALLOCATION};
SECTION("maps") struct map buffers = {PER_CPU_ARRAY, 4, sizeof(struct buffer), 1};
/* The loader gives it an entry for each CPU. */
SECTION("maps") struct map rings = {PERF_EVENT_ARRAY, 4, 4, 0};

/* The kernel lets a program read memory only if its licence is compatible with its own, as MIT's is. */
SECTION("license") char licence[] = "Dual MIT/GPL";

struct run {
    void *event;
    struct buffer *buffer;
    const struct python *python;
    /* What is left of the range that is being copied. */
    u64 at, end;
    /* The thread state or frame that is looked at next. */
    u64 next;
    u64 best_pthread;
};

INLINE u64 min(u64 one, u64 other) { return one < other ? one : other; }

/* It is 0 where there is no memory. */
INLINE u64 word_at(u64 address) {
    u64 word;
    read_user(&word, sizeof word, address);
    return word;
}

INLINE void flush(struct run *run) {
    struct header *header = &run->buffer->header;
    u64 used = header->used;
    header->took = now() - header->began;
    if (used <= BUFFER_BYTES) output(run->event, &rings, THIS_CPU, header, sizeof *header + used);
    header->used = 0;
}

/* A page that is not in memory cannot be read from an interrupt, and is left out. */
static long copy_page(u32 index, struct run *run) {
    struct buffer *buffer = run->buffer;
    u64 at = run->at;
    if (at >= run->end || buffer->bytes_left < PAGE) return STOP;
    u64 len = min(run->end - at, PAGE - at % PAGE);
    run->at = at + len;
    buffer->bytes_left -= len;

    if (buffer->header.used > BUFFER_BYTES - PAGE - 16) flush(run);
    u64 used = *(volatile u64 *)&buffer->header.used;
    /* The compiler knows these bounds, and the verifier has to see them checked. */
    asm volatile("" : "+r"(len), "+r"(used));
    if (used > BUFFER_BYTES - PAGE - 16 || len > PAGE) return STOP;
    u64 *region = (u64 *)(buffer->regions + used);
    if (read_user(region + 2, len, at) == 0) {
        region[0] = at;
        region[1] = len;
        buffer->header.used = used + 16 + (len + 7) / 8 * 8;
    }
    return GO_ON;
}

INLINE void copy(struct run *run, u64 start, u64 len) {
    run->at = start;
    run->end = start + len;
    repeat(len / PAGE + 2, copy_page, run, 0);
}

INLINE void copy_string(struct run *run, u64 string) {
    const struct python *python = run->python;
    u64 len = min(word_at(string + python->object_header), MAX_STRING);
    u64 width = word_at(string + python->object_header + 16) >> python->kind_shift & 7;
    copy(run, string, python->string_header + len * width);
}

/* A code object may be freed a moment later, so all that names it is copied now. */
INLINE void copy_code(struct run *run, u64 frame) {
    const struct python *python = run->python;
    u64 code = word_at(frame + python->code) & ~(u64)REFERENCE_TAGS;
    u64 *copied = &run->buffer->copied_codes[code / 16 % REMEMBERED_CODES];
    if (*copied == code) return;
    *copied = code;

    copy(run, code, python->code_bytes);
    u64 table = word_at(code + python->line_table);
    copy(run, table, python->object_header + 16 + min(word_at(table + python->object_header), MAX_LINE_TABLE));
    copy_string(run, word_at(code + python->name));
    copy_string(run, word_at(code + python->file));
    if (python->bytecode_index != NONE) {
        u32 index = word_at(frame + python->bytecode_index);
        copy(run, word_at(code + python->bytecode_copies) + 8 + 8ULL * index, 8);
    }
}

static long copy_frame(u32 index, struct run *run) {
    const struct python *python = run->python;
    u64 frame = run->next;
    if (frame == 0) return STOP;
    run->next = word_at(frame + python->previous);
    copy(run, frame, python->frame_bytes);
    if (python->owner == NONE || (u8)word_at(frame + python->owner) < FIRST_SHIM_OWNER) copy_code(run, frame);
    return GO_ON;
}

/* A pthread_t points just past its thread's stack. The first thread's does not, and its state is the last in the list.
 * The recorder checks this choice. */
static long consider_state(u32 index, struct run *run) {
    struct header *header = &run->buffer->header;
    u64 state = run->next;
    if (state == 0) return STOP;
    run->next = word_at(state + run->python->next_thread);
    u64 pthread = word_at(state + run->python->pthread);
    if (pthread < header->sp) pthread = NONE;
    if (pthread <= run->best_pthread) {
        run->best_pthread = pthread;
        header->python_state = state;
    }
    return GO_ON;
}

INLINE void copy_python(struct run *run) {
    const struct python *python = run->python;
    u64 interpreter = word_at(python->first_interpreter);
    /* With subinterpreters, a thread has several states. */
    if (interpreter == 0 || word_at(interpreter + python->next_interpreter) != 0) return;
    run->next = word_at(interpreter + python->first_thread);
    run->best_pthread = NONE;
    repeat(MAX_THREADS, consider_state, run, 0);

    u64 state = run->buffer->header.python_state;
    if (state == 0) return;
    if (python->main_thread != 0) copy(run, python->main_thread, 8);
    copy(run, state, python->state_bytes);
    run->next = word_at(state + python->current);
    if (python->frame_in_cframe != NONE) run->next = word_at(run->next + python->frame_in_cframe);
    __builtin_memset(run->buffer->copied_codes, 0, sizeof run->buffer->copied_codes);
    repeat(MAX_FRAMES, copy_frame, run, 0);
}

/* Returns whether it has copied anything. */
INLINE int copy_stacks(struct run *run, const struct thread *thread, u64 sp) {
    int is_home = sp >= thread->home_start && sp < thread->home_end;
    if (is_home ? thread->home_end - sp <= thread->min_depth : thread->reach == 0 && thread->home_from == 0) return 0;
    copy(run, sp - RED_ZONE, RED_ZONE + (is_home ? thread->home_end - sp : thread->reach));
    if (!is_home && thread->home_from != 0) copy(run, thread->home_from, thread->home_end - thread->home_from);
    return 1;
}

/* The intervals vary, so as not to keep step with the program. */
INLINE int is_due(struct thread *thread) {
    u64 one_in = thread->one_in;
    if (one_in == 0 || --thread->countdown > 0) return 0;
    thread->countdown = one_in - one_in / 2 + random_number() % (one_in / 2 * 2 + 1);
    return 1;
}

INLINE void copy_for_sample(void *event) {
    u32 first = 0;
    const struct settings *chosen = map_lookup(&settings, &first);
    if (!chosen || chosen->max_bytes == 0) return;
    u64 global = global_ids();
    u32 ids[2] = {global, global >> 32};
    if (chosen->namespace_inode && ids_in_namespace(chosen->namespace_device, chosen->namespace_inode, ids, sizeof ids))
        return;
    struct thread *thread = map_lookup(&threads, &ids[0]);
    if (thread && !is_due(thread)) return;
    const struct python *python = map_lookup(&pythons, &ids[1]);
    /* Otherwise the compiler joins the two pointers with an operation that the verifier forbids. */
    u64 one_in = thread ? thread->one_in : python ? 1 : 0;
    asm volatile("" : "+r"(one_in));
    if (one_in == 0) return;
    struct buffer *buffer = map_lookup(&buffers, &first);
    if (!buffer) return;

    struct header *header = &buffer->header;
    *header = (struct header){.began = now(), .one_in = one_in};
    buffer->bytes_left = chosen->max_bytes;
    const u8 *registers = user_registers(current_task());
    read_kernel(&header->sp, 8, registers + (chosen->sp_offset & 0x1ff));
    read_kernel(&header->pc, 8, registers + (chosen->pc_offset & 0x1ff));

    struct run run = {.event = event, .buffer = buffer};
    int has_copied = thread && copy_stacks(&run, thread, header->sp);
    if (python) {
        run.python = python;
        copy_python(&run);
        has_copied = 1;
    }
    if (!has_copied) return;
    header->is_last = 1;
    flush(&run);
}

/* Returning 1 has the kernel write its own sample, as it would without this program. */
SECTION("perf_event") int at_sample(void *event) {
    copy_for_sample(event);
    return 1;
}
