#include "proxy/broker/stored_record.h"

#include "proxy/broker/cgroups.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUnknown = "(unknown)";  // no tenant can have this name

fs::path spare_of(const SandboxFolder& folder) { return folder.record().concat(".spare"); }

// replace_file would give mode 0600, but a launcher that is not root has to read the record.
Result<> store_copy(const std::string& path, const std::string& bytes) {
  const std::string draft = path + ".new";
  TRY(explain(write_file(draft, bytes, O_CREAT | O_TRUNC), draft));
  std::error_code ignored;
  if (fs::is_directory(fs::symlink_status(path, ignored))) fs::remove_all(path, ignored);
  TRY(explain(sys(::rename(draft.c_str(), path.c_str())), path));
  return {};
}

Result<SandboxRecord> load_copy(const fs::path& path) {
  const UniqueFd file =
      TRY(explain(open_file(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW), "opening it"));
  SandboxRecord record = TRY(decode_record(TRY(explain(read_all(file.get()), "reading it"))));
  if (record.id != path.parent_path().filename()) return fail("it names another sandbox");
  return record;
}

}  // namespace

Result<> store_record(const SandboxFolder& folder, const SandboxRecord& record) {
  const std::string bytes = encode(record);
  TRY(store_copy(spare_of(folder), bytes));
  return store_copy(folder.record(), bytes);
}

Result<StoredRecord> load_record(const SandboxFolder& folder) {
  auto first = load_copy(folder.record());
  if (first) return StoredRecord{std::move(*first)};
  const std::string damage =
      folder.record().native() + " is damaged (" + first.error().message + ")";
  auto spare = load_copy(spare_of(folder));
  if (!spare) return fail(damage + ", and has no intact copy; `devgate revoke` ends the sandbox");
  return StoredRecord{std::move(*spare), damage + "; its copy is in use"};
}

StoredRecord recover_record(const SandboxFolder& folder, const Ledger& ledger) {
  auto stored = load_record(folder);
  if (stored) return std::move(*stored);
  SandboxRecord record{.id = folder.path.filename(), .tenant = kUnknown, .release = kUnknown};
  record.cgroups = plan_cgroups(record.id);
  for (auto& [device, tenant] : ledger.held_by(record.id)) {
    record.devices.push_back(std::move(device));
    if (!tenant.empty() && tenant != kSeveralTenants) record.tenant = tenant;
  }
  return {std::move(record), stored.error().message};
}

}  // namespace devgate
