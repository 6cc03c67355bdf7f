// Keeps a tenant within `max_devices`. Its usage is counted anew from its live sandboxes and its
// requests under way, each of which has a locked file. So no crash leaves the count wrong.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "proxy/broker/tenants.h"
#include "proxy/os/backoff.h"
#include "proxy/os/fd.h"

namespace devgate::broker {

// How many devices each of one tenant's sandboxes has, by id.
using DeviceUsage = std::map<std::string, size_t>;

// Reserves a part of the quota. Keep the claim until the sandbox is live, or has failed to start.
class Claim {
 public:
  struct Wanted {
    std::string sandbox;
    size_t devices = 0;
  };

  static Result<std::unique_ptr<Claim>> make(const std::filesystem::path& dir, const Tenant& tenant,
                                             const Wanted& wanted,
                                             const std::function<Result<DeviceUsage>()>& live,
                                             const os::Cancelled& cancelled);

  Claim(std::filesystem::path path, os::UniqueFd lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  Claim(Claim&&) = delete;
  Claim& operator=(Claim&&) = delete;
  ~Claim();

 private:
  std::filesystem::path path_;
  os::UniqueFd lock_;
};

}  // namespace devgate::broker
