// Spends its time throwing through frames that have destructors. Its only chain is main, load, row, field, parse.
#include <ctime>
#include <stdexcept>
#include <string>

#define KEEP extern "C" __attribute__((noipa))

KEEP void parse(const std::string &text) { throw std::invalid_argument(text); }
KEEP void field(const std::string &text) { parse(text + text); }
KEEP void row(const std::string &text) { field(text + text); }

KEEP int load() {
    try {
        row(std::string(40, 'x'));
    } catch (const std::exception &) {
        return 1;
    }
    return 0;
}

int main() {
    while (clock() < CLOCKS_PER_SEC)
        for (int round = 0; round < 300; round++) load();
}
