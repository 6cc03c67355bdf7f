// Keeps a tenant within `max_devices`. Its usage is counted anew from its live sandboxes and its
// requests under way, each of which has a locked file. So no crash leaves the count wrong.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "proxy/broker/tenants.h"
#include "proxy/lease/patience.h"
#include "proxy/os/fd.h"

namespace devgate {

// How many devices each of one tenant's sandboxes has, by id.
using Holdings = std::map<std::string, size_t>;

// Reserves a part of the quota. Keep the claim until the sandbox is live, or has failed to start.
class Claim {
 public:
  struct Wanted {
    std::string sandbox;
    size_t devices = 0;
  };

  static Result<std::unique_ptr<Claim>> make(const std::filesystem::path& folder,
                                             const Tenant& tenant, const Wanted& wanted,
                                             const std::function<Result<Holdings>()>& live,
                                             const Cancelled& cancelled);

  Claim(std::filesystem::path path, UniqueFd lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  Claim(Claim&&) = delete;
  Claim& operator=(Claim&&) = delete;
  ~Claim();

 private:
  std::filesystem::path path_;
  UniqueFd lock_;
};

}  // namespace devgate
