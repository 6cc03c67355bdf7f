// The real runtime's bundle is a directory inside the engine's, named after the sandbox. The
// engine's config.json is never changed, so it can be run again, or several times at once.
#pragma once

#include "tools/runtime/edits.h"

namespace devgate::runtime {

std::filesystem::path guarded_bundle(const std::filesystem::path& bundle,
                                     const ipc::SandboxDir& dir);
bool is_guarded_bundle(const std::filesystem::path& path);

Result<> write_guarded_bundle(const Bundle& bundle, const ipc::SandboxDir& dir);
Result<Grant> read_grant(const std::filesystem::path& guarded);
void remove_guarded_bundle(const std::filesystem::path& guarded);

}  // namespace devgate::runtime
