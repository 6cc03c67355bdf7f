// The ways in which a container could get round the gate. Each error is the reason for a refusal.
#pragma once

#include "tools/runtime/host.h"
#include "tools/runtime/spec.h"

namespace devgate::runtime {

Result<> check_container(const Bundle& bundle, const Host& host);

// These parts of check_container also apply to what joins or changes a running container.
Result<> check_process(const Json& process);
Result<> check_capability(const std::string& name);

}  // namespace devgate::runtime
