// Loads the gRPC module on first need, because loading gRPC takes tens of milliseconds.
#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "client/core/transport.h"

namespace devgate::library {
namespace {

// The loader's name for this file may be relative, so it is resolved before the host can chdir.
std::array<char, PATH_MAX> own_path;

[[gnu::constructor]] void find_own_path() {
  Dl_info self{};
  if (::dladdr(own_path.data(), &self) == 0 || !::realpath(self.dli_fname, own_path.data())) {
    own_path.front() = '\0';
  }
}

Status no_module(const std::string& detail) {
  return failure(ELIBACC, "client.no-grpc", "The gRPC module cannot be loaded.", detail);
}

}  // namespace

Status connect_grpc(const std::string& gate_socket, std::unique_ptr<Transport>& made) {
  std::string dir = own_path.data();
  if (dir.empty()) return no_module("the library cannot find its own file");
  dir.resize(dir.rfind('/'));
  std::string path = dir + "/libdevgate-grpc.so";
  if (::access(path.c_str(), F_OK) != 0) path = dir + "/devgate/libdevgate-grpc.so";

  // The module is never unloaded, since gRPC's threads outlive every connection.
  void* module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = module ? ::dlsym(module, "devgate_grpc_module") : nullptr;
  if (!symbol) return no_module(::dlerror());
  const Connect connect = as_function<decltype(devgate_grpc_module)>(symbol)(DEVGATE_VERSION);
  return connect ? connect(gate_socket, made) : no_module(path + " is from another release");
}

}  // namespace devgate::library
