// Tracks one device address space: its mappings, the memory that they pin, and their quota charges.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "drivers/api/backend.h"
#include "policy/profile/ioctl.h"
#include "proxy/worker/gate/request.h"

namespace devgate::gate {

struct Pin {
  Charge bytes;
  Charge mapping;
  drivers::DmaMemory memory;
};

// Hold `mutex()` across a driver call and the change that records it.
class DmaSpace {
 public:
  // `unmap` is how the driver undoes a mapping; null if the profile has no such call.
  explicit DmaSpace(const policy::Ioctl* unmap) : unmap_(unmap) {}
  DmaSpace(const DmaSpace&) = delete;
  DmaSpace& operator=(const DmaSpace&) = delete;
  DmaSpace(DmaSpace&&) = delete;
  DmaSpace& operator=(DmaSpace&&) = delete;
  ~DmaSpace() { unmap_all(); }

  std::mutex& mutex() { return mutex_; }

  // These count the files that use the space, since a driver drops the mappings when the last one
  // closes. Both take the lock.
  void join();
  void leave();

  // Limits the page tables that mappings need. An IOMMU driver may keep a page table after its last
  // unmap, and no quota covers that memory.
  Checked<> take_page_tables(Extent range, uint64_t pinned_bytes_quota);

  bool covers(Extent range) const;
  void add(Extent range, Pin pin, std::shared_ptr<drivers::DriverFile> through);
  void forget_pages(Extent range);
  // Forgets whole mappings that start in `range`, up to the bytes that the driver says it removed.
  void forget_mappings(Extent range, uint64_t bytes);
  void forget_all();

 private:
  struct Run {
    uint64_t end = 0;
    std::shared_ptr<Pin> pin;  // shared by the runs that a partial unmap leaves
  };
  using Runs = std::map<uint64_t, Run>;

  Runs::const_iterator first_ending_after(uint64_t address) const;
  void unmap_all();

  const policy::Ioctl* unmap_;
  std::mutex mutex_;
  size_t users_ = 0;
  Runs runs_;
  std::set<uint64_t> page_tables_;  // by the number of the block that each one maps
  std::shared_ptr<drivers::DriverFile> file_;
};

}  // namespace devgate::gate
