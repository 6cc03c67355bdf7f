// What the operator has said, in flags and in /etc/devgate/runtime.toml.
#pragma once

#include <string>

#include "policy/base/result.h"
#include "tools/runtime/invocation.h"

namespace devgate::runtime {

struct Settings {
  std::string runtime;  // empty for the first of runc and crun on PATH
  std::string socket;
  std::string tenant;
  std::string devices;             // for every container, as the annotation spells them
  bool trust_annotations = false;  // the engine takes none from images
};

Result<Settings> load_settings(const Options& own);

}  // namespace devgate::runtime
