#include "proxy/broker/source_files.h"

#include <algorithm>
#include <filesystem>

#include "drivers/families.h"
#include "policy/base/text.h"
#include "proxy/broker/profile_dir.h"
#include "proxy/os/files.h"

namespace devgate::broker {

Result<Source> read_source(const std::string& path) {
  const os::UniqueFd file = TRY(explain(os::open_file(path, O_RDONLY), path));
  std::string text = TRY(explain(os::read_all(file.get(), kMaxSourceBytes), path));
  return Source{path, std::move(text)};
}

std::optional<Source> shipped_policy(const std::string& name) {
  for (Source& source : drivers::named_policies()) {
    if (source.name.ends_with("/" + name + ".named.toml")) return std::move(source);
  }
  return std::nullopt;
}

Result<Source> read_policy_source(const std::string& name, const std::string& dir) {
  const std::string path = std::filesystem::path(dir) / name;
  if (const auto found = os::status_at(AT_FDCWD, path); !found || S_ISDIR(found->st_mode)) {
    if (auto shipped = shipped_policy(name)) return std::move(*shipped);
  }
  return read_source(path);
}

void warn_on_stderr(const std::string& warning) {
  std::ignore = os::write_all(STDERR_FILENO, "devgate: " + printable(warning) + "\n");
}

Result<> add_dir(const std::string& dir, policy::Sources& sources, const Warn& warn) {
  std::vector<std::string> names = TRY(explain(os::list_dir(AT_FDCWD, dir), dir));
  std::ranges::sort(names);
  for (const std::string& name : names) {
    const std::string path = std::string(dir).append("/").append(name);
    const bool is_profile = name.ends_with(".profile.toml");
    if (!(is_profile || name.ends_with(".policy.toml")) || is_companion_file(name)) {
      warn(TRY(explain_unread(path)));
      continue;
    }
    // Opening a FIFO would wait for ever.
    if (!S_ISREG(TRY(explain(os::status_at(AT_FDCWD, path), path)).st_mode))
      return fail(path + ": not a regular file");
    (is_profile ? sources.profiles : sources.policies).push_back(TRY(read_source(path)));
  }
  return {};
}

policy::Sources combine(policy::Sources base, const policy::Sources& more) {
  base.profiles.insert(base.profiles.end(), more.profiles.begin(), more.profiles.end());
  base.policies.insert(base.policies.end(), more.policies.begin(), more.policies.end());
  return base;
}

Result<policy::Sources> standard_sources(const Warn& warn) {
  const std::string dir = "/etc/devgate/profiles";
  policy::Sources sources = drivers::built_in_sources();
  if (!is_absent(dir)) TRY(add_dir(dir, sources, warn));
  return sources;
}

}  // namespace devgate::broker
