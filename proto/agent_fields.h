// The fields of gate.proto's Agent, in its order, which the ring and JSON output keep.
#pragma once

#include <array>

namespace devgate {

inline constexpr std::array kAgentFields{"index",
                                         "type",
                                         "name",
                                         "gfxip",
                                         "max_wave_size",
                                         "max_queue_size",
                                         "cu_num",
                                         "simds_per_cu",
                                         "se_num",
                                         "shader_arrays_per_se",
                                         "waves_per_cu",
                                         "compute_units_per_sh",
                                         "wave_slots_per_simd",
                                         "pci_domain",
                                         "pci_location_id",
                                         "gpu_id",
                                         "vram_bytes",
                                         "gtt_bytes",
                                         "queues",
                                         "max_priority"};

}  // namespace devgate
