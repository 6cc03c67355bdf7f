// What the gate does for a guard while that judges one request.
#pragma once

#include "proxy/gate/admitted.h"

namespace devgate {

// Charges the caller's memory to the file's quotas, and maps it where the driver is called.
Checked<Pin> pin_memory(const AdmittedIoctl& call, Extent addresses, Access access, Caller& caller);

class GuardServices final : public RequestServices {
 public:
  GuardServices(AdmittedIoctl& call, Caller& caller) : call_(call), caller_(caller) {}

  std::span<std::byte> nested(size_t offset) override { return call_.argument.nested(offset); }
  const Device* named_device() const override;
  Checked<DmaMemory> share(Extent addresses, Access access) override;
  Checked<std::shared_ptr<const void>> charge_pinned(uint64_t bytes) override;
  void carry_out(Action action) override { call_.action = std::move(action); }

 private:
  AdmittedIoctl& call_;
  Caller& caller_;
};

}  // namespace devgate
