// An exclusive lease of one device. It ends with this object, or however this process dies.
#pragma once

#include <memory>

#include "tools/cli/admin.h"

namespace devgate::selftest {

// It ends with this object, or with this process, however that dies.
class Lease {
 public:
  // Fails if another sandbox holds the device, even if the device has free seats.
  static Result<std::unique_ptr<Lease>> take(Admin& admin, SandboxRequest request);

  Lease(Admin& admin, SandboxRequest request, SandboxState sandbox);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  const Device& device() const { return sandbox_.record.devices.front(); }
  std::optional<DeviceStatus> status() const;  // as `devgate devices` has it now
  const std::string& sandbox_id() const { return sandbox_.record.id; }
  std::string gate_socket() const { return sandbox_.folder.gate_socket(); }

  // The policy that the sandbox started with, and whether that is still in force.
  const Policy& policy() const { return *catalog_->find(device().profile); }
  const std::string& policy_digest() const { return digest_; }
  bool is_policy_in_force() const;

  // With no daemon, this also runs the hand-over, and gives a line if that fails.
  Lines end();

 private:
  static Result<std::unique_ptr<Lease>> take_any_seat(Admin& admin, const SandboxRequest& request);
  Result<> read_policy();

  Admin* admin_;
  SandboxRequest request_;
  SandboxState sandbox_;
  UniqueFd escort_;
  std::unique_ptr<const Catalog> catalog_;
  std::string digest_;
  bool ended_ = false;
};

}  // namespace devgate::selftest
