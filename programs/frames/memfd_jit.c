/* Runs generated code from a memfd, as .NET does. The code has no frame, and the functions above it have frame pointers
   if it is built so. */
#include "../spin.h"
#include <sys/mman.h>
#include <unistd.h>

/* Counts its argument down to zero. */
#ifdef __x86_64__
static const unsigned char CODE[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#else
static const unsigned CODE[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#endif

KEEP void enter(void (*generated)(long)) {
    while (clock_us(CLOCK_THREAD_CPUTIME_ID) < 300000) generated(1000000);
}

int main(void) {
    int file = memfd_create("code", 0);
    if (write(file, CODE, sizeof CODE) != sizeof CODE) return 1;
    enter(mmap(NULL, sizeof CODE, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0));
    return 0;
}
