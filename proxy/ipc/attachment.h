// The messages between the supervisor and devgate-tracer, which the supervisor starts.
#pragma once

#include "proxy/ipc/supervisor_protocol.h"

namespace devgate::tracer {

// The supervisor first sends the number of cgroups to join, and later this request. The reply
// carries a pidfd of `init`. An EndReason follows if the tracer died only because the sandbox did.
struct Attachment {
  supervisor::Control control;
  uint32_t has_owner = 0;  // a user other than the broker's has named `init`, and must own it
  uid_t user = 0;
  gid_t group = 0;
};

// The descriptors that devgate-tracer starts with.
enum Inherited : uint8_t {
  kSupervisor = os::kFirstInherited,
  kLookupChannel,
  kTracerChannel,
  kFirstCgroup,  // the files by which it joins the worker's cgroups
};

}  // namespace devgate::tracer
