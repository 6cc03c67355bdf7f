// What a container asks for. Its image cannot ask for devices, and for a pod only kubelet can.
#pragma once

#include "proxy/broker/broker.h"
#include "tools/runtime/settings.h"
#include "tools/runtime/spec.h"

namespace devgate::runtime {

// Gives the verb and operands of a hook that runs this program, and nothing for any other hook.
Words hook_operands(const Json& hook);

bool asks_for_devices(const Json& spec, const Settings& settings);

Result<broker::SandboxRequest> request_of(const Bundle& bundle, const std::string& container,
                                          const Settings& settings);

}  // namespace devgate::runtime
