// Reading the compute driver's topology, of a host or of a model.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/amd/common/agent.h"

namespace devgate::drivers::amd {

// These paths are relative to /sys.
inline constexpr std::string_view kKfdDir = "devices/virtual/kfd/kfd";
inline constexpr std::string_view kTopologyDir = "devices/virtual/kfd/kfd/topology";

// Lines of "KEY NUMBER". They keep their order, on which ROCm's parser depends.
class PropertyFile {
 public:
  static Result<PropertyFile> parse(std::string_view text);

  const Properties& values() const { return values_; }
  uint64_t get(const std::string& key) const { return value_or(values_, key, 0); }
  void change(const std::string& key, uint64_t value);  // does nothing if the key is missing
  std::string text() const;

 private:
  std::vector<std::string> keys_;
  Properties values_;
};

struct TopologyNode {
  uint64_t number = 0;
  uint64_t gpu_id = 0;  // 0 unless it has a GPU
  PropertyFile properties;

  std::filesystem::path dir() const {
    return std::filesystem::path("nodes") / std::to_string(number);
  }
};

// Whether a sandbox can map the driver's own memory, which is possible from Linux 6.4. The broker
// never opens the driver, so this tests for a key that was added in 6.5.
inline bool exports_buffers(const PropertyFile& gpu) { return gpu.values().contains("num_xcc"); }

// A bank's heap_type, for VRAM that a CPU can and cannot see.
inline constexpr uint64_t kFbPublic = 1;
inline constexpr uint64_t kFbPrivate = 2;

inline bool is_vram(const PropertyFile& bank) {
  return bank.get("heap_type") == kFbPublic || bank.get("heap_type") == kFbPrivate;
}

// Paths are relative to the topology's directory. Each error names the path that caused it.
class Topology {
 public:
  // Empty if there is no such file.
  using ReadFile = std::function<std::optional<std::string>(const std::filesystem::path&)>;

  explicit Topology(ReadFile read) : read_(std::move(read)) {}

  Result<std::string> text(const std::filesystem::path& file) const;

  // Omits the GPUs that this process's device cgroup denies.
  Result<std::vector<TopologyNode>> nodes() const;

  // The text of each of a node's "mem_banks", "caches", "io_links" or "p2p_links".
  Result<std::vector<std::string>> texts_of(const TopologyNode& node, std::string_view kind) const;
  // Like `texts_of`, but parsed. It cannot read caches, whose sibling_map is not a number. A link
  // to a denied GPU is left out.
  Result<std::vector<PropertyFile>> parts_of(const TopologyNode& node, std::string_view kind) const;

 private:
  ReadFile read_;
};

std::filesystem::path part_file(const std::filesystem::path& node_dir, std::string_view kind,
                                uint64_t index);

}  // namespace devgate::drivers::amd
