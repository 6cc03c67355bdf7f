#include "tests/programs/memory/range.h"

#include <malloc.h>

#include <bit>
#include <vector>

namespace sequences {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

// The kernel chooses addresses far from here, so holes in the range stay holes.
constexpr uintptr_t kRemoteAddress = uintptr_t{1} << 44;

// Any large file will do that is the same inside a sandbox and outside.
constexpr const char* kDiskFile = "/bin/bash";

char* PageAbove(void* address) {
  return std::bit_cast<char*>((std::bit_cast<uintptr_t>(address) + kPage - 1) & ~(kPage - 1));
}

int MapOver(std::span<char> bytes, int flags, int fd, size_t offset) {
  const void* start = mmap(bytes.data(), bytes.size(), kReadWrite, MAP_PRIVATE | MAP_FIXED | flags,
                           fd, static_cast<off_t>(offset));
  return start == MAP_FAILED ? -1 : 0;
}

}  // namespace

Kind KindNamed(const std::string& name) {
  const std::map<std::string, Kind> kinds = {
      {"anonymous", Kind::kAnonymous}, {"heap", Kind::kHeap},   {"stack", Kind::kStack},
      {"file", Kind::kFile},           {"memfd", Kind::kMemfd}, {"thp", Kind::kThp},
      {"hugetlb", Kind::kHugetlb},
  };
  Expect(kinds.contains(name), "the kinds are anonymous, heap, stack, file, memfd, thp, hugetlb");
  return kinds.at(name);
}

Range::Range(Kind kind, std::span<char> frame, bool roomy)
    : kind_(kind), stack_bottom_(PageAbove(frame.data()) - (kMiB / 2)) {
  const Slots mapped{0, roomy ? all().count * 2 / 3 : all().count};
  if (kind == Kind::kHeap) {
    PlaceOnHeap(mapped);
  } else if (kind == Kind::kStack) {
    PlaceOnStack(frame, roomy);
  } else {
    start_ = std::bit_cast<char*>(kRemoteAddress);
    if (kind == Kind::kFile) file_.emplace(open(kDiskFile, O_RDONLY | O_CLOEXEC), kDiskFile);
    if (kind == Kind::kMemfd) {
      file_.emplace(memfd_create("range", MFD_CLOEXEC), "memfd_create");
      FillFile(all(), 'f');
    }
    Check(MapOwnKind(mapped), "mmap");
  }
}

size_t Range::SlotSize(Kind kind) {
  if (kind == Kind::kHugetlb) return 2 * kMiB;
  return kind == Kind::kThp ? kMiB / 4 : kPage;  // An operation may split a transparent huge page.
}

int Range::MapOwnKind(Slots slots) const {
  if (file_) return MapOver(Bytes(slots), 0, file_->get(), slots.first * slot_size());
  if (MapAnonymous(slots, kind_ == Kind::kHugetlb ? MAP_HUGETLB : 0) < 0) return -1;
  return kind_ == Kind::kThp ? madvise(At(slots.first), Bytes(slots).size(), MADV_HUGEPAGE) : 0;
}

int Range::MapAnonymous(Slots slots, int flags) const {
  return MapOver(Bytes(slots), MAP_ANONYMOUS | flags, -1, 0);
}

void Range::FillFile(Slots slots, char value) const {
  for (size_t slot = slots.first; slot < slots.end(); ++slot) {
    const std::vector bytes(slot_size(), value++);
    const auto offset = static_cast<off_t>(slot * slot_size());
    Check(pwrite(file_->get(), bytes.data(), bytes.size(), offset), "pwrite");
  }
}

// The range is the top of the heap. malloc first gets all that it will need, so that it leaves
// the break alone.
void Range::PlaceOnHeap(Slots mapped) {
  mallopt(M_TRIM_THRESHOLD, 16 * kMiB);
  mallopt(M_MMAP_THRESHOLD, 2 * kMiB);
  void* volatile reserve = malloc(kMiB);
  free(reserve);
  start_ = PageAbove(sbrk(0));
  Check(brk(At(mapped.end())), "brk");
}

void Range::PlaceOnStack(std::span<char> frame, bool lowest) {
  start_ = lowest ? stack_bottom_ : PageAbove(frame.data());
  Expect(At(all().end()) <= std::to_address(frame.end()), "the frame is too small");
  *static_cast<volatile char*>(start_) = 0;  // This makes the stack reach that far.
}

}  // namespace sequences
