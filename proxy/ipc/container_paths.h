// Where a sandbox sees its view/run, and where a container sees devgate's programs.
#pragma once

#include <unistd.h>

namespace devgate::ipc {

// A container may mount anything at /run, but its /dev must have room for the placeholder nodes.
// So all that devgate needs in a container is there.
inline constexpr const char* kContainerDevDir = "/dev/devgate";
inline constexpr const char* kContainerEnter = "/dev/devgate-bin/enter";
inline constexpr const char* kContainerPreload = "/dev/devgate-bin/libdevgate-preload.so";

// `devgate run` shows view/run only here. A container has it here too, if there is room.
inline constexpr const char* kContainerRunDir = "/run/devgate";

// The programs are in a directory that has the same name as one of those, and then this.
inline constexpr const char* kProgramDirSuffix = "-bin";

// For a process inside a sandbox of either kind.
inline const char* own_sandbox_dir() {
  return ::access(kContainerDevDir, F_OK) == 0 ? kContainerDevDir : kContainerRunDir;
}

}  // namespace devgate::ipc
