// /dev/nvidia-uvm. It keeps no ranges, so most calls just succeed.
#include <array>

#include "drivers/nvidia/model/machine.h"

namespace devgate::drivers::nvidia::model {
namespace {

constexpr uint32_t kInitialize = 0x30000001;
constexpr uint32_t kDeinitialize = 0x30000002;
constexpr uint32_t kPageableMemAccess = 39;
constexpr uint32_t kPageableMemAccessOnGpu = 70;
constexpr uint32_t kMmInitialize = 75;
constexpr uint64_t kSharingMode = 2;

// A UVM request encodes no size, so the driver copies the size that it expects.
struct Call {
  uint32_t request = 0;
  uint32_t size = 0;
  uint32_t status = 0;  // the offset of rmStatus
  uint32_t client = 0;  // the offset of hClient, if there is one
};

// clang-format off
constexpr auto kCalls = std::to_array<Call>({
    {kInitialize, 16, 8}, {kMmInitialize, 8, 4},
    {kPageableMemAccess, 8, 4}, {kPageableMemAccessOnGpu, 24, 20},
    // GPUs, their address spaces, channels and peers
    {37, 40, 36, 28}, {38, 20, 16}, {25, 32, 28, 20}, {26, 20, 16}, {27, 56, 48, 20},
    {28, 28, 24, 16}, {29, 36, 32}, {30, 36, 32},
    // Ranges
    {33, 9264, 9260, 9252}, {34, 24, 16}, {65, 40, 32}, {66, 40, 32}, {68, 9248, 9240},
    {72, 24, 16}, {73, 24, 16}, {74, 40, 32},
    // Range groups
    {23, 16, 8}, {24, 16, 8}, {31, 32, 24}, {53, 32, 24},
    // Where managed memory lives
    {42, 40, 36}, {43, 24, 16}, {44, 24, 16}, {45, 24, 16}, {46, 40, 32}, {47, 40, 32},
    {51, 80, 72}, {80, 32, 24},
});
// clang-format on

RmResult<> run(Machine& machine, File& file, const Call& call, Params& params) {
  if (call.request == kInitialize) {
    const auto flags = params.get<uint64_t>(0);
    if (file.uvm_flags.value_or(flags) != flags) return refuse(NV_ERR_INVALID_ARGUMENT);
    file.uvm_flags = flags;
    return {};
  }
  if (call.request == kMmInitialize) {
    const auto named = machine.files.find(params.get<int>(0));
    const auto flags = named == machine.files.end() ? std::nullopt : named->second.uvm_flags;
    if (!flags) return refuse(NV_ERR_INVALID_ARGUMENT);
    if (*flags & kSharingMode) return refuse(NV_WARN_NOTHING_TO_DO);
    return {};
  }
  if (!file.uvm_flags) return refuse(NV_ERR_ILLEGAL_ACTION);
  if (call.request == kPageableMemAccess || call.request == kPageableMemAccessOnGpu) {
    params.set(call.status - 4, (*file.uvm_flags & kSharingMode) == 0);
  }
  if (call.client != 0 && params.get(call.client) != 0) {
    TRY(machine.any_client(params.get(call.client)));
  }
  return {};
}

}  // namespace

SysResult<> Machine::uvm_ioctl(File& file, uint32_t request, uint64_t argument) {
  if (request == kDeinitialize) return {};
  const auto* call = std::ranges::find(kCalls, request, &Call::request);
  if (call == kCalls.end()) return fail(EINVAL);
  Params params(call->size);
  TRY(host.copy_from_user(params.bytes, argument));
  params.set_status(call->status, run(*this, file, *call, params));
  return host.copy_to_user(argument, params.bytes);
}

}  // namespace devgate::drivers::nvidia::model
