// Makes the same random calls on the VFIO model and on the kernel's driver, and compares them.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "drivers/tpu/model/model.h"
#include "proxy/os/files.h"
#include "proxy/os/mapping.h"
#include "proxy/worker/backend/backends.h"
#include "tests/programs/differential/generator.h"
#include "tests/programs/differential/older_kernel.h"
#include "tests/programs/differential/side.h"

namespace devgate::differential {
namespace {

constexpr std::string_view kUsage =
    "usage: vfio_differential ADDRESS DEVICE_ID OTHER_ADDRESS FIRST_SEED SEEDS [TOLERATED...]\n";
constexpr size_t kCallsPerSeed = 2500;
constexpr uint64_t kDmaBytes = 48 * kPageSize;

struct Options {
  std::string address;
  uint16_t device_id = 0;  // the model's
  std::string other_address;
  uint64_t first_seed = 0;
  uint64_t seeds = 0;
  std::set<std::string, std::less<>> tolerated;
};

struct Tally {
  uint64_t calls = 0;
  std::map<std::string_view, std::map<int, uint64_t>> errors;  // by kind; 0 for a success
  std::map<std::string_view, uint64_t> tolerated;
  uint64_t signals = 0;
};

GroupNode real_group(const std::string& address) {
  const auto group =
      std::filesystem::read_symlink("/sys/bus/pci/devices/" + address + "/iommu_group");
  return {backend::make_kernel_backend(), "/dev/vfio" / group.filename()};
}

GroupNode model_group(drivers::ModelHost& host, uint16_t device_id, const std::string& address) {
  return {drivers::tpu::make_vfio_model(device_id, host, {.pci_address = address}), "group"};
}

// One seed's calls, from nothing open to nothing open.
class Episode {
 public:
  Episode(const Options& options, drivers::ModelHost& host, Tally& tally)
      : options_(options),
        tally_(tally),
        kernel_(real_group(options.address), real_group(options.other_address)),
        model_(model_group(host, options.device_id, options.address),
               model_group(host, options.device_id, options.other_address)) {}

  Result<> run(Generator generator) {
    while (history_.size() < kCallsPerSeed) {
      const Call call = generator.next(kernel_);
      if (TRY(compare(call)).error != 0) continue;
      for (const Call& write : generator.after_success(call)) TRY(compare(write));
    }
    for (const Call& close : generator.teardown(kernel_)) TRY(compare(close));
    return {};
  }

  void print_history() const {
    for (const auto& [call, outcome] : history_) {
      fmt::print(stderr, "{} -> {}\n", describe(call), describe(outcome));
    }
  }

 private:
  Result<Outcome> compare(const Call& call) {
    Outcome kernel = kernel_.perform(call);
    const Outcome model = model_.perform(call);
    history_.emplace_back(call, kernel);
    ++tally_.calls;
    ++tally_.errors[call.kind][kernel.error];
    for (const uint64_t signals : kernel.signals) tally_.signals += signals;
    if (kernel != model) TRY(tolerate(call, kernel, model));
    older_kernel_.observe(call, kernel, kernel_.is_open(kDeviceA) || kernel_.is_open(kDeviceB));
    return kernel;
  }

  Result<> tolerate(const Call& call, const Outcome& kernel, const Outcome& model) {
    const auto difference = older_kernel_.explain(call, kernel, model);
    if (!difference || !options_.tolerated.contains(difference->name)) {
      return fail(fmt::format("{}\n  kernel: {}\n  model:  {}", describe(call), describe(kernel),
                              describe(model)));
    }
    ++tally_.tolerated[difference->name];
    if (difference->reconcile) {
      kernel_.perform(*difference->reconcile);
      model_.perform(*difference->reconcile);
      older_kernel_ = {};
    }
    return {};
  }

  const Options& options_;
  Tally& tally_;
  Side kernel_;
  Side model_;
  OlderKernel older_kernel_;
  std::vector<std::pair<Call, Outcome>> history_;
};

// Agreement means little unless the calls got everywhere. Returns what they missed.
std::vector<std::string> gaps(const Options& options, Tally& tally) {
  std::vector<std::string> missed;
  for (const Generator::Kind& kind : Generator::kinds()) {
    const auto& errors = tally.errors[kind.name];
    if (kind.reach != Generator::Reach::kFails && !errors.contains(0)) {
      missed.push_back(fmt::format("a success of {}", kind.name));
    }
    if (kind.reach != Generator::Reach::kSucceeds && errors.upper_bound(0) == errors.end()) {
      missed.push_back(fmt::format("a failure of {}", kind.name));
    }
  }
  if (tally.signals == 0) missed.emplace_back("an interrupt");
  for (const std::string& name : options.tolerated) {
    if (!tally.tolerated.contains(name)) missed.push_back("the difference " + name);
  }
  return missed;
}

void print(const Tally& tally) {
  for (const auto& [kind, errors] : tally.errors) {
    fmt::print("{}:", kind);
    for (const auto& [error, count] : errors) {
      fmt::print(" {} {}", count, error == 0 ? "ok" : strerrorname_np(error));
    }
    fmt::print("\n");
  }
  for (const auto& [name, count] : tally.tolerated) fmt::print("tolerated {}: {}\n", name, count);
  fmt::print("{} interrupts\n{} calls compared\n", tally.signals, tally.calls);
}

int run(const Options& options) {
  // The second half lies past the end of the file, as after a sandbox has truncated its memory.
  const os::UniqueFd memfd = os::make_memfd("dma", kDmaBytes).value();
  const os::Mapping reserved =
      os::Mapping::shared(memfd.get(), 0, 2 * kDmaBytes, kReadWrite).value();
  const Extent memory{reserved.address(), reserved.address() + kDmaBytes};
  const auto host = backend::make_model_host();

  Tally tally;
  for (uint64_t seed = options.first_seed; seed < options.first_seed + options.seeds; ++seed) {
    Episode episode(options, *host, tally);
    if (const auto agreed = episode.run(Generator(seed, options.address, memory)); !agreed) {
      episode.print_history();
      fmt::print(stderr, "mismatch with seed {} at {}\n", seed, agreed.error().message);
      return 1;
    }
  }
  print(tally);
  const auto missed = gaps(options, tally);
  for (const std::string& gap : missed) fmt::print(stderr, "never reached {}\n", gap);
  return missed.empty() ? 0 : 1;
}

}  // namespace
}  // namespace devgate::differential

int main(int argc, char** argv) try {
  using namespace devgate::differential;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 5) {
    fmt::print(stderr, "{}", kUsage);
    return 2;
  }
  return run({.address = words[0],
              .device_id = static_cast<uint16_t>(std::stoul(words[1], nullptr, 16)),
              .other_address = words[2],
              .first_seed = std::stoull(words[3]),
              .seeds = std::stoull(words[4]),
              .tolerated = {words.begin() + 5, words.end()}});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
