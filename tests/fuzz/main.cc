// fuzz TARGET [LIBFUZZER_ARGUMENT...]
#define CATCH_CONFIG_RUNNER
#define CATCH_CONFIG_NO_POSIX_SIGNALS
#include <cstdlib>

#include "policy/base/cast.h"
#include "tests/fuzz/fuzz.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerRunDriver(int* count, char*** words, int (*run)(const uint8_t*, size_t));

namespace devgate::test {
namespace {

std::vector<char*> fuzzers_words;
const std::function<void(Input&)>* chosen = nullptr;

int run_once(const uint8_t* data, size_t size) {
  try {
    Input input(text_in(std::as_bytes(std::span(data, size))));
    (*chosen)(input);
    return 0;
  } catch (const Catch::TestFailureException&) {
    std::abort();  // Catch2 has printed it
  }
}

}  // namespace

void fuzz(const std::function<void(Input&)>& target) {
  chosen = &target;
  int count = static_cast<int>(fuzzers_words.size());
  char** words = fuzzers_words.data();
  LLVMFuzzerRunDriver(&count, &words, &run_once);
}

std::string extra_policy() {
  const char* text = std::getenv("DEVGATE_FUZZ_POLICY");
  return text == nullptr ? "" : text;
}

}  // namespace devgate::test

int main(int count, char** words) try {
  if (count < 2)
    return Catch::Session().run(2, std::array{"fuzz", "--list-test-names-only"}.data());
  auto& passed_on = devgate::test::fuzzers_words;
  passed_on.assign(words + 1, words + count);
  Catch::Session().run(3, std::array<const char*, 3>{"fuzz", "--abort", words[1]}.data());
  return EXIT_FAILURE;  // libFuzzer never returns, so there is no such target
} catch (...) {
  std::abort();
}
