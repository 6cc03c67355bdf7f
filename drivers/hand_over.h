// What a hand-over leaves on a device, where that depends on more than its profile says.
#pragma once

#include <string>

#include "drivers/api/device.h"
#include "policy/rules/policy.h"

namespace devgate::drivers {

// If the profile says "cleared", the first thing that this policy allows and the hand-over does not
// undo, such as "running code on the card". Empty if there is none.
std::string uncleared_permission(const policy::Policy& policy);

// What becomes of the data of a tenant that ran under this policy.
policy::HandOver::Memory memory_under(const policy::Policy& policy);
std::string describe_memory(const policy::Policy& policy);

// Whether the device has a backing file, which stays attached until another tenant asks for it.
bool has_backing_file(const policy::Profile& profile);

// For such a device: a text that changes each time a file is attached. Empty if none is attached.
std::string attachment_of(const Device& device);

}  // namespace devgate::drivers
