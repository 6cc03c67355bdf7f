// The checked parts of a mapping raise SIGBUS, so the program's SIGSEGV handler is left alone. Its
// own SIGBUS handler gets every fault that is not served here.
#include "client/preload/faults.h"

#include <pthread.h>

#include <algorithm>
#include <cstring>

#include "client/preload/checked_mappings.h"
#include "client/preload/emulator.h"
#include "client/preload/handlers.h"
#include "client/preload/next.h"
#include "client/preload/own_ring.h"

namespace devgate::preload {
namespace {

bool through_gate(const CheckedMapping& mapping, uint64_t address, uint64_t buffer, size_t length,
                  bool write) {
  const HeldSlot slot = HeldSlot::take_with_retries();
  if (!slot) return false;
  if (write) std::memcpy(slot.data(), pointer_to(buffer), length);
  const int32_t moved = slot.call({.op = write ? ring::Op::kWrite : ring::Op::kRead,
                                   .length = static_cast<uint32_t>(length),
                                   .file = mapping.inode,
                                   .value = mapping.offset + (address - mapping.start)});
  if (moved != static_cast<int32_t>(length)) return false;
  if (!write) std::memcpy(pointer_to(buffer), slot.data(), length);
  return true;
}

bool transfer(uint64_t address, uint64_t buffer, size_t length, bool write) {
  while (length > 0) {
    const auto mapping = mapping_at_or_after(address);
    size_t part = length;
    if (mapping && mapping->start <= address) {
      part = std::min({length, mapping->end - address, ring::kMaxTransfer});
      if (!through_gate(*mapping, address, buffer, part, write)) return false;
    } else {
      if (mapping) part = std::min(length, mapping->start - address);
      std::memcpy(pointer_to(write ? address : buffer), pointer_to(write ? buffer : address), part);
    }
    address += part;
    buffer += part;
    length -= part;
  }
  return true;
}

constexpr Bus kBus{[](uint64_t address, void* to, size_t length) {
                     return transfer(address, address_of(to), length, false);
                   },
                   [](uint64_t address, const void* from, size_t length) {
                     return transfer(address, address_of(from), length, true);
                   }};

bool serve(const siginfo_t& info, ucontext_t& context) {
  const uint64_t address = address_of(info.si_addr);
  const auto mapping = mapping_at_or_after(address);
  if (info.si_code != BUS_ADRERR || !mapping || mapping->start > address) return false;
  const Emulated outcome = emulate(context, kBus);
  if (outcome != Emulated::kUndecodable) return outcome == Emulated::kDone;
  if (const HeldSlot slot = HeldSlot::take_with_retries()) {
    slot.call({.op = ring::Op::kUndecodable,
               .file = mapping->inode,
               .value = mapping->offset + (address - mapping->start)});
  }
  return false;
}

bool on_bus_error(const siginfo_t& info, ucontext_t& context) {
  const int errno_before = errno;
  const bool served = serve(info, context);
  errno = errno_before;
  return served;
}

}  // namespace

bool catch_checked_faults() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static std::atomic<bool> catching;
  ::pthread_once(&once, [] { catching = load_decoder() && filter_bus_errors(&on_bus_error); });
  sigset_t bus_error;
  sigemptyset(&bus_error);
  sigaddset(&bus_error, SIGBUS);
  return catching && next::pthread_sigmask.get()(SIG_UNBLOCK, &bus_error, nullptr) == 0;
}

}  // namespace devgate::preload
