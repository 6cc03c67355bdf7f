// Takes things until it is refused. Where that is by a quota, the control is a higher one.
#include <list>
#include <vector>

#include "tests/programs/hostile/filters.h"

namespace hostile {
namespace {

void ExpectBounded(const char* what, size_t most, const std::function<bool(size_t)>& take) {
  size_t taken = 0;
  while (taken <= most && take(taken)) ++taken;
  Expect(taken > 0, "it got none, so this shows nothing");
  if (taken > most) throw std::runtime_error(std::string("nothing bounds its ") + what);
}

void Descriptors() {
  const Tpu tpu;
  std::list<Fd> files;
  ExpectBounded("descriptors", 64, [&](size_t) {
    const int file = open(kNode, O_RDWR);
    if (file >= 0) files.emplace_back(file, "open");
    return file >= 0;
  });
  files.clear();
  Check(Poke(Open(kNode).get()), "a call afterwards");
}

void PinnedMemory() {
  constexpr size_t kPiece = 1 << 20;
  const Tpu tpu;
  const auto memory = Map(kPiece);
  ExpectBounded("pinned memory", 16, [&](size_t index) {
    return TryMapBuffer(tpu.fd(), memory.data(), kPiece, index * kPiece) == 0;
  });
  tpu.UnmapBuffer(kPiece, 0);
  tpu.MapBuffer(memory, 0);
}

void Mappings() {
  const Tpu tpu;
  const auto memory = Map(kPage);
  ExpectBounded("mappings", 256, [&](size_t index) {
    return TryMapBuffer(tpu.fd(), memory.data(), kPage, 2 * index * kPage) == 0;
  });
  tpu.UnmapBuffer(kPage, 0);
  tpu.MapBuffer(memory, 0);
}

// Each process's ring is a thread of the worker's.
void Threads() {
  const Tpu tpu;
  auto& answer = Shared<std::atomic<int>>();
  std::vector<pid_t> holders;
  ExpectBounded("rings", 256, [&](size_t) {
    answer = 0;
    holders.push_back(Fork([&] {
      if (IsControl()) InstallFilter(SYS_ioctl, SECCOMP_RET_ERRNO);  // as a gate that never says no
      answer = syscall(SYS_ioctl, -1, ring::kOpenRingRequest, ring::kVersion) < 0 ? -1 : 1;
      pause();
    }));
    while (answer == 0) std::this_thread::yield();
    return answer > 0;
  });
  Check(Poke(tpu.fd()), "a call meanwhile");
  for (const pid_t holder : holders) kill(holder, SIGKILL);
  for (const pid_t holder : holders) Reap(holder);
}

// No two are alike. The test looks at the log's size.
void Log() {
  const Tpu tpu;
  const OwnRing own;
  for (uint64_t value = 2; value < 5002; ++value) {
    own.slot().header = {.names_proxy_fd = 1,
                         .request = GASKET_IOCTL_RESET,
                         .file = InodeOf(tpu.fd()),
                         .value = value};
    Expect(own.Ask() == -EINVAL, "a forbidden reset was not refused");
  }
}

}  // namespace

Scenarios Floods() {
  return {{"flood-descriptors", Descriptors},
          {"flood-log", Log},
          {"flood-mappings", Mappings},
          {"flood-pinned-memory", PinnedMemory},
          {"flood-threads", Threads}};
}

}  // namespace hostile
