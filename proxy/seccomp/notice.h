// Tells a program why its request was refused.
#pragma once

#include "proxy/gate/audit.h"
#include "proxy/gate/request.h"
#include "proxy/seccomp/escort_client.h"

namespace devgate {

// Writes one line to the caller's standard error, if that can be reached and has room.
void give_notice(EscortClient& escort, const Subject& subject, const Refusal& refusal,
                 Caller& caller);

}  // namespace devgate
