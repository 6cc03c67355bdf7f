#include "proxy/lease/ledger.h"

#include <sys/file.h>

#include <algorithm>
#include <set>

#include "proxy/lease/patience.h"
#include "proxy/lease/places.h"
#include "proxy/os/files.h"
#include "proxy/os/locks.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;
using Condition = DeviceRecord::Condition;

constexpr std::string_view kRecordSuffix = ".json";

// The escort lowers flag 0 on all its locks when its sandbox begins to end. This one stays up.
constexpr uint32_t kSeatTaken = 1;

// A record that cannot be read may have been a quarantine, or another tenant's.
DeviceRecord read_record(const std::string& path) {
  auto text = read_file(AT_FDCWD, path);
  if (!text && text.error() == Errno{ENOENT}) return {};
  const auto record = explain(std::move(text), "reading").and_then(&decode_device_record);
  if (record) return *record;
  return {.condition = Condition::kQuarantined,
          .tenant = "(unknown)",
          .reason = path + ": " + record.error().message,
          .uncleared = true};
}

bool says_soiled(const std::string& path) {
  return status_at(AT_FDCWD, path) && read_record(path).condition != Condition::kClean;
}

std::chrono::seconds age_of(const fs::path& file) {
  std::error_code error;
  const auto written = fs::last_write_time(file, error);
  if (error) return {};
  return std::chrono::floor<std::chrono::seconds>(fs::file_time_type::clock::now() - written);
}

DeviceState state_of_idle(const DeviceRecord& record, const Device& device) {
  // A reboot, another driver or another card leaves nothing known of it, and another profile may
  // have more to do.
  const bool clean = record.condition == Condition::kClean && record.instance == device.instance &&
                     record.profile == device.profile;
  return clean ? DeviceState::kFree : DeviceState::kDirty;
}

// A complaint is entered in the record once they have all gone, but keeps others out from now on.
Result<> describe_sharers(int lock, Standing& standing) {
  for (const Seat& seat : standing.seats) {
    standing.holder += (standing.holder.empty() ? "" : ",") + seat.record.sandbox;
  }
  const bool ending = std::ranges::all_of(standing.seats, &Seat::ending);
  standing.state = ending ? DeviceState::kReleasing : DeviceState::kLeased;
  const std::string complaint = TRY(explain(read_all(lock), "reading its lock"));
  if (!complaint.empty()) {
    standing.record.condition = Condition::kQuarantined;
    standing.record.reason = complaint;
  }
  return {};
}

// `part` is of a later function, which only has an instance if it was last used on its own.
void inherit(DeviceRecord& whole, const DeviceRecord& part) {
  if (part.condition == Condition::kQuarantined && whole.condition != Condition::kQuarantined) {
    whole.condition = Condition::kQuarantined;
    whole.reason = part.reason;
  }
  if (!part.instance.empty() && whole.condition == Condition::kClean)
    whole.condition = Condition::kDirty;
  if (!part.tenant.empty() && part.tenant != whole.tenant)
    whole.tenant = whole.tenant.empty() ? part.tenant : kSeveralTenants;
  whole.reaches_links |= part.reaches_links;
  whole.uncleared |= part.uncleared;
}

}  // namespace

std::vector<Device> later_functions(const Device& device) {
  std::vector<Device> parts;
  for (size_t index = 1; index < device.functions.size(); ++index) {
    parts.push_back({.model = device.model, .lease_name = device.functions[index].address});
  }
  return parts;
}

fs::path Ledger::lock_path(const Device& device) const {
  return (device.model.empty() ? kHardwareLocks : state_dir_ / "locks") /
         file_name_of(device.lease_name);
}

fs::path Ledger::seat_path(const Device& device, uint32_t number) const {
  return lock_path(device).concat(".seat" + std::to_string(number));
}

fs::path Ledger::record_path(const Device& device) const {
  return stored_file(state_dir_, device, kRecordSuffix);
}

Result<UniqueFd> Ledger::freeze() const {
  const std::string folder = ::geteuid() == 0 ? kHardwareLocks : state_dir_ / "locks";
  TRY(explain(make_folders(folder, 0700), folder));
  UniqueFd lock = TRY(explain(open_file(folder, O_RDONLY | O_DIRECTORY), folder));
  constexpr std::chrono::seconds kLongest{30};
  for (const Patience patience;;) {
    const auto locked = lock_file(lock.get(), false);
    if (locked) return lock;
    if (locked.error() != Errno{EWOULDBLOCK}) TRY(explain(locked, folder));
    if (!patience.pause(kLongest))
      return fail(
          folder +
          ": stays locked; look for a devgate command that is stopped, and continue or end it");
  }
}

Result<> Ledger::take_complaint(const Device& device, int lock, DeviceRecord& record) const {
  const std::string path = lock_path(device);
  const std::string reason = TRY(explain(read_all(lock), path));
  if (reason.empty()) return {};
  record.condition = Condition::kQuarantined;
  record.reason = reason;
  TRY(write(device, record));
  TRY(explain(sys(::ftruncate(lock, 0)), path));
  return {};
}

// It shows at once, but only the lock's holder can enter it. The log has it already.
Result<> Ledger::heed_marks(const Device& device, Standing& standing) const {
  standing.drained = marks().is_drained(device);
  const auto reason = marks().asked_quarantine(device);
  if (!reason) return {};
  standing.record.condition = Condition::kQuarantined;
  standing.record.reason = *reason;
  if (!standing.lock) return {};
  TRY(store(device, standing.record));
  return marks().forget_asked_quarantine(device);
}

// The files have no gaps, since the lowest free seat is taken and none is ever removed.
Result<std::vector<Seat>> Ledger::taken_seats(const Device& device) const {
  std::vector<Seat> seats;
  for (uint32_t number = 0;; ++number) {
    const std::string path = seat_path(device, number);
    auto opened = open_file(path, O_RDONLY);
    if (!opened && opened.error() == Errno{ENOENT}) return seats;
    const UniqueFd file = TRY(explain(std::move(opened), path));
    if (!TRY(explain(is_flagged(file.get(), kSeatTaken), path))) continue;
    const bool live = TRY(explain(is_flagged(file.get()), path));
    // Nobody agrees with terms that cannot be read.
    const auto record = decode_seat_record(TRY(explain(read_all(file.get()), path)));
    seats.push_back({number, !live, record.value_or(SeatRecord{"(unknown)"})});
  }
}

Result<Standing> Ledger::inspect(const Device& device) const {
  const std::string path = lock_path(device);
  TRY(explain(make_folders(fs::path(path).parent_path(), 0700), path));
  UniqueFd file = TRY(explain(open_file(path, O_RDWR | O_CREAT, 0600), path));
  const auto locked = lock_file(file.get(), false);
  if (!locked && locked.error() != Errno{EWOULDBLOCK}) TRY(explain(locked, path));

  Standing standing;
  standing.record = read_record(record_path(device));
  for (const Device& part : later_functions(device)) {
    if (locked) TRY(inspect(part));  // which enters a quarantine that was asked for
    inherit(standing.record, read_record(record_path(part)));
  }
  standing.seats = TRY(taken_seats(device));
  if (!standing.seats.empty()) {
    TRY(describe_sharers(file.get(), standing));
  } else if (locked) {
    TRY(take_complaint(device, file.get(), standing.record));
    standing.state = state_of_idle(standing.record, device);
    standing.lock = std::move(file);
  } else if (const auto step = read_file(AT_FDCWD, path + ".step")) {
    standing.state = DeviceState::kHandingOver;
    standing.step = *step;
    standing.elapsed = age_of(path + ".step");
  } else {
    standing.holder = last_holder(device);
    // A sandbox of release 0.1 has the lock alone.
    const bool live = TRY(explain(is_flagged(file.get()), path)) || standing.holder.empty();
    standing.state = live ? DeviceState::kLeased : DeviceState::kReleasing;
    if (standing.holder.empty() && standing.record.tenant.empty())
      standing.record.tenant = kDefaultTenant;
  }
  TRY(heed_marks(device, standing));
  if (standing.record.condition == Condition::kQuarantined &&
      standing.state != DeviceState::kLeased) {
    standing.state = DeviceState::kQuarantined;
  }
  return standing;
}

bool Ledger::is_soiled(const Device& device) const {
  return !device.lease_name.empty() && says_soiled(record_path(device));
}

std::vector<std::string> Ledger::soiled() const {
  std::vector<std::string> names;
  for (const fs::path& folder : record_folders(state_dir_)) {
    for (const fs::path file : list_folder(AT_FDCWD, folder).value_or(std::vector<std::string>())) {
      if (file.extension() == kRecordSuffix && says_soiled(folder / file)) {
        names.push_back(lease_name_in(file.stem()));
      }
    }
  }
  return names;
}

Result<> Ledger::write(const Device& device, const DeviceRecord& record) const {
  if (record.condition == Condition::kQuarantined)
    note_event({.kind = "quarantine", .detail = record.reason}, device, record.tenant);
  return store(device, record);
}

Result<> Ledger::store(const Device& device, const DeviceRecord& record) const {
  const fs::path path = record_path(device);
  TRY(explain(make_folders(path.parent_path(), 0700), path.parent_path().native()));
  const auto put = [](const fs::path& file, const DeviceRecord& content) {
    return explain(replace_file(file, encode(content), Durability::kOnDisk), file.native());
  };
  TRY(put(path, record));
  // With no instance, a function that is left on its own is dirty, though no hand-over is due.
  DeviceRecord of_part = record;
  of_part.instance.clear();
  if (record.condition == Condition::kDirty) of_part.condition = Condition::kClean;
  for (const Device& part : later_functions(device)) TRY(put(record_path(part), of_part));
  return {};
}

Result<> Ledger::note_holder(const Device& device, const std::string& sandbox) const {
  const std::string path = lock_path(device);
  std::error_code error;
  fs::remove(path + ".step", error);
  if (error) return fail(path + ".step: " + error.message());
  return explain(replace_file(path + ".holder", sandbox, Durability::kInMemory), path + ".holder");
}

Result<> Ledger::note_step(const Device& device, const std::string& step) const {
  const std::string path = lock_path(device).native() + ".step";
  return explain(replace_file(path, step, Durability::kInMemory), path);
}

void Ledger::note_event(Event event, const Device& device, const std::string& tenant) const {
  event.sandbox = last_holder(device);
  event.tenant = tenant;
  event.device = device.lease_name;
  event.profile = device.profile;
  EventLog{audit_dir_, state_dir_}.add(event);
}

std::string Ledger::last_holder(const Device& device) const {
  return read_file(AT_FDCWD, lock_path(device).concat(".holder")).value_or("");
}

std::vector<std::pair<Device, std::string>> Ledger::held_by(const std::string& sandbox) const {
  std::set<std::string> names;
  for (const fs::path& folder : {fs::path(kHardwareLocks), state_dir_ / "locks"}) {
    for (const fs::path file : list_folder(AT_FDCWD, folder).value_or(std::vector<std::string>())) {
      if (file.extension() == ".holder") names.insert(lease_name_in(file.stem()));
    }
  }
  const auto is_its = [&](const Seat& seat) { return seat.record.sandbox == sandbox; };
  std::vector<std::pair<Device, std::string>> held;
  for (const std::string& name : names) {
    Device device{.name = name, .lease_name = name};
    if (const size_t number = name.find('#'); number != std::string::npos)
      device.model = name.substr(0, number);
    if (last_holder(device) != sandbox &&
        std::ranges::none_of(taken_seats(device).value_or(std::vector<Seat>()), is_its))
      continue;
    const DeviceRecord record = read_record(record_path(device));
    device.profile = record.profile;
    held.emplace_back(std::move(device), record.tenant);
  }
  return held;
}

Result<UniqueFd> Ledger::share(const Device& device, UniqueFd lock) const {
  const std::string path = lock_path(device);
  if (!lock) lock = TRY(explain(open_file(path, O_RDWR), path));
  TRY(explain(sys(::flock(lock.get(), LOCK_SH | LOCK_NB)), path));
  return lock;
}

Result<UniqueFd> Ledger::take_seat(const Device& device, const SeatRecord& record) const {
  const std::string path = seat_path(device, device.seat);
  UniqueFd file = TRY(explain(open_file(path, O_RDWR | O_CREAT | O_TRUNC, 0600), path));
  TRY(explain(write_all(file.get(), encode(record)), path));
  TRY(explain(set_flag(file.get(), true, kSeatTaken), path));
  TRY(explain(set_flag(file.get(), true), path));
  return file;
}

}  // namespace devgate
