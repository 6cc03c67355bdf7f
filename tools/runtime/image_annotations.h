// podman 4.3 copies the annotations of an image's manifest into the spec, where they look like the
// user's. The engine's own records tell them apart.
#pragma once

#include "tools/runtime/spec.h"

namespace devgate::runtime {

inline constexpr std::string_view kAnnotationPrefix = "devgate.";

// This also fails if the engine is podman or CRI-O and its records cannot be read.
Result<> check_image_gave_no_annotations(const Bundle& bundle, const std::string& container);

}  // namespace devgate::runtime
