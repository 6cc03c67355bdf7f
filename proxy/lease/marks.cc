#include "proxy/lease/marks.h"

#include <unistd.h>

#include "proxy/lease/places.h"
#include "proxy/lease/record.h"
#include "proxy/os/files.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDrained = ".drained";
constexpr std::string_view kQuarantine = ".quarantine";

// A flag that cannot be checked counts as set.
bool is_set(const fs::path& mark) {
  const auto status = status_at(AT_FDCWD, mark);
  return status || (status.error() != Errno{ENOENT} && status.error() != Errno{ENOTDIR});
}

Result<bool> set(const fs::path& mark, const std::string& reason = "") {
  const bool was_set = is_set(mark);
  TRY(explain(make_folders(mark.parent_path(), 0700), mark.parent_path().native()));
  TRY(explain(replace_file(mark, encode(Mark{reason}), Durability::kOnDisk), mark.native()));
  return !was_set;
}

Result<bool> clear(const fs::path& mark) {
  std::error_code error;
  const bool was_set = fs::remove(mark, error);
  if (error) return fail(mark.native() + ": " + error.message());
  return was_set;
}

std::vector<fs::path> drain_marks(const fs::path& state_dir) {
  std::vector<fs::path> marks;
  for (const fs::path& folder : record_folders(state_dir)) {
    for (const fs::path file : list_folder(AT_FDCWD, folder).value_or(std::vector<std::string>())) {
      if (file.extension() == kDrained) marks.push_back(folder / file);
    }
  }
  return marks;
}

}  // namespace

// Without root, a broker has only its own models.
fs::path Marks::host_mark() const {
  return record_folders(state_dir_).at(::geteuid() == 0 ? 0 : 1) / "host-is-drained";
}

bool Marks::is_host_drained() const { return is_set(host_mark()); }

bool Marks::is_drained(const Device& device) const {
  return is_host_drained() || is_set(stored_file(state_dir_, device, kDrained));
}

std::vector<std::string> Marks::drained() const {
  std::vector<std::string> names;
  for (const fs::path& mark : drain_marks(state_dir_)) names.push_back(lease_name_in(mark.stem()));
  return names;
}

Result<bool> Marks::drain_host() const { return set(host_mark()); }

Result<bool> Marks::drain(const Device& device) const {
  return set(stored_file(state_dir_, device, kDrained));
}

Result<bool> Marks::resume_all() const {
  bool changed = TRY(clear(host_mark()));
  for (const fs::path& mark : drain_marks(state_dir_)) changed |= TRY(clear(mark));
  return changed;
}

Result<bool> Marks::resume(const Device& device) const {
  return clear(stored_file(state_dir_, device, kDrained));
}

Result<> Marks::ask_for_quarantine(const Device& device, const std::string& reason) const {
  TRY(set(stored_file(state_dir_, device, kQuarantine), reason));
  return {};
}

std::optional<std::string> Marks::asked_quarantine(const Device& device) const {
  const std::string path = stored_file(state_dir_, device, kQuarantine);
  if (!is_set(path)) return std::nullopt;
  const auto mark = explain(read_file(AT_FDCWD, path), "reading").and_then(&decode_mark);
  return mark ? mark->reason : path + ": " + mark.error().message;
}

Result<> Marks::forget_asked_quarantine(const Device& device) const {
  TRY(clear(stored_file(state_dir_, device, kQuarantine)));
  return {};
}

}  // namespace devgate
