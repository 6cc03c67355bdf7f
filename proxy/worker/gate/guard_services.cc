#include "proxy/worker/gate/guard_services.h"

#include "drivers/api/driver_process.h"

namespace devgate::gate {
namespace {

Checked<Pin> charge(const AdmittedIoctl& call, uint64_t bytes) {
  Meters& meters = call.file->device().meters();
  Pin pin;
  pin.bytes = TRY(meters.pinned_bytes.take(bytes, call.quota->pinned_bytes));
  pin.mapping = TRY(meters.mappings.take(1, call.quota->mappings));
  return pin;
}

}  // namespace

Checked<Pin> pin_memory(const AdmittedIoctl& call, Extent addresses, Access access,
                        Caller& caller) {
  Pin pin = TRY(charge(call, addresses.length()));
  pin.memory = TRY(caller.share(addresses, access));
  if (drivers::DriverProcess* executor = call.file->driver()->process()) {
    pin.memory = TRY(or_refuse(executor->reach(std::move(pin.memory), access), rules::kUnavailable,
                               "mapping DMA memory in the executor"));
  }
  pin.memory.pages = {};  // these hold descriptors, which are no longer needed
  return pin;
}

const drivers::Device* GuardServices::named_device() const {
  const auto files = call_.argument.files();
  return files.empty() ? nullptr : &files[0]->device().description();
}

drivers::DriverFile* GuardServices::named_file() const {
  const auto files = call_.argument.files();
  return files.empty() ? nullptr : files[0]->driver().get();
}

Checked<drivers::DmaMemory> GuardServices::share(Extent addresses, Access access) {
  const auto pin = std::make_shared<Pin>(TRY(pin_memory(call_, addresses, access, caller_)));
  return drivers::DmaMemory{pin->memory.address, pin};
}

Checked<std::shared_ptr<const void>> GuardServices::charge_pinned(uint64_t bytes) {
  return std::make_shared<const Pin>(TRY(charge(call_, bytes)));
}

}  // namespace devgate::gate
