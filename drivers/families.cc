#include "drivers/families.h"

#include <algorithm>
#include <array>

#include "drivers/amd/guard/guard.h"
#include "drivers/amd/model/model.h"
#include "drivers/amd/model/topology.h"
#include "drivers/amd/share.h"
#include "drivers/amd/survey.h"
#include "drivers/amd/topology_source.h"
#include "drivers/amd/topology_view.h"
#include "drivers/loop/hand_over.h"
#include "drivers/nvidia/guard/guard.h"
#include "drivers/nvidia/model/model.h"
#include "drivers/nvidia/view.h"
#include "drivers/tenstorrent/guard/guard.h"
#include "drivers/tenstorrent/hand_over.h"
#include "drivers/tenstorrent/model/model.h"
#include "drivers/tpu/gasket_guard.h"
#include "drivers/tpu/model.h"
#include "drivers/tpu/sysfs.h"
#include "drivers/upmem/guard/guard.h"
#include "drivers/upmem/hand_over/clear.h"
#include "drivers/upmem/model/model.h"

namespace devgate {
namespace {

template <tpu::Chip kChip>
std::unique_ptr<Backend> gasket_tpu(ModelHost& host, const ModelSettings& settings) {
  return tpu::make_model(kChip, host, settings.faults);
}

template <uint16_t kDeviceId>
std::unique_ptr<Backend> vfio_tpu(ModelHost& host, const ModelSettings& settings) {
  return tpu::make_vfio_model(kDeviceId, host, settings);
}

template <tenstorrent::Chip kChip>
constexpr Model tenstorrent_card(std::string_view name, std::string_view profile,
                                 std::string_view pci_id) {
  return {name,
          profile,
          pci_id,
          241,
          0,
          [](const std::string& /*pci_address*/) { return tenstorrent::model::sysfs_of(kChip); },
          [](ModelHost& host, const ModelSettings& settings) {
            return tenstorrent::make_model(kChip, host, settings);
          }};
}

template <upmem::Chip kChip>
constexpr Model upmem_rank(std::string_view name, std::string_view profile) {
  return {name,
          profile,
          "",
          239,
          0,
          [](const std::string& /*pci_address*/) { return upmem::model::sysfs_of(kChip); },
          [](ModelHost& host, const ModelSettings& settings) {
            return upmem::make_model(kChip, host, settings);
          }};
}

template <amd::Chip kChip>
constexpr Model amd_gpu(std::string_view name, std::string_view pci_id) {
  return {name,
          "amdgpu",
          pci_id,
          226,
          0,
          [](const std::string& /*pci_address*/) { return amd::model::sysfs_of(kChip); },
          [](ModelHost& host, const ModelSettings& settings) {
            return amd::make_model(kChip, host, settings);
          },
          amd::model::kFirstRenderMinor,
          true,
          [](uint32_t devices, const ModelFaults& faults) {
            return amd::model::topology_of(kChip, devices, faults.older_driver);
          }};
}

constexpr std::array kModels{
    Model{"sim:tpu-v4", "tpu-v4", "1ae0:005e", 121, 0, &tpu::gasket_sysfs,
          &gasket_tpu<tpu::Chip::kV4>},
    Model{"sim:tpu-v4lite", "tpu-v4lite", "1ae0:0056", 121, 0, &tpu::gasket_sysfs,
          &gasket_tpu<tpu::Chip::kV4Lite>},
    Model{"sim:tpu-v5e", "tpu-v5e", "1ae0:0063", 243, 196, &tpu::vfio_sysfs, &vfio_tpu<0x0063>},
    Model{"sim:tpu-v5p", "tpu-v5p", "1ae0:0062", 243, 196, &tpu::vfio_sysfs, &vfio_tpu<0x0062>},
    Model{"sim:tpu-v6e", "tpu-v6e", "1ae0:006f", 243, 196, &tpu::vfio_sysfs, &vfio_tpu<0x006f>},
    // Of this chip's two IDs, the one that JAX and tpu-info know.
    Model{"sim:tpu-v6p", "tpu-v6p", "1ae0:0076", 243, 196, &tpu::vfio_sysfs, &vfio_tpu<0x0076>},
    tenstorrent_card<tenstorrent::Chip::kWormhole>("sim:wormhole", "wormhole", "1e52:401e"),
    tenstorrent_card<tenstorrent::Chip::kBlackhole>("sim:blackhole", "blackhole", "1e52:b140"),
    upmem_rank<upmem::Chip::kV1A>("sim:upmem-v1a", "upmem-v1a"),
    upmem_rank<upmem::Chip::kV1B>("sim:upmem-v1b", "upmem-v1b"),
    amd_gpu<amd::Chip::kMi210>("sim:mi210", "1002:740f"),
    amd_gpu<amd::Chip::kMi300X>("sim:mi300x", "1002:74a1"),
    Model{"sim:h100", "nvidia-580", "10de:2330", nvidia::kMajor, 0, &nvidia::model_sysfs,
          &nvidia::make_model, 0, true},
};

}  // namespace

std::span<const Model> built_in_models() { return kModels; }

const Model* find_model(std::string_view name) {
  const auto* found = std::ranges::find(kModels, name, &Model::name);
  return found == kModels.end() ? nullptr : found;
}

Result<std::unique_ptr<Guard>> make_guard(const Policy& policy) {
  const std::string& name = policy.profile.guard;
  if (name.empty()) return nullptr;
  if (name == "kfd") return amd::guard::make_guard(policy);
  if (name == "nvidia") return nvidia::guard::make_guard(policy);
  if (name == "gasket") return tpu::make_gasket_guard();
  if (name == "wormhole")
    return tenstorrent::guard::make_guard(tenstorrent::guard::kWormhole, policy);
  if (name == "blackhole")
    return tenstorrent::guard::make_guard(tenstorrent::guard::kBlackhole, policy);
  if (name == "upmem-v1a") return upmem::guard::make_guard(upmem::guard::kV1A, policy);
  if (name == "upmem-v1b") return upmem::guard::make_guard(upmem::guard::kV1B, policy);
  return fail(policy.profile.name + ": this release has no guard named '" + name + "'");
}

bool only_restricts(const Profile& profile, const GuardRule& rule) {
  const auto says = [&](std::string_view key, std::initializer_list<std::string_view> choices) {
    const Value* value = rule.table->find(key);
    return value != nullptr && std::ranges::count(choices, value->text().value_or("")) > 0;
  };
  const std::string& name = profile.guard;
  if (name == "kfd") return says("check", {"gpus", "compute-units", "priority", "same-address"});
  if (name == "wormhole" || name == "blackhole") {
    // Any other target allows, and `hang` can put a card in quarantine.
    if (says("check", {"target"})) return says("access", {"none"});
    return says("check", {"length", "aim", "cores", "messages"});
  }
  // `values` lists what may be sent.
  if (name.starts_with("upmem-")) return says("check", {"memory", "threads", "targets"});
  return name.empty();  // a base profile, whose heirs are judged one by one
}

bool survey_finds_nodes(const Profile& profile) { return profile.guard == "nvidia"; }

Result<> survey(const Profile& profile, const Sysfs* host, Device& device) {
  if (profile.guard == "nvidia") return nvidia::survey(profile, host, device);
  if (profile.guard != "kfd") return {};
  return amd::survey(amd::topology_with(host, std::array{&device}), device);
}

Result<> check_fit(const Policy& policy, const Device& device) {
  if (policy.profile.guard == "kfd") TRY(amd::share_of(policy, device));
  return {};
}

Result<> show_shares(const Policy& policy, const Sysfs& host, std::span<Device* const> granted) {
  const auto is_model = [](const Device* device) { return !device->model.empty(); };
  if (policy.profile.guard == "nvidia" && std::ranges::any_of(granted, is_model) &&
      !std::ranges::all_of(granted, is_model))
    return fail(
        "a sandbox has one /dev/nvidiactl, so it cannot have both a model and a real NVIDIA GPU");
  if (policy.profile.guard != "kfd") return {};
  return amd::show_shares(amd::topology_with(&host, granted), policy, granted);
}

Result<> run_routine(const std::string& name, const RoutineTarget& target) {
  using namespace tenstorrent;
  if (name == loop::kRoutine) return loop::empty(target);
  if (name == "reset-and-clear-wormhole") return reset_and_clear(guard::kWormhole, target);
  if (name == "reset-and-clear-blackhole") return reset_and_clear(guard::kBlackhole, target);
  if (name == "stop-and-clear-upmem-v1a") return upmem::stop_and_clear(upmem::guard::kV1A, target);
  if (name == "stop-and-clear-upmem-v1b") return upmem::stop_and_clear(upmem::guard::kV1B, target);
  return fail("this release has no hand-over routine named '" + name + "'");
}

}  // namespace devgate
