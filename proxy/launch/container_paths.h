// Where a container sees the sandbox's view/run, devgate-enter and the preload library.
#pragma once

namespace devgate {

inline constexpr const char* kContainerRunFolder = "/run/devgate";
inline constexpr const char* kContainerEnter = "/run/devgate-bin/enter";
inline constexpr const char* kContainerPreload = "/run/devgate-bin/libdevgate-preload.so";

}  // namespace devgate
