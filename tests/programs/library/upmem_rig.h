// UPMEM ranks through the C interface, on the transport that $TRANSPORT names. Failures throw.
#pragma once

#include <memory>
#include <vector>

#include "devgate/upmem.h"
#include "tests/programs/workloads/workload.h"

namespace upmem_rig {

using namespace workload;

inline constexpr size_t kDpus = DEVGATE_UPMEM_DPUS_PER_RANK;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;
using Set = Owned<devgate_upmem_set>;

inline void Must(devgate_status* given) {
  const Owned<devgate_status> status(given, devgate_status_destroy);
  if (status) throw std::runtime_error(devgate_status_message(given));
}

inline Owned<devgate_platform> Connect() {
  const char* name = std::getenv("TRANSPORT");
  const bool grpc = name != nullptr && std::string_view(name) == "grpc";
  devgate_platform* made = nullptr;
  Must(devgate_platform_connect(nullptr, grpc ? DEVGATE_TRANSPORT_GRPC : DEVGATE_TRANSPORT_RING,
                                &made));
  return {made, devgate_platform_destroy};
}

inline Set OpenAll() {
  devgate_upmem_set* made = nullptr;
  Must(devgate_upmem_set_open(Connect().get(), nullptr, 0, &made));
  return {made, devgate_upmem_set_destroy};
}

inline Owned<devgate_memory> Allocate(const Set& set, uint64_t size) {
  devgate_memory* made = nullptr;
  Must(devgate_upmem_set_allocate(set.get(), size, &made));
  return {made, devgate_memory_destroy};
}

// A pointer for each DPU, `stride` bytes apart.
inline std::vector<void*> Spread(void* start, size_t stride, size_t dpus = kDpus) {
  std::vector<void*> pointers(dpus);
  const std::span bytes(static_cast<char*>(start), stride * dpus);
  for (size_t dpu = 0; dpu < dpus; ++dpu) pointers[dpu] = &bytes[dpu * stride];
  return pointers;
}

}  // namespace upmem_rig
