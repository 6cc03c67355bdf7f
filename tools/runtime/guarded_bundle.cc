#include "tools/runtime/guarded_bundle.h"

#include <set>
#include <sstream>

namespace devgate::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = ".devgate-";
constexpr const char* kSandboxLink = "sandbox";

SysResult<> make_program_dir(const Grant& grant) {
  for (const auto& [name, source] : grant.programs()) {
    const fs::path point = grant.program_dir() / name;
    TRY(os::make_dirs(point.parent_path(), 0755));
    TRY(os::write_file(point, "", O_CREAT));
  }
  if (!grant.has_lsmod) return {};
  const fs::path lsmod = grant.program_dir() / "lsmod";
  const fs::path modules = ipc::kContainerDevDir / grant.dir.modules().filename();
  TRY(os::write_file(lsmod, "#!/bin/sh\nexec cat " + modules.native() + "\n", O_CREAT));
  TRY(sys(::chmod(lsmod.c_str(), 0555)));
  return {};
}

}  // namespace

fs::path guarded_bundle(const fs::path& bundle, const ipc::SandboxDir& dir) {
  return bundle / (std::string(kPrefix) + dir.path.filename().native());
}

bool is_guarded_bundle(const fs::path& path) {
  return path.filename().native().starts_with(kPrefix);
}

Result<> write_guarded_bundle(const Bundle& bundle, const ipc::SandboxDir& dir) {
  const fs::path guarded = guarded_bundle(bundle.dir, dir);
  TRY(explain(os::make_dirs(guarded, 0711), guarded.native()));
  TRY(explain(os::make_link(guarded / kSandboxLink, dir.path), guarded.native()));
  const Grant grant = TRY(read_grant(guarded));
  // The runtime cannot make a mount point in the view, which is read-only to it.
  TRY(explain(os::make_dirs(dir.view().native() + kCgroupDir, 0755), dir.view().native()));
  TRY(explain(make_program_dir(grant), grant.program_dir().native()));

  const std::string self =
      TRY(explain(os::read_link(AT_FDCWD, "/proc/self/exe"), "/proc/self/exe"));
  const std::string spec = TRY(guarded_spec(bundle, grant, self, guarded)).dump();
  const std::string path = guarded / "config.json";
  const os::UniqueFd file =
      TRY(explain(os::open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0600), path));
  return explain(os::write_all(file.get(), spec), path);
}

Result<Grant> read_grant(const fs::path& guarded) {
  Grant grant{{TRY(explain(os::read_link(AT_FDCWD, guarded / kSandboxLink), guarded.native()))}};
  const ipc::SandboxRecord record = TRY(ipc::read_record(grant.dir));
  grant.environment = record.environment;
  std::set<std::string> nodes;
  for (const drivers::Device& device : record.devices) {
    for (const drivers::DeviceNode& node : device.nodes) nodes.insert(node.path);
  }
  grant.nodes.assign(nodes.begin(), nodes.end());
  const std::string list = grant.dir.live_dirs();
  std::istringstream lines(TRY(explain(os::read_file(AT_FDCWD, list), list)));
  for (std::string path; std::getline(lines, path);) {
    if (os::status_at(AT_FDCWD, path)) grant.live_dirs.push_back(path);
  }
  grant.enter = TRY(os::find_program("devgate-enter"));
  grant.preload = TRY(os::find_program("libdevgate-preload.so"));
  grant.has_lsmod = os::status_at(AT_FDCWD, grant.dir.modules()).has_value();
  grant.replaces_proc_driver = os::status_at(AT_FDCWD, grant.dir.proc() / "driver").has_value();
  std::error_code absent;
  for (const auto& link : fs::recursive_directory_iterator(grant.dir.host_files(), absent)) {
    if (auto target = os::read_link(AT_FDCWD, link.path()))
      grant.host_files[link.path().lexically_relative(grant.dir.host_files())] = std::move(*target);
  }
  return grant;
}

void remove_guarded_bundle(const fs::path& guarded) {
  std::error_code ignored;
  if (is_guarded_bundle(guarded)) fs::remove_all(guarded, ignored);
}

}  // namespace devgate::runtime
