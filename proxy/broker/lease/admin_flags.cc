#include "proxy/broker/lease/admin_flags.h"

#include <unistd.h>

#include "proxy/broker/lease/record.h"
#include "proxy/broker/lease/state_paths.h"
#include "proxy/os/files.h"

namespace devgate::lease {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDrained = ".drained";
constexpr std::string_view kQuarantine = ".quarantine";

// A flag that cannot be checked counts as set.
bool is_set(const fs::path& flag) {
  const auto status = os::status_at(AT_FDCWD, flag);
  return status || (status.error() != Errno{ENOENT} && status.error() != Errno{ENOTDIR});
}

Result<bool> set(const fs::path& flag, const std::string& reason = "") {
  const bool was_set = is_set(flag);
  TRY(explain(os::make_dirs(flag.parent_path(), 0700), flag.parent_path().native()));
  TRY(explain(os::replace_file(flag, encode(AdminFlag{reason}), os::Durability::kOnDisk),
              flag.native()));
  return !was_set;
}

Result<bool> clear(const fs::path& flag) {
  std::error_code error;
  const bool was_set = fs::remove(flag, error);
  if (error) return fail(flag.native() + ": " + error.message());
  return was_set;
}

std::vector<fs::path> drain_flags(const fs::path& state_dir) {
  std::vector<fs::path> flags;
  for (const fs::path& dir : record_dirs(state_dir)) {
    for (const fs::path file : os::list_dir(AT_FDCWD, dir).value_or(std::vector<std::string>())) {
      if (file.extension() == kDrained) flags.push_back(dir / file);
    }
  }
  return flags;
}

}  // namespace

// Without root, a broker has only its own models.
fs::path AdminFlags::host_flag() const {
  return record_dirs(state_dir_).at(::geteuid() == 0 ? 0 : 1) / "host-is-drained";
}

bool AdminFlags::is_host_drained() const { return is_set(host_flag()); }

bool AdminFlags::is_drained(const drivers::Device& device) const {
  return is_host_drained() || is_set(stored_file(state_dir_, device, kDrained));
}

std::vector<std::string> AdminFlags::drained() const {
  std::vector<std::string> names;
  for (const fs::path& flag : drain_flags(state_dir_)) names.push_back(lease_name_in(flag.stem()));
  return names;
}

Result<bool> AdminFlags::drain_host() const { return set(host_flag()); }

Result<bool> AdminFlags::drain(const drivers::Device& device) const {
  return set(stored_file(state_dir_, device, kDrained));
}

Result<bool> AdminFlags::resume_all() const {
  bool changed = TRY(clear(host_flag()));
  for (const fs::path& flag : drain_flags(state_dir_)) changed |= TRY(clear(flag));
  return changed;
}

Result<bool> AdminFlags::resume(const drivers::Device& device) const {
  return clear(stored_file(state_dir_, device, kDrained));
}

Result<> AdminFlags::request_quarantine(const drivers::Device& device,
                                        const std::string& reason) const {
  TRY(set(stored_file(state_dir_, device, kQuarantine), reason));
  return {};
}

std::optional<std::string> AdminFlags::requested_quarantine(const drivers::Device& device) const {
  const std::string path = stored_file(state_dir_, device, kQuarantine);
  if (!is_set(path)) return std::nullopt;
  const auto flag = explain(os::read_file(AT_FDCWD, path), "reading").and_then(&decode_admin_flag);
  return flag ? flag->reason : path + ": " + flag.error().message;
}

Result<> AdminFlags::clear_quarantine_request(const drivers::Device& device) const {
  TRY(clear(stored_file(state_dir_, device, kQuarantine)));
  return {};
}

}  // namespace devgate::lease
