// A workload for the C++ compiler: <regex> makes it instantiate and optimise many templates.
#include <map>
#include <regex>
#include <string>

int count(const std::string &text) {
    std::regex pattern("(a|b)+c[0-9]*");
    std::smatch match;
    std::map<std::string, int> seen;
    if (std::regex_search(text, match, pattern)) seen[match[1]]++;
    return seen.size() + std::regex_replace(text, pattern, "$1").size();
}
