// The granted GPUs, by each of the names that the driver has for one.
#pragma once

#include <array>
#include <set>

#include "drivers/api/device.h"
#include "drivers/nvidia/guard/fields.h"

namespace devgate::drivers::nvidia::guard {

inline constexpr uint32_t kNoGpu = 0xffffffff;

class GrantedGpus {
 public:
  explicit GrantedGpus(const policy::Profile& profile) : profile_(profile) {}

  void add(Backend& backend, const Device& device);

  // The first call asks the driver. Later calls return the same set.
  Checked<const std::set<uint32_t>*> ids();

  bool has_uuid(const Array& bytes) const;

  // The driver numbers GPUs as they are attached. `client` must be usable through `file`.
  void note_instance(uint32_t instance) { instances_.insert(instance); }
  bool knows_instance(uint32_t instance) const { return instances_.contains(instance); }
  Checked<> ask_for_instances(DriverFile& file, uint32_t client);

 private:
  const policy::Profile& profile_;
  Backend* backend_ = nullptr;
  std::set<uint64_t> minors_;
  std::set<std::string> uuids_;
  std::set<uint32_t> ids_;
  std::set<uint32_t> instances_;
};

}  // namespace devgate::drivers::nvidia::guard
