// One policy decision, shaped like the TPU's REGISTER_INTERRUPT: a range, and a table of tuples.

#include <benchmark/benchmark.h>

#include <array>
#include <cstdlib>
#include <map>
#include <new>
#include <string>
#include <vector>

#include "policy/rules/catalog.h"

namespace {

using namespace devgate;

size_t allocations = 0;

constexpr const char* kProfile = R"(version = 1
name = "bench"
summary = "A device for benchmarks"
node.main = { path = "/dev/bench{n}", descriptor = "main" }
descriptor.main = {}
[ioctl.REGISTER]
on = "main"
request = 1
argument = "in"
size = 24
field.vector = { offset = 0, type = "u64" }
field.bar = { offset = 8, type = "u64" }
field.offset = { offset = 16, type = "u64" }
)";

constexpr const char* kPolicyUpToRows = R"(version = 1
[bench]
allow.all = { reason = "A benchmark.", ioctls = ["REGISTER"] }
require.vector = { reason = "A benchmark.", ioctls = ["REGISTER"], field = "vector", range = [0, 44] }
[bench.require.register]
reason = "A benchmark."
ioctls = ["REGISTER"]
fields = ["bar", "offset"]
tuples = [)";

using Argument = std::array<uint64_t, 3>;

Argument ArgumentFor(uint64_t row) { return {row % 45, 2, row * 8}; }

policy::Sources SourcesWith(uint64_t rows) {
  std::string policy = kPolicyUpToRows;
  for (uint64_t row = 0; row < rows; ++row) {
    const Argument argument = ArgumentFor(row);
    policy += "[" + std::to_string(argument[1]) + "," + std::to_string(argument[2]) + "],\n";
  }
  return {{{"bench.profile.toml", kProfile}}, {{"bench.policy.toml", policy + "]\n"}}};
}

// The arguments are the table's rows, and how many of them the requests name.
void Decide(benchmark::State& state) {
  constexpr uint64_t kStep = 7919;  // a prime, to jump about
  const auto rows = static_cast<uint64_t>(state.range(0));
  // Google Benchmark calls this several times over, and a large table is slow to read.
  static std::map<uint64_t, Result<std::unique_ptr<const policy::Catalog>>> catalogs;
  if (!catalogs.contains(rows)) catalogs.emplace(rows, policy::Catalog::load(SourcesWith(rows)));
  const auto& catalog = catalogs.at(rows);
  if (!catalog) {
    state.SkipWithError(catalog.error().message.c_str());
    return;
  }
  const policy::Policy& policy = *(*catalog)->find("bench");
  const policy::Ioctl& ioctl = policy.profile.ioctls.front();
  std::vector<Argument> arguments(static_cast<size_t>(state.range(1)));
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = ArgumentFor(i * kStep % rows);

  size_t next = 0;
  const size_t before = allocations;
  for ([[maybe_unused]] auto iteration : state) {
    if (!policy.decide_request(ioctl) ||
        !policy.decide_argument(ioctl, std::as_bytes(std::span(arguments[next])))) {
      state.SkipWithError("a listed row was refused");
      break;
    }
    if (++next == arguments.size()) next = 0;
  }
  const size_t made = allocations - before;
  state.counters["allocations"] = static_cast<double>(made);
}

BENCHMARK(Decide)->Args({45, 45})->Args({45'000, 45})->Args({45'000, 45'000});

}  // namespace

// Not inlined, or GCC takes each free for a mismatch with new.
// NOLINTBEGIN(cppcoreguidelines-no-malloc)
[[gnu::noinline]] void* operator new(size_t size) {
  ++allocations;
  void* memory = std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }
// NOLINTEND(cppcoreguidelines-no-malloc)

BENCHMARK_MAIN();
