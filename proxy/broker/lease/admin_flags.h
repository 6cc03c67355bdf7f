// What an operator has asked of the host and its devices. Each flag is a file beside the ledger's
// records, so it holds across restarts, and with no daemon. Change one only under
// `Ledger::lock_all`.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "drivers/api/device.h"
#include "policy/base/result.h"

namespace devgate::lease {

class AdminFlags {
 public:
  explicit AdminFlags(std::filesystem::path state_dir) : state_dir_(std::move(state_dir)) {}

  bool is_host_drained() const;
  bool is_drained(const drivers::Device& device) const;  // alone, or as part of the host
  std::vector<std::string> drained() const;  // the lease names of those drained one by one

  // Each of these gives whether it changed anything.
  Result<bool> drain_host() const;
  Result<bool> drain(const drivers::Device& device) const;
  Result<bool> resume_all() const;
  Result<bool> resume(const drivers::Device& device) const;

  // The request waits in a flag for as long as another process holds the device's lock.
  Result<> request_quarantine(const drivers::Device& device, const std::string& reason) const;
  std::optional<std::string> requested_quarantine(const drivers::Device& device) const;
  Result<> clear_quarantine_request(const drivers::Device& device) const;

 private:
  std::filesystem::path host_flag() const;

  std::filesystem::path state_dir_;
};

}  // namespace devgate::lease
