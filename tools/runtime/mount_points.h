// Predicts where a runtime would make a mount point, from a container's image and its mounts.
#pragma once

#include <optional>

#include "tools/runtime/spec.h"

namespace devgate::runtime {

// Gives `dir` with the links of its parent resolved, if a directory can be mounted there after
// `mounts` and harm nothing. That rules out a volume, anything read-only, and a place where the
// container has a mount, a file or a link of its own. `root` is the image, on the host.
std::optional<std::filesystem::path> free_mount_point(const std::filesystem::path& dir,
                                                      const std::filesystem::path& root,
                                                      const Json& mounts);

}  // namespace devgate::runtime
