// This process's ring. Everything here is signal-safe, and may change errno.
#pragma once

#include <array>
#include <cstdint>

#include "client/ring/ring_client.h"

namespace devgate::preload {

struct ProcessState;

// A slot of the ring, held for this object's life. It converts to false if no slot was available.
class HeldSlot {
 public:
  // Opens the ring at first use, and again in a forked child.
  static HeldSlot take();
  // Retries for a slot. This is for a request that no other transport can carry.
  static HeldSlot take_with_retries();

  HeldSlot(const HeldSlot&) = delete;
  HeldSlot& operator=(const HeldSlot&) = delete;
  ~HeldSlot();

  explicit operator bool() const { return state_ != nullptr; }
  std::byte* data() const;
  // This flag is set while any thread of this process has a call in parts under way.
  std::atomic<bool>& long_call() const;

  // `header.file` is a proxy descriptor's inode.
  int32_t call(ring::Header header) const;
  // The route is kTrap if the worker does not know the file or the request. This overwrites `data`.
  ring::Layout layout(uint64_t inode, uint32_t request, uint32_t selected = 0) const;

 private:
  HeldSlot(ProcessState* state, size_t index) : state_(state), index_(index) {}
  static HeldSlot take(int tries);

  ProcessState* state_;
  size_t index_;
};

}  // namespace devgate::preload
