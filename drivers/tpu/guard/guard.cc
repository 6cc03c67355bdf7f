#include "drivers/tpu/guard/guard.h"

#include <set>

#include "drivers/tpu/common/gasket_abi.h"

namespace devgate::drivers::tpu {
namespace {

constexpr uint64_t kDriverVectors = 128;

// Both requests start with the vector, and the driver reads only its low half.
uint64_t vector_of(const GuardedIoctl& call) {
  return policy::Field{"", 0, sizeof(uint32_t)}.load(call.argument);
}

class GasketGuard final : public Guard {
 public:
  bool watches(const policy::Ioctl& ioctl) const override {
    return ioctl.request == GASKET_IOCTL_REGISTER_INTERRUPT ||
           ioctl.request == GASKET_IOCTL_UNREGISTER_INTERRUPT ||
           ioctl.request == GASKET_IOCTL_RESET;
  }

  Checked<Disposition> admit(const GuardedIoctl& call) override {
    const bool unused = call.ioctl.request == GASKET_IOCTL_UNREGISTER_INTERRUPT &&
                        vector_of(call) < kDriverVectors && !registered_.contains(vector_of(call));
    return unused ? Disposition::kAnswered : Disposition::kForward;
  }

  void succeeded(const GuardedIoctl& call) override {
    if (call.ioctl.request == GASKET_IOCTL_RESET) {
      registered_.clear();
    } else if (call.ioctl.request == GASKET_IOCTL_REGISTER_INTERRUPT) {
      registered_.insert(vector_of(call));
    } else {
      registered_.erase(vector_of(call));
    }
  }

  void owner_released() override { registered_.clear(); }

 private:
  std::set<uint64_t> registered_;
};

}  // namespace

std::unique_ptr<Guard> make_gasket_guard() { return std::make_unique<GasketGuard>(); }

}  // namespace devgate::drivers::tpu
