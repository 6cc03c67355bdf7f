#include "proxy/broker/host_files.h"

#include <cstdlib>
#include <sstream>

namespace devgate::broker {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> find_file(const std::string& name, const char* variable,
                                  std::vector<std::string> dirs) {
  const char* listed = ::secure_getenv(variable);
  std::istringstream words(listed == nullptr ? "" : listed);
  auto next = dirs.begin();
  for (std::string dir; std::getline(words, dir, ':');) next = std::next(dirs.insert(next, dir));
  for (const fs::path dir : dirs) {
    std::error_code error;
    fs::path found = fs::canonical(dir / name, error);
    if (dir.is_absolute() && fs::is_regular_file(found, error)) return found;
  }
  return std::nullopt;
}

std::string with_version(std::string name, const drivers::Device& device) {
  constexpr std::string_view kPlaceholder = "{version}";
  const size_t at = name.find(kPlaceholder);
  return at == std::string::npos ? name
                                 : name.replace(at, kPlaceholder.size(), device.driver_version);
}

}  // namespace

std::map<std::string, fs::path> find_host_files(const policy::Profile& profile,
                                                const drivers::Device& device) {
  const policy::HostFiles& wanted = profile.host_files;
  std::map<std::string, fs::path> found;
  for (const std::string& name : wanted.programs) {
    if (auto path = find_file(name, "PATH", wanted.dirs)) found[name] = std::move(*path);
  }
  for (const auto& [shown, name] : wanted.libraries) {
    if (auto path = find_file(with_version(name, device), "LD_LIBRARY_PATH", wanted.dirs))
      found["lib/" + with_version(shown, device)] = std::move(*path);
  }
  return found;
}

Result<> link_host_files(const ipc::SandboxDir& dir, const policy::Profile& profile,
                         const drivers::Device& device) {
  for (const auto& [name, target] : find_host_files(profile, device)) {
    const fs::path link = dir.host_files() / name;
    TRY(explain(os::make_dirs(link.parent_path(), 0755), link.parent_path().native()));
    // An earlier device of the same driver may have made the link.
    if (!os::status_at(AT_FDCWD, link)) TRY(explain(os::make_link(link, target), link.native()));
  }
  return {};
}

}  // namespace devgate::broker
