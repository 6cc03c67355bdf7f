// Loads the daemon's client, and with it gRPC.
#pragma once

#include <dlfcn.h>

#include "tools/cli/admin.h"

namespace devgate {

inline Result<std::unique_ptr<Admin>> connect_to_daemon(const std::string& socket) {
  void* module =
      ::dlopen(TRY(find_program("libdevgate-admin.so")).c_str(), RTLD_NOW | RTLD_NODELETE);
  const void* symbol = module == nullptr ? nullptr : ::dlsym(module, "kConnectToDaemon");
  if (symbol == nullptr) return fail(::dlerror());
  return (*static_cast<const ConnectToDaemon*>(symbol))(socket);
}

}  // namespace devgate
