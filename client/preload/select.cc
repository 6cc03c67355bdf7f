// As poll.cc, for select. The kernel overwrites the sets, so they are kept for the second call.
#include <fcntl.h>
#include <sys/select.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "client/preload/device_poll.h"
#include "client/preload/events.h"
#include "client/preload/scratch.h"
#include "client/preload/usable.h"

namespace devgate::preload {
namespace {

// These avoid the FD_ macros, since a program may have made its sets larger than FD_SETSIZE.
using Set = std::span<uint64_t>;
using Sets = std::array<Set, 3>;  // readable, writable and exceptional; each may be empty
constexpr size_t kBits = 64;

// What each set asks of a file, and the further answers that count for it.
constexpr std::array<short, 3> kAsked{POLLIN | POLLRDNORM | POLLRDBAND,
                                      POLLOUT | POLLWRNORM | POLLWRBAND, POLLPRI};
constexpr std::array<short, 3> kAlsoCounted{POLLHUP | POLLERR, POLLERR, 0};

bool has(Set set, size_t descriptor) {
  return !set.empty() && ((set[descriptor / kBits] >> (descriptor % kBits)) & 1) != 0;
}

void copy_sets(const Sets& from, const Sets& to) {
  for (size_t set = 0; set < from.size(); ++set) std::ranges::copy(from[set], to[set].begin());
}

// Calls `visit` with each descriptor below `count` that is in any set, until that returns false.
bool for_all(const Sets& sets, size_t count, const auto& visit) {
  for (size_t word = 0; word * kBits < count; ++word) {
    uint64_t bits = 0;
    for (const Set set : sets) bits |= set.empty() ? 0 : set[word];
    for (; bits != 0; bits &= bits - 1) {
      const size_t descriptor = (word * kBits) + as_word(std::countr_zero(bits));
      if (descriptor < count && !visit(descriptor)) return false;
    }
  }
  return true;
}

// The kernel reads no more bits than its table of descriptors has, and some programs rely on that.
size_t bits_to_read(int count) {
  if (count <= FD_SETSIZE) return as_word(std::max(count, 0));
  std::array<char, 1024> text{};
  const long file = raw_call(SYS_open, "/proc/thread-self/status", O_CLOEXEC | kUntrappedOpen);
  raw_call(SYS_read, file, text.data(), text.size() - 1);
  raw_call(SYS_close, file);
  const char* const line = std::strstr(text.data(), "\nFDSize:");
  const size_t size =
      line == nullptr ? FD_SETSIZE : std::strtoul(std::strchr(line, '\t'), nullptr, 10);
  return std::min(size, as_word(count));
}

ProxyFd proxy_at(size_t descriptor) { return ProxyFd::of(static_cast<int>(descriptor)); }

// Whether the kernel's answer stands. If so, this clears the events that it reports.
bool accept(const Sets& answer, size_t count) {
  bool has_events = false;
  const bool stands = for_all({answer[0]}, count, [&](size_t descriptor) {
    const ProxyFd proxy = has(answer[1], descriptor) ? ProxyFd() : proxy_at(descriptor);
    has_events = has_events || proxy.is_polled;
    return proxy.inode == 0 || proxy.is_polled;
  });
  if (!stands || !has_events) return stands;
  return for_all({answer[0]}, count, [](size_t descriptor) {
    if (proxy_at(descriptor).is_polled) clear_events(static_cast<int>(descriptor));
    return true;
  });
}

// Returns how many bits it has set in `answer`.
long report(std::span<pollfd> entries, const Sets& answer) {
  for (const Set set : answer) std::ranges::fill(set, 0);
  long ready = 0;
  for (pollfd& entry : entries) {
    for (size_t set = 0; set < answer.size(); ++set) {
      if ((entry.events & kAsked[set]) == 0 ||
          (entry.revents & (kAsked[set] | kAlsoCounted[set])) == 0)
        continue;
      answer[set][as_word(entry.fd) / kBits] |= uint64_t{1} << (as_word(entry.fd) % kBits);
      ++ready;
    }
    if (entry.revents != 0) entry.fd = -1;  // or a hang-up that no set counts would end each wait
  }
  return ready;
}

long select_with_devices(const Sets& asked, size_t count, const Sets& answer, timespec* timeout,
                         const sigset_t* mask) {
  const Scratch<pollfd> room(count);
  if (room.items().empty()) return -ENOMEM;
  size_t used = 0;
  for_all(asked, count, [&](size_t descriptor) {
    pollfd& entry = room.items()[used++];
    entry.fd = static_cast<int>(descriptor);
    for (size_t set = 0; set < asked.size(); ++set) {
      if (has(asked[set], descriptor))
        entry.events = static_cast<short>(entry.events | kAsked[set]);
    }
    return true;
  });
  const auto entries = room.items().first(used);
  for (;;) {
    const long woken = poll_with_devices(entries, timeout, mask);
    if (woken < 0) return woken;
    if (std::ranges::count(entries, POLLNVAL, &pollfd::revents) > 0) return -EBADF;
    const long ready = report(entries, answer);
    if (ready > 0 || woken == 0) return ready;
  }
}

// `repeat` is given the sets as they were, the number of their bits, and the program's sets.
int select_or_repeat(int count, const std::array<fd_set*, 3>& given, const auto& ask_kernel,
                     const auto& repeat) {
  const size_t bits = bits_to_read(count);
  const size_t words = (bits + kBits - 1) / kBits;
  const Set copy(static_cast<uint64_t*>(__builtin_alloca(3 * words * sizeof(uint64_t))), 3 * words);
  Sets answer;
  Sets asked;
  for (size_t set = 0; set < given.size(); ++set) {
    if (given[set] == nullptr) continue;
    // The kernel says what is wrong with a set that cannot be read.
    if (!is_usable(as_word(given[set]), words * sizeof(uint64_t), false)) return ask_kernel();
    answer[set] = {std::bit_cast<uint64_t*>(given[set]), words};
    asked[set] = copy.subspan(set * words, words);
  }
  copy_sets(answer, asked);
  // A proxy descriptor is only ever readable, so the kernel would never wake for one that is just
  // in the other two sets. A look that does not wait rules out the descriptors that are ready.
  const Sets others{Set(), asked[1], asked[2]};
  const auto is_read = [&](size_t descriptor) { return has(asked[0], descriptor); };
  const auto hides_no_device = [&](size_t descriptor) {
    return is_read(descriptor) || has(answer[1], descriptor) || proxy_at(descriptor).inode == 0;
  };
  const bool looks_first = !for_all(others, bits, is_read);
  timeval no_time{};
  long ready = looks_first ? next::select.get()(count, given[0], given[1], given[2], &no_time) : 0;
  if (!looks_first || ready < 0 || for_all(others, bits, hides_no_device)) {
    if (looks_first && ready == 0) copy_sets(asked, answer);
    if (ready <= 0) ready = ask_kernel();
    if (ready <= 0 || accept(answer, bits)) return static_cast<int>(ready);
  }
  ready = repeat(asked, bits, answer);
  if (ready < 0) copy_sets(asked, answer);
  return as_libc_result<int>(ready);
}

}  // namespace

extern "C" {

int own_select(int count, fd_set* in, fd_set* out, fd_set* urgent, timeval* timeout)
    DEVGATE_AS("select");
int own_select(int count, fd_set* in, fd_set* out, fd_set* urgent, timeval* timeout) {
  constexpr long kMillion = 1'000'000;
  const auto repeat = [&](const Sets& asked, size_t bits, const Sets& answer) {
    if (timeout == nullptr) return select_with_devices(asked, bits, answer, nullptr, nullptr);
    timespec left{timeout->tv_sec + (timeout->tv_usec / kMillion),
                  timeout->tv_usec % kMillion * 1000};
    const long ready = select_with_devices(asked, bits, answer, &left, nullptr);
    *timeout = {left.tv_sec, left.tv_nsec / 1000};
    return ready;
  };
  return select_or_repeat(
      count, {in, out, urgent}, [&] { return next::select.get()(count, in, out, urgent, timeout); },
      repeat);
}

int own_pselect(int count, fd_set* in, fd_set* out, fd_set* urgent, const timespec* timeout,
                const sigset_t* mask) DEVGATE_AS("pselect");
int own_pselect(int count, fd_set* in, fd_set* out, fd_set* urgent, const timespec* timeout,
                const sigset_t* mask) {
  const auto repeat = [&](const Sets& asked, size_t bits, const Sets& answer) {
    timespec left = timeout == nullptr ? timespec{} : *timeout;
    return select_with_devices(asked, bits, answer, timeout == nullptr ? nullptr : &left, mask);
  };
  return select_or_repeat(
      count, {in, out, urgent},
      [&] { return next::pselect.get()(count, in, out, urgent, timeout, mask); }, repeat);
}

}  // extern "C"
}  // namespace devgate::preload
