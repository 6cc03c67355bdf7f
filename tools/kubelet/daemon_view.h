#pragma once

#include "tools/kubelet/offers.h"

namespace devgate::kubelet {

// Asks the daemon at `socket`, over a new connection and within a few seconds.
Result<Offers> ask_daemon(const std::string& socket);

}  // namespace devgate::kubelet
