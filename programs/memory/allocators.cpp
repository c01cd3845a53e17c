// Allocates known amounts through whichever allocator it runs with: `operator new`, the allocator's own calls,
// and `mmap`.
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <vector>

#define KEEP extern "C" __attribute__((noipa))
static void *volatile last;

// 10 MB that are never freed, among 200 MB that are freed at once.
KEEP void leak() { last = new char[1000]; }
KEEP void churn() {
    delete[] static_cast<char *>(last = new char[200]);
    last = nullptr;
}

// 50 MB at once, in blocks of 5,000 bytes.
struct Row {
    char text[5000];
};
KEEP void spike() {
    static Row *rows[10000];
    for (Row *&row : rows) row = new Row;
    for (Row *row : rows) delete row;
}

// 3 MB through the allocator's own interface, of which 1 MB stays. The C library has none but `malloc`.
KEEP void own_calls() {
    const char *const families[][2] = {
        {"mallocx", "dallocx"}, {"mi_malloc", "mi_free"}, {"tc_malloc", "tc_free"}, {"malloc", "free"}};
    for (const auto &names : families) {
        auto allocate = reinterpret_cast<void *(*)(size_t, int)>(dlsym(RTLD_DEFAULT, names[0]));
        auto release = reinterpret_cast<void (*)(void *, int)>(dlsym(RTLD_DEFAULT, names[1]));
        if (!allocate) continue;
        release(allocate(2000000, 0), 0);
        last = allocate(1000000, 0);
        return;
    }
}

// 4 MiB, of which 3 MiB stay. The reserve is no allocation.
KEEP void mapped() {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *start = static_cast<char *>(mmap(nullptr, 4 << 20, PROT_READ | PROT_WRITE, flags, -1, 0));
    munmap(start + (1 << 20), 1 << 20);
    last = mmap(nullptr, 1 << 30, PROT_NONE, flags, -1, 0);
}

KEEP bool is_refused() {
    try {
        last = ::operator new(size_t{1} << 62);
        return false;
    } catch (const std::bad_alloc &) {
        return true;
    }
}

int main(int count, char **) {
    spike();
    for (int round = 0; round < 1000000; round++) {
        churn();
        if (round % 100 == 0) leak();
    }
    own_calls();
    mapped();
    if (count > 1) puts(is_refused() ? "refused" : "granted");
}
