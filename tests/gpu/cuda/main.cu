// Runs the case that the argument names. What it prints must be the same on every run.
#include <map>
#include <string>

#include "support.h"

namespace {

std::map<std::string, void (*)()>& cases() {
  static std::map<std::string, void (*)()> all;
  return all;
}

}  // namespace

CudaCase::CudaCase(const char* name, void (*body)()) { cases()[name] = body; }

int main(int count, char** arguments) {
  if (count != 2 || cases().count(arguments[1]) == 0) {
    for (const auto& entry : cases()) std::fprintf(stderr, "%s\n", entry.first.c_str());
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  cases()[arguments[1]]();
  CHECK(cudaDeviceSynchronize());
  report_descriptors();
}
