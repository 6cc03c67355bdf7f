#include "proxy/broker/resource_limits.h"

#include <sys/resource.h>

#include <filesystem>
#include <sstream>

#include "proxy/os/files.h"

namespace devgate::broker {
namespace {

namespace fs = std::filesystem;

// This covers the worker itself, its gRPC buffers and its models. DMA memory comes on top.
constexpr uint64_t kWorkerMemory = uint64_t{1} << 30;

Result<> raise_file(const fs::path& file, uint64_t bytes) {
  uint64_t limit = 0;
  std::istringstream text(os::read_file(AT_FDCWD, file).value_or(""));
  if (!(text >> limit) || limit >= bytes) return {};
  return explain(os::write_file(file, std::to_string(bytes)), file.native());
}

Result<> raise_memlock(const fs::path& cgroup, uint64_t bytes) {
  std::istringstream members(os::read_file(AT_FDCWD, cgroup / "cgroup.procs").value_or(""));
  for (pid_t process = 0; members >> process;) {
    rlimit limit{};
    auto done = sys(::prlimit(process, RLIMIT_MEMLOCK, nullptr, &limit));
    const rlimit raised{bytes, bytes};
    if (done && limit.rlim_cur < bytes)
      done = sys(::prlimit(process, RLIMIT_MEMLOCK, &raised, nullptr));
    if (!done && done.error() != Errno{ESRCH}) TRY(explain(done, "raising its RLIMIT_MEMLOCK"));
  }
  return {};
}

}  // namespace

uint64_t memory_limit(std::span<const policy::Policy* const> policies) {
  return kWorkerMemory + policy::total_pinned_bytes(policies);
}

Result<> raise_limits(const ipc::SandboxRecord& sandbox, const policy::Catalog& catalog) {
  std::vector<const policy::Policy*> all;
  std::vector<const policy::Policy*> of_hardware;
  for (const drivers::Device& device : sandbox.devices) {
    all.push_back(catalog.find(device.profile));
    if (device.model.empty()) of_hardware.push_back(all.back());
  }
  for (const fs::path joined_by : sandbox.cgroups) {
    const fs::path cgroup = joined_by.parent_path();
    for (const char* file : {"memory.max", "memory.limit_in_bytes"})
      TRY(raise_file(cgroup / file, memory_limit(all)));
    if (!of_hardware.empty()) TRY(raise_memlock(cgroup, memory_limit(of_hardware) - kWorkerMemory));
  }
  return {};
}

}  // namespace devgate::broker
