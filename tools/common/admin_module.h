// Loads the daemon's client, and with it gRPC.
#pragma once

#include <dlfcn.h>

#include "tools/common/admin.h"

namespace devgate::common {

inline Result<std::unique_ptr<Admin>> connect_to_daemon(const std::string& socket) {
  void* module =
      ::dlopen(TRY(os::find_program("libdevgate-admin.so")).c_str(), RTLD_NOW | RTLD_NODELETE);
  const void* symbol = module == nullptr ? nullptr : ::dlsym(module, "kConnectToDaemon");
  if (symbol == nullptr) return fail(::dlerror());
  return (*static_cast<const ConnectToDaemon*>(symbol))(socket);
}

}  // namespace devgate::common
