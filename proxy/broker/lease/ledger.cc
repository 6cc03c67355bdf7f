#include "proxy/broker/lease/ledger.h"

#include <sys/file.h>

#include <algorithm>
#include <set>

#include "proxy/broker/lease/state_paths.h"
#include "proxy/os/backoff.h"
#include "proxy/os/files.h"
#include "proxy/os/locks.h"

namespace devgate::lease {
namespace {

namespace fs = std::filesystem;
using Condition = DeviceRecord::Condition;

constexpr std::string_view kRecordSuffix = ".json";

// A supervisor lowers flag 0 on all its locks when its sandbox begins to end. This flag stays up.
constexpr uint32_t kSeatTaken = 1;

// An unreadable record counts as a quarantine, since it may have been one, or another tenant's.
DeviceRecord read_record(const std::string& path) {
  auto text = os::read_file(AT_FDCWD, path);
  if (!text && text.error() == Errno{ENOENT}) return {};
  const auto record = explain(std::move(text), "reading").and_then(&decode_device_record);
  if (record) return *record;
  return {.condition = Condition::kQuarantined,
          .tenant = "(unknown)",
          .reason = path + ": " + record.error().message,
          .uncleared = true};
}

bool says_dirty(const std::string& path) {
  return os::status_at(AT_FDCWD, path) && read_record(path).condition != Condition::kClean;
}

std::chrono::seconds age_of(const fs::path& file) {
  std::error_code error;
  const auto written = fs::last_write_time(file, error);
  if (error) return {};
  return std::chrono::floor<std::chrono::seconds>(fs::file_time_type::clock::now() - written);
}

}  // namespace

std::vector<drivers::Device> later_functions(const drivers::Device& device) {
  std::vector<drivers::Device> parts;
  for (size_t index = 1; index < device.functions.size(); ++index) {
    parts.push_back({.model = device.model, .lease_name = device.functions[index].address});
  }
  return parts;
}

fs::path Ledger::lock_path(const drivers::Device& device) const {
  return (device.model.empty() ? kHardwareLocks : state_dir_ / "locks") /
         file_name_of(device.lease_name);
}

fs::path Ledger::seat_path(const drivers::Device& device, uint32_t number) const {
  return lock_path(device).concat(".seat" + std::to_string(number));
}

fs::path Ledger::record_path(const drivers::Device& device) const {
  return stored_file(state_dir_, device, kRecordSuffix);
}

Result<os::UniqueFd> Ledger::lock_all() const {
  const std::string dir = ::geteuid() == 0 ? kHardwareLocks : state_dir_ / "locks";
  TRY(explain(os::make_dirs(dir, 0700), dir));
  os::UniqueFd lock = TRY(explain(os::open_file(dir, O_RDONLY | O_DIRECTORY), dir));
  constexpr std::chrono::seconds kLongest{30};
  for (const os::Backoff backoff;;) {
    const auto locked = os::lock_file(lock.get(), false);
    if (locked) return lock;
    if (locked.error() != Errno{EWOULDBLOCK}) TRY(explain(locked, dir));
    if (!backoff.pause(kLongest))
      return fail(
          dir +
          ": stays locked; look for a devgate command that is stopped, and continue or end it");
  }
}

Result<Ledger::LockFile> Ledger::try_lock(const drivers::Device& device) const {
  const std::string path = lock_path(device);
  TRY(explain(os::make_dirs(fs::path(path).parent_path(), 0700), path));
  os::UniqueFd file = TRY(explain(os::open_file(path, O_RDWR | O_CREAT, 0600), path));
  const auto locked = os::lock_file(file.get(), false);
  if (!locked && locked.error() != Errno{EWOULDBLOCK}) TRY(explain(locked, path));
  return LockFile{std::move(file), locked.has_value()};
}

// Seat files are numbered without gaps, since a lease takes the lowest seat and none is removed.
Result<std::vector<Seat>> Ledger::taken_seats(const drivers::Device& device) const {
  std::vector<Seat> seats;
  for (uint32_t number = 0;; ++number) {
    const std::string path = seat_path(device, number);
    auto opened = os::open_file(path, O_RDONLY);
    if (!opened && opened.error() == Errno{ENOENT}) return seats;
    const os::UniqueFd file = TRY(explain(std::move(opened), path));
    if (!TRY(explain(os::is_flagged(file.get(), kSeatTaken), path))) continue;
    const bool live = TRY(explain(os::is_flagged(file.get()), path));
    // An unreadable record gets settings that match no newcomer's.
    const auto record = decode_seat_record(TRY(explain(os::read_all(file.get()), path)));
    seats.push_back({number, !live, record.value_or(SeatRecord{"(unknown)"})});
  }
}

Result<DeviceFacts> Ledger::read_facts(const drivers::Device& device, const LockFile& lock) const {
  const std::string path = lock_path(device);
  DeviceFacts facts{.instance = device.instance, .profile = device.profile, .in_use = !lock.held};
  facts.record = read_record(record_path(device));
  for (const drivers::Device& part : later_functions(device))
    facts.later_functions.push_back(read_record(record_path(part)));
  facts.seats = TRY(taken_seats(device));
  if (auto step = os::read_file(AT_FDCWD, path + ".step")) facts.step = std::move(*step);
  facts.step_age = age_of(path + ".step");
  facts.last_holder = last_holder(device);
  facts.live = TRY(explain(os::is_flagged(lock.file.get()), path));
  facts.quarantine_request = TRY(explain(os::read_all(lock.file.get()), path));
  facts.admin_quarantine = admin_flags().requested_quarantine(device);
  facts.drained = admin_flags().is_drained(device);
  return facts;
}

// The record is written before the requests are removed, so that a crash loses none.
Result<> Ledger::record_quarantine(const drivers::Device& device, const LockFile& lock,
                                   const DeviceFacts& facts) const {
  const std::string& request = facts.quarantine_request;
  if (!facts.is_idle() || (request.empty() && !facts.admin_quarantine)) return {};
  const DeviceRecord record = state_of(facts).record;
  // An operator's quarantine was logged when it was asked for.
  if (!request.empty())
    note_event({.kind = "quarantine", .detail = request}, device, record.tenant);
  TRY(store(device, record));
  TRY(explain(sys(::ftruncate(lock.file.get(), 0)), lock_path(device).native()));
  return facts.admin_quarantine ? admin_flags().clear_quarantine_request(device) : Result<>();
}

Result<DeviceSnapshot> Ledger::reconcile(const drivers::Device& device, bool has_hand_over) const {
  LockFile lock = TRY(try_lock(device));
  for (const drivers::Device& part :
       lock.held ? later_functions(device) : std::vector<drivers::Device>()) {
    const LockFile part_lock = TRY(try_lock(part));
    const DeviceFacts part_facts = TRY(read_facts(part, part_lock));
    TRY(record_quarantine(part, part_lock, part_facts));
  }
  DeviceFacts facts = TRY(read_facts(device, lock));
  facts.has_hand_over = has_hand_over;
  TRY(record_quarantine(device, lock, facts));
  DeviceSnapshot snapshot = state_of(facts);
  if (facts.is_idle()) snapshot.lock = std::move(lock.file);
  return snapshot;
}

bool Ledger::is_dirty(const drivers::Device& device) const {
  return !device.lease_name.empty() && says_dirty(record_path(device));
}

std::vector<std::string> Ledger::dirty_devices() const {
  std::vector<std::string> names;
  for (const fs::path& dir : record_dirs(state_dir_)) {
    for (const fs::path file : os::list_dir(AT_FDCWD, dir).value_or(std::vector<std::string>())) {
      if (file.extension() == kRecordSuffix && says_dirty(dir / file)) {
        names.push_back(lease_name_in(file.stem()));
      }
    }
  }
  return names;
}

Result<> Ledger::write(const drivers::Device& device, const DeviceRecord& record) const {
  if (record.condition == Condition::kQuarantined)
    note_event({.kind = "quarantine", .detail = record.reason}, device, record.tenant);
  return store(device, record);
}

Result<> Ledger::store(const drivers::Device& device, const DeviceRecord& record) const {
  const fs::path path = record_path(device);
  TRY(explain(os::make_dirs(path.parent_path(), 0700), path.parent_path().native()));
  const auto put = [](const fs::path& file, const DeviceRecord& content) {
    return explain(os::replace_file(file, encode(content), os::Durability::kOnDisk), file.native());
  };
  TRY(put(path, record));
  // The copies have no instance. A function that is left on its own is then dirty, but its
  // hand-over waits for a lease.
  DeviceRecord of_part = record;
  of_part.instance.clear();
  if (record.condition == Condition::kDirty) of_part.condition = Condition::kClean;
  for (const drivers::Device& part : later_functions(device)) TRY(put(record_path(part), of_part));
  return {};
}

Result<> Ledger::note_holder(const drivers::Device& device, const std::string& sandbox) const {
  const std::string path = lock_path(device);
  std::error_code error;
  fs::remove(path + ".step", error);
  if (error) return fail(path + ".step: " + error.message());
  return explain(os::replace_file(path + ".holder", sandbox, os::Durability::kInMemory),
                 path + ".holder");
}

Result<> Ledger::note_step(const drivers::Device& device, const std::string& step) const {
  const std::string path = lock_path(device).native() + ".step";
  return explain(os::replace_file(path, step, os::Durability::kInMemory), path);
}

void Ledger::note_event(events::Event event, const drivers::Device& device,
                        const std::string& tenant) const {
  event.sandbox = last_holder(device);
  event.tenant = tenant;
  event.device = device.lease_name;
  event.profile = device.profile;
  events::EventLog{audit_dir_, state_dir_}.add(event);
}

std::string Ledger::last_holder(const drivers::Device& device) const {
  return os::read_file(AT_FDCWD, lock_path(device).concat(".holder")).value_or("");
}

std::vector<std::pair<drivers::Device, std::string>> Ledger::held_by(
    const std::string& sandbox) const {
  std::set<std::string> names;
  for (const fs::path& dir : {fs::path(kHardwareLocks), state_dir_ / "locks"}) {
    for (const fs::path file : os::list_dir(AT_FDCWD, dir).value_or(std::vector<std::string>())) {
      if (file.extension() == ".holder") names.insert(lease_name_in(file.stem()));
    }
  }
  const auto is_its = [&](const Seat& seat) { return seat.record.sandbox == sandbox; };
  std::vector<std::pair<drivers::Device, std::string>> held;
  for (const std::string& name : names) {
    drivers::Device device{.name = name, .lease_name = name};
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

Result<os::UniqueFd> Ledger::share(const drivers::Device& device, os::UniqueFd lock) const {
  const std::string path = lock_path(device);
  if (!lock) lock = TRY(explain(os::open_file(path, O_RDWR), path));
  TRY(explain(sys(::flock(lock.get(), LOCK_SH | LOCK_NB)), path));
  return lock;
}

Result<os::UniqueFd> Ledger::take_seat(const drivers::Device& device,
                                       const SeatRecord& record) const {
  const std::string path = seat_path(device, device.seat);
  os::UniqueFd file = TRY(explain(os::open_file(path, O_RDWR | O_CREAT | O_TRUNC, 0600), path));
  TRY(explain(os::write_all(file.get(), encode(record)), path));
  TRY(explain(os::set_flag(file.get(), true, kSeatTaken), path));
  TRY(explain(os::set_flag(file.get(), true), path));
  return file;
}

}  // namespace devgate::lease
