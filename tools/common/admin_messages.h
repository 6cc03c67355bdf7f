// Converts between the broker's types and the messages of devgate.v1.Admin.
#pragma once

#include "devgate/v1/admin.pb.h"
#include "proxy/broker/broker.h"
#include "proxy/broker/reload.h"

namespace devgate::common {

// Replaces invalid UTF-8, for which the receiver would drop the whole message.
void repair_strings(google::protobuf::Message& message);

v1::CreateSandboxRequest to_message(const broker::SandboxRequest& request);
broker::SandboxRequest from_message(const v1::CreateSandboxRequest& message);

v1::Sandbox to_message(const broker::SandboxState& sandbox);
broker::SandboxState from_message(const v1::Sandbox& message);  // as much as the message holds

v1::DeviceStatus to_message(const lease::DeviceStatus& status);
lease::DeviceStatus from_message(const v1::DeviceStatus& message);

v1::DrainResponse to_message(const lease::DrainProgress& progress);
lease::DrainProgress from_message(const v1::DrainResponse& message);
v1::ReloadResponse to_message(const broker::ReloadResult& report);
broker::ReloadResult from_message(const v1::ReloadResponse& message);

}  // namespace devgate::common
