#include "proxy/ipc/stored_record.h"

#include "proxy/os/files.h"

namespace devgate::ipc {
namespace {

namespace fs = std::filesystem;

fs::path spare_of(const SandboxDir& dir) { return dir.record().concat(".spare"); }

// replace_file would give mode 0600, but a launcher that is not root has to read the record.
Result<> store_copy(const std::string& path, const std::string& bytes) {
  const std::string draft = path + ".new";
  TRY(explain(os::write_file(draft, bytes, O_CREAT | O_TRUNC), draft));
  std::error_code ignored;
  if (fs::is_directory(fs::symlink_status(path, ignored))) fs::remove_all(path, ignored);
  TRY(explain(sys(::rename(draft.c_str(), path.c_str())), path));
  return {};
}

Result<SandboxRecord> load_copy(const fs::path& path) {
  const os::UniqueFd file =
      TRY(explain(os::open_file(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW), "opening it"));
  SandboxRecord record = TRY(decode_record(TRY(explain(os::read_all(file.get()), "reading it"))));
  if (record.id != path.parent_path().filename()) return fail("it names another sandbox");
  return record;
}

}  // namespace

Result<> store_record(const SandboxDir& dir, const SandboxRecord& record) {
  const std::string bytes = encode(record);
  TRY(store_copy(spare_of(dir), bytes));
  return store_copy(dir.record(), bytes);
}

Result<StoredRecord> load_record(const SandboxDir& dir) {
  auto first = load_copy(dir.record());
  if (first) return StoredRecord{std::move(*first)};
  const std::string damage = dir.record().native() + " is damaged (" + first.error().message + ")";
  auto spare = load_copy(spare_of(dir));
  if (!spare) return fail(damage + ", and has no intact copy; `devgate revoke` ends the sandbox");
  return StoredRecord{std::move(*spare), damage + "; its copy is in use"};
}

}  // namespace devgate::ipc
