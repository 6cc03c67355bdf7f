// What a container asks for. Its image has no say in that, and nor has a pod: kubelet does.
#pragma once

#include "proxy/broker/broker.h"
#include "tools/runtime/settings.h"
#include "tools/runtime/spec.h"

namespace devgate::runtime {

// The verb and operands of a hook that runs this program. Empty for any other.
Words hook_operands(const Json& hook);

bool asks_for_devices(const Json& spec, const Settings& settings);

Result<SandboxRequest> request_of(const Bundle& bundle, const std::string& container,
                                  const Settings& settings);

}  // namespace devgate::runtime
