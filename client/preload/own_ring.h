// This process's ring. Everything here is signal-safe, and may change errno.
#pragma once

#include <array>
#include <cstdint>

#include "client/ring_client.h"

namespace devgate::preload {

// What would be a stand-in's inode, or 0 if the descriptor is certainly none.
uint64_t stand_in_inode(int descriptor);

struct ProcessState;

// A slot of the ring, held for this object's life. There may be none to be had.
class HeldSlot {
 public:
  // Opens the ring at first use, and again in a forked child.
  static HeldSlot take();
  // For a caller that has no other door.
  static HeldSlot take_patiently();

  HeldSlot(const HeldSlot&) = delete;
  HeldSlot& operator=(const HeldSlot&) = delete;
  ~HeldSlot();

  explicit operator bool() const { return state_ != nullptr; }
  std::byte* data() const;
  // Set while any thread of this process has a call in parts under way.
  std::atomic<bool>& long_call() const;

  // `header.file` is a stand-in's inode.
  int32_t call(ring::Header header) const;
  // Its route is kTrap if the worker does not know the file or the request. It overwrites `data`.
  ring::Layout layout(uint64_t inode, uint32_t request, uint32_t selected = 0) const;

 private:
  HeldSlot(ProcessState* state, size_t index) : state_(state), index_(index) {}
  static HeldSlot take(int tries);

  ProcessState* state_;
  size_t index_;
};

}  // namespace devgate::preload
