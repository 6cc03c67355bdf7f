// Prints a line of JSON for each granted device: its agent, on the transport that argv[1] names.
#include <iostream>

#include "devgate/client.h"

using namespace devgate::client;

namespace {

void print(const AgentInfo& agent) {
  std::cout << R"({"type": ")" << agent.type << R"(", "name": ")" << agent.name
            << R"(", "gfxip": ")" << agent.gfxip << '"';
  for (const auto& [key, value] : std::initializer_list<std::pair<const char*, uint64_t>>{
           {"index", agent.index},
           {"max_wave_size", agent.max_wave_size},
           {"max_queue_size", agent.max_queue_size},
           {"cu_num", agent.cu_num},
           {"simds_per_cu", agent.simds_per_cu},
           {"se_num", agent.se_num},
           {"shader_arrays_per_se", agent.shader_arrays_per_se},
           {"waves_per_cu", agent.waves_per_cu},
           {"compute_units_per_sh", agent.compute_units_per_sh},
           {"wave_slots_per_simd", agent.wave_slots_per_simd},
           {"pci_domain", agent.pci_domain},
           {"pci_location_id", agent.pci_location_id},
           {"gpu_id", agent.gpu_id},
           {"vram_bytes", agent.vram_bytes},
           {"gtt_bytes", agent.gtt_bytes},
           {"queues", agent.queues},
           {"max_priority", agent.max_priority}}) {
    std::cout << R"(, ")" << key << R"(": )" << value;
  }
  std::cout << "}\n";
}

}  // namespace

int main(int count, char** words) {
  const bool grpc = count > 1 && std::string_view(words[1]) == "grpc";
  const Platform platform = *Platform::connect(grpc ? Transport::kGrpc : Transport::kRing);
  const size_t devices = platform.devices().size();
  for (size_t device = 0; device < devices; ++device) {
    if (const auto agent = platform.agent(device)) {
      print(*agent);
    } else {
      std::cout << "null\n";
    }
  }
  return platform.agent(devices) ? 1 : 0;
}
