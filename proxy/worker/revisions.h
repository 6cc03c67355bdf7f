#pragma once

#include "proxy/gate/gate.h"

namespace devgate::worker {

// Takes new policies from the broker, on a socket that no sandbox can reach. Each connection brings
// a RevisionSpec in a memfd, and is answered with an errno.
[[noreturn]] void serve_revisions(Gate& gate, int listener);

}  // namespace devgate::worker
