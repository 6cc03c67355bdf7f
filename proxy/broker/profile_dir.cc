#include "proxy/broker/profile_dir.h"

#include <fnmatch.h>

#include <algorithm>
#include <initializer_list>
#include <sstream>

#include "policy/base/document.h"
#include "proxy/os/files.h"

namespace devgate::broker {
namespace {

namespace fs = std::filesystem;

bool matches(const std::string& text, std::initializer_list<const char*> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) {
    return ::fnmatch(pattern, text.c_str(), FNM_CASEFOLD) == 0;
  });
}

bool is_leftover(const std::string& name) {
  return is_companion_file(name) ||
         matches(name, {"*~", "#*#", ".*.sw?", "*.bak", "*.old", "*.orig", "*.rej", "*.disabled",
                        "*.dpkg-*", "*.ucf-*", "*.rpmnew", "*.rpmorig", "*.rpmsave"});
}

// Kubernetes keeps a ConfigMap's files behind entries whose names start with two dots.
bool is_for_others(const std::string& name) {
  return matches(name, {"README", "README.txt", "*.md", "*.rst", ".git", "..*", "lost+found"});
}

bool is_named_like_source(const std::string& name) {
  return matches(name, {"*toml*", "*.tml", "*policy*", "*policies*", "*profile*"});
}

// Every profile and policy has a `version` line, even one that would not parse.
Result<bool> states_a_version(const fs::path& path) {
  const os::UniqueFd file = TRY(explain(os::open_file(path, O_RDONLY | O_NONBLOCK), path.native()));
  auto text = os::read_all(file.get(), kMaxSourceBytes);
  if (!text && text.error() == Errno{EFBIG}) return false;
  std::istringstream lines(TRY(explain(std::move(text), path.native())));
  for (std::string line; std::getline(lines, line);) {
    std::erase_if(line, [](char each) { return each <= ' ' || each > '~' || each == '"'; });
    if (line.starts_with("version=")) return true;
  }
  return false;
}

Result<bool> may_be_source(const fs::path& entry, int depth) {
  constexpr int kDeepest = 8;  // links can form a cycle
  const std::string name = entry.filename();
  if (is_leftover(name) || is_for_others(name)) return false;
  const mode_t mode = TRY(explain(os::status_at(AT_FDCWD, entry), entry.native())).st_mode;
  if (!S_ISDIR(mode)) {
    if (is_named_like_source(name)) return true;
    return S_ISREG(mode) ? states_a_version(entry) : false;
  }
  if (depth == kDeepest) return true;
  for (const std::string& inner : TRY(explain(os::list_dir(AT_FDCWD, entry), entry.native()))) {
    if (TRY(may_be_source(entry / inner, depth + 1))) return true;
  }
  return false;
}

}  // namespace

bool is_companion_file(const std::string& name) { return matches(name, {".#*", "._*"}); }

Result<std::string> explain_unread(const fs::path& entry) {
  const std::string& path = entry.native();
  if (is_leftover(entry.filename()))
    return path + ": not read, as its name is that of a backup or a leftover";
  if (!TRY(may_be_source(entry, 0))) return path + ": not read, as it is no profile or policy";
  if (std::error_code ignored; fs::is_directory(entry, ignored))
    return fail(
        path + ": subdirectories are not read; move its profiles and policies up, or move it away");
  return fail(path +
              ": the name must end in .profile.toml or .policy.toml; rename it, or move it away");
}

bool is_absent(const fs::path& path) {
  const auto found = os::status_at(AT_FDCWD, path);
  if (found || found.error() != Errno{ENOENT} || os::read_link(AT_FDCWD, path)) return false;
  return !path.has_parent_path() || os::status_at(AT_FDCWD, path.parent_path()) ||
         is_absent(path.parent_path());
}

}  // namespace devgate::broker
