// raw_calls NUMBER[,ARGUMENT...]...: makes each system call in a child, and prints how it went.
// The number `i386` stands for getpid through that ABI.
#include <array>
#include <cstring>
#include <sstream>

#include "tests/programs/workloads/workload.h"

namespace {

int ErrnoOf(const std::string& call) {
  if (call == "i386") {
    long result = 20;
    asm volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11", "memory");
    return result < 0 ? static_cast<int>(-result) : 0;
  }
  std::array<long, 4> words{};
  std::istringstream parts(call);
  size_t count = 0;
  for (std::string part; std::getline(parts, part, ',');) words.at(count++) = std::stol(part);
  return syscall(words[0], words[1], words[2], words[3], 0L, 0L, 0L) < 0 ? errno : 0;
}

}  // namespace

int main(int count, char** words) {
  return workload::Report([&] {
    for (const char* call : std::span(words, static_cast<size_t>(count)).subspan(1)) {
      const int code = workload::Reap(workload::Fork([&] { _exit(ErrnoOf(call)); }));
      const char* without_errno = code == 0 ? "ok" : "killed";
      std::puts(code > 0 ? strerrorname_np(code) : without_errno);
    }
  });
}
