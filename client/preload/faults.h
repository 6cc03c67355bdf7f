#pragma once

namespace devgate::preload {

// Starts turning SIGBUS on checked mappings into requests. False if that cannot be done.
bool catch_checked_faults();

}  // namespace devgate::preload
