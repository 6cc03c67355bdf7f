// An exclusive lease of one device. It ends with this object, or however this process dies.
#pragma once

#include <memory>

#include "tools/common/admin.h"

namespace devgate::selftest {

// It ends with this object, or with this process, however that dies.
class Lease {
 public:
  // Fails if another sandbox holds the device, even if the device has free seats.
  static Result<std::unique_ptr<Lease>> take(common::Admin& admin, broker::SandboxRequest request);

  Lease(common::Admin& admin, broker::SandboxRequest request, broker::SandboxState sandbox);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  const drivers::Device& device() const { return sandbox_.record.devices.front(); }
  std::optional<lease::DeviceStatus> status() const;  // as `devgate devices` has it now
  const std::string& sandbox_id() const { return sandbox_.record.id; }
  std::string gate_socket() const { return sandbox_.dir.gate_socket(); }

  // The policy that the sandbox started with, and whether that is still in force.
  const policy::Policy& policy() const { return *catalog_->find(device().profile); }
  const std::string& policy_digest() const { return digest_; }
  bool is_policy_in_force() const;

  // With no daemon, this also runs the hand-over, and gives a line if that fails.
  common::Lines end();

 private:
  static Result<std::unique_ptr<Lease>> take_any_seat(common::Admin& admin,
                                                      const broker::SandboxRequest& request);
  Result<> read_policy();

  common::Admin* admin_;
  broker::SandboxRequest request_;
  broker::SandboxState sandbox_;
  os::UniqueFd supervisor_;
  std::unique_ptr<const policy::Catalog> catalog_;
  std::string digest_;
  bool ended_ = false;
};

}  // namespace devgate::selftest
