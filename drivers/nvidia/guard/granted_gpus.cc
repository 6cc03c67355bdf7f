#include "drivers/nvidia/guard/granted_gpus.h"

#include <fmt/core.h>

#include "drivers/nvidia/common/nodes.h"

namespace devgate::drivers::nvidia::guard {

void GrantedGpus::add(Backend& backend, const Device& device) {
  if (backend_ == nullptr) backend_ = &backend;
  for (const DeviceNode& node : device.nodes) {
    if (node.path != kControlNode && node.path != kUvmNode) minors_.insert(node.minor_number);
  }
  uuids_.insert(device.uuid);
}

Checked<const std::set<uint32_t>*> GrantedGpus::ids() {
  if (!ids_.empty()) return &ids_;
  OwnRequest request = TRY(OwnRequest::make(profile_, "NV_ESC_CARD_INFO"));
  const auto file = backend_->open(std::string(kControlNode), kReadWrite);
  if (!file || !request.send(**file))
    return refuse(rules::kUnavailable, "listing the driver's GPUs");
  const Array valid = TRY(request.argument().array("valid"));
  const Array minors = TRY(request.argument().array("minor_number"));
  const Array ids = TRY(request.argument().array("gpu_id"));
  for (size_t index = 0; index < ids.size(); ++index) {
    if (valid.load(index) != 0 && minors_.contains(minors.load(index)))
      ids_.insert(ids.word(index));
  }
  if (ids_.empty()) return refuse(rules::kUnavailable, "the driver lists no granted GPU");
  return &ids_;
}

// The driver does not report the UUID of some GPUs before their first use. Then only the driver's
// own check applies: the worker must have that GPU's node open.
bool GrantedGpus::has_uuid(const Array& bytes) const {
  std::string text = "GPU";
  for (size_t index = 0; index < bytes.size(); ++index) {
    const bool starts_group = index % 2 == 0 && index != 2 && index <= 10;
    text += fmt::format("{}{:02x}", starts_group ? "-" : "", bytes.load(index));
  }
  return uuids_.contains(text) || uuids_.contains("");
}

Checked<> GrantedGpus::ask_for_instances(DriverFile& file, uint32_t client) {
  for (const uint32_t id : *TRY(ids())) {
    OwnRequest request = TRY(OwnRequest::make(profile_, "NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2"));
    TRY(request.argument().at("hClient")).store(client);
    TRY(request.argument().at("hObject")).store(client);
    TRY(request.parameters().at("gpuId")).store(id);
    // The request fails for a GPU that is not attached, since such a GPU has no instance.
    if (request.send(file)) note_instance(TRY(request.parameters().word("deviceInstance")));
  }
  return {};
}

}  // namespace devgate::drivers::nvidia::guard
