// The services that the gate offers a guard while the guard checks one request.
#pragma once

#include "proxy/worker/gate/admitted.h"

namespace devgate::gate {

// Charges the caller's memory to the file's quotas, and maps it into the process that calls the
// driver.
Checked<Pin> pin_memory(const AdmittedIoctl& call, Extent addresses, Access access, Caller& caller);

class GuardServices final : public drivers::RequestServices {
 public:
  GuardServices(AdmittedIoctl& call, Caller& caller) : call_(call), caller_(caller) {}

  std::span<std::byte> nested(size_t offset) override { return call_.argument.nested(offset); }
  std::span<const std::byte> given() const override { return call_.argument.given(); }
  const drivers::Device* named_device() const override;
  drivers::DriverFile* named_file() const override;
  void keep_named_file_open() override { call_.keeps_named_file = named_file() != nullptr; }
  pid_t inner_pid() override { return caller_.inner_pid(); }
  void on_success(std::function<void()> callback) override {
    call_.on_success = std::move(callback);
  }
  Checked<drivers::DmaMemory> share(Extent addresses, Access access) override;
  Checked<std::shared_ptr<const void>> charge_pinned(uint64_t bytes) override;
  void run_instead(drivers::Action action) override { call_.action = std::move(action); }

 private:
  AdmittedIoctl& call_;
  Caller& caller_;
};

}  // namespace devgate::gate
