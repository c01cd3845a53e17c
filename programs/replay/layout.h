/* Where the subject keeps what the tracer has to capture. The addresses are fixed, so that captures are small and
   the same each time, and so that they hold nothing of the stack that the kernel made. */
#define STACKS 0x800000
#define SIGNAL_STACK_BYTES 0x8000
#define STACKS_BYTES 0x20000
#define GENERATED 0x900000
#define GENERATED_BYTES 0x100
