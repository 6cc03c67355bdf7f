// The TPU model through the library, on the transport that $TRANSPORT names. Failures throw.
#pragma once

#include <array>

#include "devgate/client.h"
#include "drivers/tpu/common/gasket_abi.h"
#include "drivers/tpu/model/model_registers.h"
#include "tests/programs/workloads/workload.h"

namespace rig {

using namespace devgate::client;
using namespace devgate::drivers::tpu;
using namespace workload;

inline constexpr uint64_t kSource = 0x90000;

inline void Must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T Must(Result<T> result) {
  Must(result.status());
  return *std::move(result);
}

inline void ExpectFailure(const Status& status, int code, const std::string& rule) {
  if (status.code() == code && status.rule() == rule) return;
  throw std::runtime_error("wanted '" + rule + "', got '" + status.message() + "'");
}

template <class T>
void ExpectFailure(const Result<T>& result, int code, const std::string& rule) {
  ExpectFailure(result.status(), code, rule);
}

inline Transport Chosen() {
  const char* name = std::getenv("TRANSPORT");
  return name && std::string_view(name) == "grpc" ? Transport::kGrpc : Transport::kRing;
}

struct Tpu {
  Status Poke() const { return device.ioctl(GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS).status(); }
  uint64_t Journal(uint64_t offset) const { return Must(bar0.load<uint64_t>(offset)); }

  Buffer MappedBuffer(uint64_t size) const {
    Buffer buffer = Must(device.allocate(size));
    gasket_page_table_ioctl request{0, size, buffer.dma_address(), 0};
    Must(device.ioctl(GASKET_IOCTL_MAP_BUFFER, bytes_of(request)));
    return buffer;
  }

  Event RegisteredEvent() const {
    Event event = Must(device.create_event());
    gasket_interrupt_mapping request{0, static_cast<uint64_t>(event.number()), 2, kSource};
    Must(device.ioctl(GASKET_IOCTL_REGISTER_INTERRUPT, bytes_of(request)));
    return event;
  }

  // Between device address 0 and on-chip memory, with an interrupt at the end.
  void Dma(uint64_t direction, uint64_t size) const {
    Must(bar2.store<std::array<uint64_t, 5>>(0, {0, 0, size, direction, kSource}));
    const uint64_t sequence = Must(bar2.load<uint64_t>(dma::kDoorbell)) + 1;
    Must(bar2.store<uint64_t>(dma::kDoorbell, sequence));
    WaitUntil([&] { return Must(bar2.load<uint64_t>(dma::kCompletion)) == sequence; }, "DMA");
    Expect(Must(bar2.load<uint64_t>(dma::kStatus)) == 0, "the DMA failed");
  }

  Platform platform = Must(Platform::connect(Chosen()));
  DeviceInfo info = platform.devices().at(0);
  Device device = Must(platform.open(info.nodes.at(0)));
  Region bar0 = Must(device.region(info.region("bar0").value()));
  Region bar2 = Must(device.region(info.region("bar2").value()));
  Region chip = Must(device.region(kBar2Offset + dma::kChipMemory, dma::kChipMemorySize));
};

}  // namespace rig
