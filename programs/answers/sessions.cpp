// Serves requests. `open_session` leaks, while the other three allocate more and free it all.
#include <cstdio>
#include <string>
#include <vector>

#define KEEP __attribute__((noipa))

struct Session {
    std::string user;
    std::vector<char> buffer;
};

KEEP Session *open_session(int number) { return new Session{std::to_string(number), std::vector<char>(200)}; }

KEEP std::string read_request(int number) { return std::string(900 + number % 200, 'a'); }

KEEP std::vector<int> parse(const std::string &request) { return {request.begin(), request.end()}; }

KEEP std::string render(const std::vector<int> &fields) { return std::string(2 * fields.size(), 'b'); }

int main() {
    size_t sent = 0;
    for (int number = 0; number < 200000; number++) {
        Session *session = open_session(number);
        sent += render(parse(read_request(number))).size() + session->user.size();
    }
    std::printf("%zu\n", sent);
}
