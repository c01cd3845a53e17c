// Works in a function that is inlined twice over, below a template with a very long name.
#include "spin.h"
#include <map>
#include <string>
#include <vector>

namespace shapes {
struct Widget {
    static inline __attribute__((always_inline)) void inner(long steps) {
        while (steps-- > 0) __asm__ volatile("" : "+r"(steps)); // the hot line
    }
    static inline __attribute__((always_inline)) void middle() { inner(2000000); }
    static KEEP void outer(int us) {
        while (clock_us(CLOCK_THREAD_CPUTIME_ID) < us) middle();
    }
};

template <typename T> KEEP void visit() {
    Widget::outer(200000);
    BARRIER();
}
} // namespace shapes

int main() {
    shapes::visit<std::map<std::string, std::vector<std::map<std::string, std::string>>>>();
    return 0;
}
