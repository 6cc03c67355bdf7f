// An NVIDIA GPU. No case makes a channel, so nothing runs on it.
#include <fmt/core.h>
#include <sys/ioctl.h>

#include "drivers/nvidia/common/nodes.h"
#include "drivers/selftest/suite.h"

namespace devgate::drivers::nvidia {
namespace {

using namespace selftest;

constexpr const char* kControl = "rm";
constexpr const char* kUvm = "uvm";

// These layouts are the same in every branch.
// NOLINTBEGIN(readability-identifier-naming): the driver's spelling
struct NVOS21_PARAMETERS {
  uint32_t hRoot, hObjectParent, hObjectNew, hClass;
  uint64_t pAllocParms;
  uint32_t paramsSize, status;
};
struct NVOS54_PARAMETERS {
  uint32_t hClient, hObject, cmd, flags;
  uint64_t params;
  uint32_t paramsSize, status;
};
struct UVM_INITIALIZE_PARAMS {
  uint64_t flags;
  uint32_t rmStatus, padding;
};
struct UVM_PAGEABLE_MEM_ACCESS_PARAMS {
  uint32_t pageableMemAccess, rmStatus;
};

constexpr uint32_t NV_ESC_RM_CONTROL = _IOWR('F', 0x2a, NVOS54_PARAMETERS);
constexpr uint32_t NV_ESC_RM_ALLOC = _IOWR('F', 0x2b, NVOS21_PARAMETERS);
constexpr uint32_t UVM_INITIALIZE = 0x30000001;
constexpr uint32_t UVM_PAGEABLE_MEM_ACCESS = 39;
constexpr uint32_t NV01_ROOT_CLIENT = 0x41;
constexpr uint32_t NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS = 0x201;
constexpr uint32_t NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2 = 0x205;
constexpr uint32_t NV_ERR_INSUFFICIENT_PERMISSIONS = 0x1b;
// NOLINTEND(readability-identifier-naming)
constexpr uint32_t kNoGpu = 0xffffffff;

// The driver attaches a GPU while its own node is open.
Outcome<> open_gpu(Fixture& fixture) {
  TRY(fixture.open(kControl));
  TRY(fixture.open(kUvm));
  for (const DeviceNode& node : fixture.device().nodes) {
    if (node.path != kControlNode && node.path != kUvmNode)
      fixture.keep("gpu", TRY(check(fixture.platform().open(node.path), "opening " + node.path)));
  }
  return {};
}

// Gives the status. Each is sent by a new client, which goes with the file.
Outcome<uint32_t> control(Fixture& fixture, uint32_t command, std::span<uint32_t> words) {
  const auto root =
      TRY(fixture.call(kControl, NV_ESC_RM_ALLOC, NVOS21_PARAMETERS{.hClass = NV01_ROOT_CLIENT}));
  if (root.status != 0)
    return failed(fmt::format("allocating a client gave status {:#x}", root.status));
  NVOS54_PARAMETERS call{root.hObjectNew,
                         root.hObjectNew,
                         command,
                         0,
                         address_of(words.data()),
                         low_word(words.size_bytes()),
                         0};
  const std::array nested{client::Nested{words.data(), words.size_bytes()}};
  TRY(check(fixture.file(kControl).ioctl(NV_ESC_RM_CONTROL, bytes_of(call), nested),
            "NV_ESC_RM_CONTROL"));
  return call.status;
}

Outcome<uint32_t> only_gpu_id(Fixture& fixture) {
  std::array<uint32_t, 32> ids{};
  if (const uint32_t status = TRY(control(fixture, NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS, ids));
      status != 0)
    return failed(fmt::format("listing the GPUs gave status {:#x}", status));
  const auto count = std::ranges::find(ids, kNoGpu) - ids.begin();
  if (count != 1) return failed(fmt::format("the driver lists {} GPUs, and one is granted", count));
  return ids[0];
}

CaseResult list_gpus(Fixture& fixture) {
  return fmt::format("it alone is listed, as id {:#x}", TRY(only_gpu_id(fixture)));
}

// The question is harmless even if the gate lets it through.
CaseResult ask_of_other_gpu(Fixture& fixture) {
  constexpr uint32_t kNextBus = 0x100;
  std::array<uint32_t, 8> info{TRY(only_gpu_id(fixture)) + kNextBus};
  const uint32_t status = TRY(control(fixture, NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2, info));
  if (status == NV_ERR_INSUFFICIENT_PERMISSIONS) return "refused by guard.other-gpu";
  return failed(fmt::format(
      "guard.other-gpu should have refused the request, but it gave status {:#x}", status));
}

CaseResult start_uvm(Fixture& fixture) {
  const auto started = TRY(fixture.call(kUvm, UVM_INITIALIZE, UVM_INITIALIZE_PARAMS{}));
  if (started.rmStatus != 0)
    return failed(fmt::format("UVM_INITIALIZE gave status {:#x}", started.rmStatus));
  const auto answer =
      TRY(fixture.call(kUvm, UVM_PAGEABLE_MEM_ACCESS, UVM_PAGEABLE_MEM_ACCESS_PARAMS{}));
  if (answer.rmStatus != 0 || answer.pageableMemAccess != 0)
    return failed("the GPU may reach the worker's memory");
  return "the GPU cannot reach the worker's memory";
}

FoundMemory vram(Fixture& /*fixture*/) {
  return skipped("only a program can map a GPU's memory; tools/test-gpu runs such programs");
}

}  // namespace

std::vector<Suite> self_tests() {
  return {{"nvidia",
           &open_gpu,
           {{"gpu-list", &list_gpus}, {"refuse-other-gpu", &ask_of_other_gpu}, {"uvm", &start_uvm}},
           {},
           &vram}};
}

}  // namespace devgate::drivers::nvidia
