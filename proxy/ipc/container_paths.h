// Where a container sees the sandbox's view/run, devgate-enter and the preload library.
#pragma once

namespace devgate::ipc {

inline constexpr const char* kContainerRunDir = "/run/devgate";
inline constexpr const char* kContainerEnter = "/run/devgate-bin/enter";
inline constexpr const char* kContainerPreload = "/run/devgate-bin/libdevgate-preload.so";

}  // namespace devgate::ipc
