// The few steps of an HSA program: the runtime, its agents, signals and a queue. Failures throw.
#pragma once

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include <atomic>
#include <cstring>
#include <vector>

#include "tests/programs/workloads/workload.h"

namespace workload {

inline void Must(hsa_status_t status, const char* call) {
  if (status == HSA_STATUS_SUCCESS) return;
  const char* text = "unknown status";
  hsa_status_string(status, &text);
  throw std::runtime_error(std::string(call) + ": " + text);
}

template <class Handle>
hsa_status_t Collect(Handle handle, void* all) {
  static_cast<std::vector<Handle>*>(all)->push_back(handle);
  return HSA_STATUS_SUCCESS;
}

inline hsa_agent_t FirstAgent(hsa_device_type_t wanted) {
  std::vector<hsa_agent_t> agents;
  Must(hsa_iterate_agents(&Collect<hsa_agent_t>, &agents), "hsa_iterate_agents");
  for (const hsa_agent_t agent : agents) {
    hsa_device_type_t type{};
    Must(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type), "hsa_agent_get_info");
    if (type == wanted) return agent;
  }
  throw std::runtime_error("the runtime lists no such agent");
}

inline hsa_signal_t NewSignal() {
  hsa_signal_t signal{};
  Must(hsa_signal_create(1, 0, nullptr, &signal), "hsa_signal_create");
  return signal;
}

// Asleep in the driver, with no timeout that would hide a lost wake-up.
inline void AwaitZero(hsa_signal_t signal) {
  while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX,
                                   HSA_WAIT_STATE_BLOCKED) != 0) {
  }
}

// The header goes last, since it is what makes the packet valid.
template <class Packet>
void Publish(Packet packet, hsa_packet_type_t type, void* slot) {
  packet.header = HSA_PACKET_TYPE_INVALID;
  std::memcpy(slot, &packet, sizeof packet);
  std::atomic_ref(static_cast<Packet*>(slot)->header)
      .store(static_cast<uint16_t>(type | (1U << HSA_PACKET_HEADER_BARRIER)),
             std::memory_order_release);
}

// For one producer.
class Queue {
 public:
  static constexpr uint32_t kPackets = 64;

  Queue() {
    const auto note = [](hsa_status_t status, hsa_queue_t* /*queue*/, void* self) {
      static_cast<Queue*>(self)->error_ = status;
    };
    Must(hsa_queue_create(FirstAgent(HSA_DEVICE_TYPE_GPU), kPackets, HSA_QUEUE_TYPE_SINGLE, note,
                          this, 0, 0, &queue_),
         "hsa_queue_create");
  }
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { hsa_queue_destroy(queue_); }

  [[nodiscard]] hsa_queue_t* get() const { return queue_; }
  [[nodiscard]] hsa_status_t error() const { return error_; }
  [[nodiscard]] uint64_t consumed() const { return hsa_queue_load_read_index_scacquire(queue_); }

  template <class Packet>
  void Submit(const Packet& packet, hsa_packet_type_t type) {
    const uint64_t index = hsa_queue_add_write_index_scacq_screl(queue_, 1);
    WaitUntil([&] { return index - consumed() < queue_->size; }, "room in the ring");
    Publish(packet, type, static_cast<Packet*>(queue_->base_address) + (index % queue_->size));
    hsa_signal_store_screlease(queue_->doorbell_signal, static_cast<hsa_signal_value_t>(index));
  }

  void Barrier(hsa_signal_t completion, hsa_signal_t dependency = {}) {
    Submit(hsa_barrier_and_packet_t{.dep_signal = {dependency}, .completion_signal = completion},
           HSA_PACKET_TYPE_BARRIER_AND);
  }

 private:
  hsa_queue_t* queue_ = nullptr;
  std::atomic<hsa_status_t> error_ = HSA_STATUS_SUCCESS;
};

}  // namespace workload
