#include "tools/runtime/guarded_bundle.h"

#include <set>
#include <sstream>

#include "tools/runtime/lease.h"

namespace devgate::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = ".devgate-";
constexpr const char* kSandboxLink = "sandbox";
constexpr const char* kLsmod = "lsmod";

SysResult<> write_lsmod(const std::string& path) {
  TRY(write_file(path, kLsmodScript, O_CREAT));
  TRY(sys(::chmod(path.c_str(), 0555)));
  return {};
}

}  // namespace

fs::path guarded_bundle(const fs::path& bundle, const SandboxFolder& folder) {
  return bundle / (std::string(kPrefix) + folder.path.filename().native());
}

bool is_guarded_bundle(const fs::path& path) {
  return path.filename().native().starts_with(kPrefix);
}

Result<> write_guarded_bundle(const Bundle& bundle, const SandboxFolder& folder) {
  const fs::path guarded = guarded_bundle(bundle.folder, folder);
  TRY(explain(make_folders(guarded, 0711), guarded.native()));
  TRY(explain(make_link(guarded / kSandboxLink, folder.path), guarded.native()));
  const Grant grant = TRY(read_grant(guarded));
  if (!grant.lsmod.empty()) TRY(explain(write_lsmod(grant.lsmod), grant.lsmod));
  // The runtime cannot make a mount point in the view, which is read-only to it.
  TRY(explain(make_folders(folder.view().native() + kCgroupFolder, 0755), folder.view().native()));

  const std::string self = TRY(explain(read_link(AT_FDCWD, "/proc/self/exe"), "/proc/self/exe"));
  const std::string spec = TRY(guarded_spec(bundle, grant, self, guarded)).dump();
  const std::string path = guarded / "config.json";
  const UniqueFd file = TRY(explain(open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0600), path));
  return explain(write_all(file.get(), spec), path);
}

Result<Grant> read_grant(const fs::path& guarded) {
  Grant grant{{TRY(explain(read_link(AT_FDCWD, guarded / kSandboxLink), guarded.native()))}};
  const SandboxRecord record = TRY(read_record(grant.folder));
  grant.environment = record.environment;
  std::set<std::string> nodes;
  for (const Device& device : record.devices) {
    for (const DeviceNode& node : device.nodes) nodes.insert(node.path);
  }
  grant.nodes.assign(nodes.begin(), nodes.end());
  const std::string list = grant.folder.live_folders();
  std::istringstream lines(TRY(explain(read_file(AT_FDCWD, list), list)));
  for (std::string path; std::getline(lines, path);) {
    if (status_at(AT_FDCWD, path)) grant.live_folders.push_back(path);
  }
  grant.enter = TRY(find_program("devgate-enter"));
  grant.preload = TRY(find_program("libdevgate-preload.so"));
  if (status_at(AT_FDCWD, grant.folder.modules())) grant.lsmod = guarded / kLsmod;
  grant.replaces_proc_driver = status_at(AT_FDCWD, grant.folder.proc() / "driver").has_value();
  std::error_code absent;
  for (const auto& link : fs::recursive_directory_iterator(grant.folder.host_files(), absent)) {
    if (auto target = read_link(AT_FDCWD, link.path()))
      grant.host_files[link.path().lexically_relative(grant.folder.host_files())] =
          std::move(*target);
  }
  return grant;
}

void remove_guarded_bundle(const fs::path& guarded) {
  std::error_code ignored;
  if (is_guarded_bundle(guarded)) fs::remove_all(guarded, ignored);
}

}  // namespace devgate::runtime
