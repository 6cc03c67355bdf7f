// Memory that is or was mapped for DMA is still a stack, a file's private copy, or huge pages.
#include <array>
#include <bit>

#include "tests/programs/workloads/disk_file.h"
#include "tests/programs/workloads/dma_scenarios.h"
#include "tests/programs/workloads/proc_self.h"

using namespace dma_scenarios;

namespace {

constexpr size_t kSize = 8 * kPage;

char* StackBottom() {
  for (const std::string& line : LinesOf("/proc/self/maps")) {
    if (line.ends_with("[stack]")) return std::bit_cast<char*>(std::stoul(line, nullptr, 16));
  }
  throw std::runtime_error("there is no stack");
}

// Gives the number of frames that kept their contents.
[[gnu::noinline]] size_t Descend(size_t frames) {
  if (frames == 0) return 0;
  std::array<volatile char, kPage> frame{};
  frame.back() = 'f';
  const size_t below = Descend(frames - 1);
  return below + (frame.back() == 'f' ? 1 : 0);
}

void ExpectStackGrows() {
  constexpr size_t kFrames = kMiB / kPage;
  Expect(Descend(kFrames) == kFrames, "a frame was damaged");
}

// The stack grows only from its lowest mapping, so the buffer must reach down to there.
void StackEnd(Phase phase) {
  Device device;
  BringTo(phase, device, {StackBottom(), 2 * kPage});
  ExpectStackGrows();
}

// This also takes in the frames of the call that maps it.
void StackInUse(Phase phase) {
  Device device;
  alignas(kPage) std::array<char, kPage> buffer{};
  Filled(buffer, 'p');
  char* const bottom = StackBottom();
  const size_t offset =
      reinterpret_cast<uintptr_t>(buffer.data()) - reinterpret_cast<uintptr_t>(bottom);
  const Pin pin = BringTo(phase, device, {bottom, offset + kPage});
  ExpectStackGrows();
  Expect(IsAll(buffer, 'p'), "the buffer changed");
  if (phase != Phase::kPinned) return;
  device.Fill(pin, offset, kPage, 'd');
  Expect(IsAll(buffer, 'd'), "DMA missed the buffer");
}

// The mapping starts inside the file, whose pages differ, so that a wrong offset shows.
class PrivateFile {
 public:
  static constexpr size_t kPages = 32;

  explicit PrivateFile(size_t size) {
    for (size_t page = 0; page < kPages; ++page) {
      const std::string bytes(kPage, ByteOf(page));
      Check(pwrite(file_.fd(), bytes.data(), kPage, static_cast<off_t>(kSize + (page * kPage))),
            "pwrite");
    }
    memory_ = Map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file_.fd(), kSize);
  }

  [[nodiscard]] std::span<char> memory() const { return memory_; }

  void Grow(size_t size) {
    void* moved = mremap(memory_.data(), memory_.size(), size, MREMAP_MAYMOVE);
    if (moved == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mremap");
    memory_ = {static_cast<char*>(moved), size};
  }

  [[nodiscard]] bool ShowsFile(size_t offset, size_t size) const {
    return Matches(memory_, offset, size);
  }

  void ExpectFileUnchanged() const {
    std::vector<char> bytes(kPages * kPage);
    Check(pread(file_.fd(), bytes.data(), bytes.size(), kSize), "pread");
    Expect(Matches(bytes, 0, bytes.size()), "a private store reached the file");
  }

 private:
  static char ByteOf(size_t page) { return static_cast<char>(page + 1); }

  static bool Matches(std::span<char> view, size_t offset, size_t size) {
    for (size_t at = offset; at < offset + size; at += kPage) {
      if (!IsAll(view.subspan(at, kPage), ByteOf(at / kPage))) return false;
    }
    return true;
  }

  DiskFile file_{kSize, 'x'};
  std::span<char> memory_;
};

void FileGrows(Phase phase) {
  Device device;
  PrivateFile file(kSize);
  Filled(file.memory().first(kPage), 'p');
  const Pin pin = BringTo(phase, device, file.memory());
  file.Grow(2 * kSize);
  Expect(IsAll(file.memory().first(kPage), 'p'), "the private copy was lost");
  Expect(file.ShowsFile(kPage, (2 * kSize) - kPage), "the mapping does not show the file");
  if (phase == Phase::kPinned) {
    device.Fill(pin, 0, kSize, 'd');
    Expect(IsAll(file.memory().first(kSize), 'd'), "the device's pages did not move along");
  }
  file.ExpectFileUnchanged();
}

void FileDontNeed(Phase phase) {
  Device device;
  const PrivateFile file(kSize);
  const auto memory = Filled(file.memory(), 'p');
  const Pin pin = BringTo(phase, device, memory);
  Advise(memory.subspan(kPage, 2 * kPage), MADV_DONTNEED);
  Expect(file.ShowsFile(kPage, 2 * kPage), "the file's bytes did not come back");
  Expect(IsAll(memory.first(kPage), 'p') && IsAll(memory.subspan(3 * kPage), 'p'), "too much went");
  if (phase == Phase::kPinned) Expect(device.Sees(pin, 0, kSize, 'p'), "the device lost its pages");
  file.ExpectFileUnchanged();
}

void FileSiblingStores(Phase phase) {
  Device device;
  const PrivateFile file(PrivateFile::kPages * kPage);
  const auto memory = Filled(file.memory(), 0);
  uint64_t passes = 0;
  {
    const BusySibling writer([&] {
      for (size_t at = 0; at < memory.size(); at += kPage) ++tpu_client::Register(memory, at);
      ++passes;
    });
    for (size_t at = 0; at < memory.size(); at += 4 * kPage) {
      BringTo(phase, device, memory.subspan(at, 4 * kPage));
    }
  }
  for (size_t at = 0; at < memory.size(); at += kPage) {
    Expect(tpu_client::Register(memory, at) == passes, "a store was lost");
  }
  file.ExpectFileUnchanged();
}

size_t HugeKiB(std::span<char> memory) {
  size_t total = 0;
  for (const char* key : {"AnonHugePages", "ShmemPmdMapped"}) {
    for (const std::string& value : MappingFields(memory, key)) total += std::stoul(value);
  }
  return total;
}

// The scenarios that use this prove nothing where the kernel has no huge pages to give.
std::span<char> MapTransparentHuge() {
  constexpr size_t kHugePage = 2 * kMiB;
  const auto room = Map(5 * kHugePage);
  const auto memory =
      room.subspan(-reinterpret_cast<uintptr_t>(room.data()) % kHugePage, 4 * kHugePage);
  Advise(memory, MADV_HUGEPAGE);
  return memory;
}

void HugePages(Phase phase) {
  Device device;
  const auto memory = MapTransparentHuge();
  const size_t before = HugeKiB(Filled(memory, 'p'));
  BringTo(phase, device, memory);
  Expect(IsAll(memory, 'p'), "the bytes changed");
  Expect(HugeKiB(Filled(memory, 'q')) >= before, "huge pages were lost");
}

// As when a library keeps its buffer from a forked worker, and maps it later.
void HugePageSharedInPart() {
  const auto buffer = Filled(MapTransparentHuge(), 'p').subspan(kMiB, 4 * kPage);
  Advise(buffer, MADV_DONTFORK);
  const Fd done = NewEventFd();
  const pid_t child = Fork([&] { tpu_client::AwaitInterrupt(done.get()); });
  Device device;
  const Pin pin = device.PinMemory(buffer);
  Expect(IsAll(buffer, 'p'), "the bytes changed");
  device.Fill(pin, 0, buffer.size(), 'd');
  Expect(IsAll(buffer, 'd'), "the device has other pages");
  eventfd_write(done.get(), 1);
  Expect(Reap(child) == 0, "the child failed");
}

}  // namespace

int main(int count, char** words) {
  const auto phases = {Phase::kPinned, Phase::kUnmapped, Phase::kGivenBack};
  Scenarios all;
  all.Add("file-dontneed", phases, FileDontNeed);
  all.Add("file-grows", phases, FileGrows);
  all.Add("file-sibling-stores", phases, FileSiblingStores);
  all.Add("huge-page-shared-in-part", HugePageSharedInPart);
  all.Add("huge-pages", phases, HugePages);
  all.Add("stack-end", phases, StackEnd);
  all.Add("stack-in-use", phases, StackInUse);
  return all.Run(count, words);
}
