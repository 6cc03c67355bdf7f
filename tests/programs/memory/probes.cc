#include "tests/programs/memory/probes.h"

#include <algorithm>
#include <atomic>
#include <csetjmp>

namespace sequences {
namespace {

thread_local sigjmp_buf* volatile landing = nullptr;

void OnFault(int number) {
  if (landing != nullptr) siglongjmp(*landing, number);
  std::ignore = signal(number, SIG_DFL);  // No probe caused it, so let it happen again and kill.
}

// Gives 0, or the signal that ended the work.
template <typename Work>
int Guarded(const Work& work) {
  sigjmp_buf here;
  const int number = sigsetjmp(here, 0);
  if (number == 0) {
    landing = &here;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    work();
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  landing = nullptr;
  return number;
}

// The first and last pages stand for a large slot, which would take too long under emulation.
template <typename Byte>
std::array<std::span<Byte>, 2> Samples(std::span<Byte> slot) {
  return {slot.first(kPage).subspan(kCounterSize), slot.last(kPage).subspan(kCounterSize)};
}

uint16_t DigestOfSlot(std::span<const char> slot) {
  const auto [head, tail] = Samples(slot);
  return static_cast<uint16_t>(Digest(head) + (slot.size() > kPage ? 2 * Digest(tail) : 0));
}

void AddHex(uint16_t value, Transcript& transcript) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  for (const int shift : {12, 8, 4, 0}) transcript.Add(kDigits.substr((value >> shift) & 15U, 1));
}

// It gives ENOMEM for a hole and EBUSY for a lock, and touches no page.
int InvalidateErrno(std::span<char> slot) {
  return msync(slot.data(), slot.size(), MS_INVALIDATE) == 0 ? 0 : errno;
}

void LookAtSlot(std::span<char> slot, Transcript& transcript) {
  const int state = InvalidateErrno(slot);
  if (state == ENOMEM) {  // A load from a hole in the stack would fill it.
    transcript.Add(" .");
    return;
  }
  volatile uint16_t digest = 0;
  if (const int number = Guarded([&] { digest = DigestOfSlot(slot); })) {
    transcript.Add(" ", sigabbrev_np(number));
  } else {
    transcript.Add(TryStore(&slot[kCounterSize]) == 0 ? " w" : " r");
    AddHex(digest, transcript);
  }
  if (state != 0) transcript.Add(state == EBUSY ? "L" : strerrorname_np(state));
}

long LockedKiB() {
  const Fd status(open("/proc/self/status", O_RDONLY | O_CLOEXEC), "open /proc/self/status");
  std::array<char, kPage> text{};
  Check(read(status.get(), text.data(), text.size() - 1), "read");
  const char* line = std::strstr(text.data(), "VmLck:");
  Expect(line != nullptr, "no VmLck line");
  return std::strtol(line + std::strlen("VmLck:"), nullptr, 10);
}

}  // namespace

void CatchFaults() {
  for (const int number : {SIGSEGV, SIGBUS}) Handle(number, OnFault, SA_NODEFER);
}

uint16_t Digest(std::span<const char> bytes) {
  uint64_t hash = 0;
  for (size_t at = 0; at + sizeof hash <= bytes.size(); at += sizeof hash) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, sizeof word);
    hash = ((hash >> 29) ^ hash ^ word) * 0x9e37'79b9'7f4a'7c15;
  }
  return static_cast<uint16_t>(hash >> 48);
}

int TryStore(char* address) {
  volatile char* byte = address;
  return Guarded([&] { *byte = *byte; });
}

bool IsMapped(const Range& range, size_t slot) {
  return InvalidateErrno(range.Bytes({slot, 1})) != ENOMEM;
}

bool IsWritable(const Range& range, size_t slot) {
  return IsMapped(range, slot) && TryStore(range.At(slot) + kCounterSize) == 0;
}

size_t Store(const Range& range, Slots slots, char value) {
  size_t stored = 0;
  for (size_t slot = slots.first; slot < slots.end(); ++slot, ++value) {
    const auto fill = [&] {
      for (const auto sample : Samples(range.Bytes({slot, 1}))) std::ranges::fill(sample, value);
    };
    if (IsMapped(range, slot) && Guarded(fill) == 0) ++stored;
  }
  return stored;
}

void Look(const Range& range, const char* who, Transcript& transcript) {
  transcript.Add("  ", who, " sees");
  for (size_t slot = 0; slot < range.all().count; ++slot) {
    LookAtSlot(range.Bytes({slot, 1}), transcript);
  }
  // A stack whose lowest page is pinned grows by one, as it would at any call, so that is left out.
  const bool locked_below = msync(range.At(0) - kPage, kPage, MS_INVALIDATE) != 0 && errno == EBUSY;
  transcript.Add(" VmLck=", LockedKiB() - (locked_below ? 4 : 0), "\n");
}

void LookAtCopy(std::span<const char> copy, size_t slot_size, Transcript& transcript) {
  for (size_t at = 0; at < copy.size(); at += slot_size) {
    transcript.Add(" ");
    AddHex(DigestOfSlot(copy.subspan(at, slot_size)), transcript);
  }
  transcript.Add("\n");
}

}  // namespace sequences
