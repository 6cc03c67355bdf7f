#include "proxy/broker/host_files.h"

#include <cstdlib>
#include <sstream>

namespace devgate {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> find_file(const std::string& name, const char* variable,
                                  std::vector<std::string> folders) {
  const char* listed = ::secure_getenv(variable);
  std::istringstream words(listed == nullptr ? "" : listed);
  auto next = folders.begin();
  for (std::string folder; std::getline(words, folder, ':');)
    next = std::next(folders.insert(next, folder));
  for (const fs::path folder : folders) {
    std::error_code error;
    fs::path found = fs::canonical(folder / name, error);
    if (folder.is_absolute() && fs::is_regular_file(found, error)) return found;
  }
  return std::nullopt;
}

std::string with_version(std::string name, const Device& device) {
  constexpr std::string_view kPlaceholder = "{version}";
  const size_t at = name.find(kPlaceholder);
  return at == std::string::npos ? name
                                 : name.replace(at, kPlaceholder.size(), device.driver_version);
}

}  // namespace

std::map<std::string, fs::path> find_host_files(const Profile& profile, const Device& device) {
  const HostFiles& wanted = profile.host_files;
  std::map<std::string, fs::path> found;
  for (const std::string& name : wanted.programs) {
    if (auto path = find_file(name, "PATH", wanted.folders)) found[name] = std::move(*path);
  }
  for (const auto& [shown, name] : wanted.libraries) {
    if (auto path = find_file(with_version(name, device), "LD_LIBRARY_PATH", wanted.folders))
      found["lib/" + with_version(shown, device)] = std::move(*path);
  }
  return found;
}

Result<> link_host_files(const SandboxFolder& folder, const Profile& profile,
                         const Device& device) {
  for (const auto& [name, target] : find_host_files(profile, device)) {
    const fs::path link = folder.host_files() / name;
    TRY(explain(make_folders(link.parent_path(), 0755), link.parent_path().native()));
    // An earlier device of the same driver may have made the link.
    if (!status_at(AT_FDCWD, link)) TRY(explain(make_link(link, target), link.native()));
  }
  return {};
}

}  // namespace devgate
