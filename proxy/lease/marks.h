// What an operator has asked of the host and its devices. Each wish is a file beside the ledger's
// records, so it holds across restarts, and with no daemon. Change one only under
// `Ledger::lock_all`.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "drivers/device.h"
#include "policy/result.h"

namespace devgate {

class Marks {
 public:
  explicit Marks(std::filesystem::path state_dir) : state_dir_(std::move(state_dir)) {}

  bool is_host_drained() const;
  bool is_drained(const Device& device) const;  // alone, or as part of the host
  std::vector<std::string> drained() const;     // the lease names of those drained one by one

  // Each of these gives whether it changed anything.
  Result<bool> drain_host() const;
  Result<bool> drain(const Device& device) const;
  Result<bool> resume_all() const;
  Result<bool> resume(const Device& device) const;

  // The request waits in a flag for as long as another process holds the device's lock.
  Result<> ask_for_quarantine(const Device& device, const std::string& reason) const;
  std::optional<std::string> asked_quarantine(const Device& device) const;
  Result<> forget_asked_quarantine(const Device& device) const;

 private:
  std::filesystem::path host_mark() const;

  std::filesystem::path state_dir_;
};

}  // namespace devgate
