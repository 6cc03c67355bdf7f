#include "proxy/os/mapping.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <mutex>

#include "policy/base/cast.h"

namespace devgate::os {
namespace {

thread_local sigjmp_buf* bus_error_exit = nullptr;

void on_bus_error(int number) {
  if (bus_error_exit != nullptr) siglongjmp(*bus_error_exit, 1);
  std::ignore = std::signal(number, SIG_DFL);  // not a register access: fault again, and die
}

template <class Word>
void move_word(uint64_t register_address, uint64_t buffer_address, bool write) {
  Word word = 0;
  volatile Word* device = pointer_to<Word>(register_address);
  if (write) {
    std::memcpy(&word, pointer_to(buffer_address), sizeof(word));
    *device = word;
  } else {
    word = *device;
    std::memcpy(pointer_to(buffer_address), &word, sizeof(word));
  }
}

void move_words(Extent registers, uint64_t buffer, bool write) {
  for (uint64_t at = registers.start; at < registers.end;) {
    uint64_t width = sizeof(uint64_t);
    while ((at & (width - 1)) != 0 || registers.end - at < width) width /= 2;
    if (width == 8) move_word<uint64_t>(at, buffer, write);
    if (width == 4) move_word<uint32_t>(at, buffer, write);
    if (width == 2) move_word<uint16_t>(at, buffer, write);
    if (width == 1) move_word<uint8_t>(at, buffer, write);
    at += width;
    buffer += width;
  }
}

// Gives false if `touch` hit a missing page.
template <class Touch>
bool survives(const Touch& touch) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action{};
    action.sa_handler = &on_bus_error;
    action.sa_flags = SA_NODEFER;
    ::sigaction(SIGBUS, &action, nullptr);
  });
  sigjmp_buf landing;
  if (sigsetjmp(landing, 0) != 0) {
    bus_error_exit = nullptr;
    return false;
  }
  bus_error_exit = &landing;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  touch();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  bus_error_exit = nullptr;
  return true;
}

SysResult<> move_guarded(std::span<const std::byte> registers, std::span<const std::byte> buffer,
                         bool write) {
  if (registers.size() != buffer.size()) return fail(EINVAL);
  const uint64_t start = address_of(registers.data());
  const Extent range{start, start + registers.size()};
  if (!survives([&] { move_words(range, address_of(buffer.data()), write); })) return fail(EIO);
  return {};
}

}  // namespace

int protection_for(Access access) {
  return (access.read ? PROT_READ : 0) | (access.write ? PROT_WRITE : 0);
}

SysResult<Mapping> Mapping::map(int flags, int descriptor, uint64_t offset, uint64_t length,
                                Access access) {
  void* start =
      ::mmap(nullptr, length, protection_for(access), flags, descriptor, as_signed(offset));
  if (start == MAP_FAILED) return fail(errno);
  return Mapping({static_cast<std::byte*>(start), length});
}

SysResult<Mapping> Mapping::shared(int descriptor, uint64_t offset, uint64_t length,
                                   Access access) {
  return map(MAP_SHARED, descriptor, offset, length, access);
}

SysResult<Mapping> Mapping::anonymous(uint64_t length, Access access) {
  return map(MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0, length, access);
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

uint64_t Mapping::address() const { return address_of(bytes_.data()); }

SysResult<> Mapping::overlay(Extent part, int descriptor, uint64_t offset, Access access) {
  if (part.empty() || part.end > bytes_.size()) return fail(EINVAL);
  if (::mmap(&bytes_[part.start], part.length(), protection_for(access), MAP_SHARED | MAP_FIXED,
             descriptor, as_signed(offset)) == MAP_FAILED) {
    return fail(errno);
  }
  return {};
}

SysResult<> guarded_read(std::span<const std::byte> registers, std::span<std::byte> to) {
  return move_guarded(registers, to, false);
}

SysResult<> guarded_write(std::span<std::byte> registers, std::span<const std::byte> from) {
  return move_guarded(registers, from, true);
}

SysResult<> guarded_add(uint64_t& word, uint64_t amount) {
  if (!survives([&] { std::atomic_ref(word).fetch_add(amount); })) return fail(EIO);
  return {};
}

}  // namespace devgate::os
