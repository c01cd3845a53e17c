// Copies a whole map for each lookup. The time is all in the standard library and the allocator.
#include <cstdio>
#include <map>
#include <string>

using Prices = std::map<std::string, int>;

__attribute__((noinline)) int price_of(const Prices &prices, const std::string &name) {
    Prices copy = prices;
    return copy[name];
}

int main() {
    Prices prices;
    for (int number = 0; number < 1000; number++) prices["a rather long name " + std::to_string(number)] = number;
    long sum = 0;
    for (int round = 0; round < 5; round++)
        for (const auto &entry : prices) sum += price_of(prices, entry.first);
    std::printf("%ld\n", sum);
}
