#include "proxy/seccomp/sharing.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "proxy/os/cast.h"
#include "proxy/os/mapping.h"

namespace devgate {
namespace {

using escort::Op;

// Bounds the extra memory during a copy, and what a partly freed buffer keeps allocated.
constexpr uint64_t kAdoptionUnit = uint64_t{16} << 20;
constexpr std::chrono::seconds kFreezeDeadline{10};

tl::unexpected<Refusal> bad_range(Extent range, std::string_view cause) {
  return refuse(rules::kBadAddress,
                fmt::format("address={:#x} size={:#x} {}", range.start, range.length(), cause));
}

Checked<std::vector<Area>> permitted_areas(TaskMemory& memory, pid_t task, Extent range,
                                           Access access) {
  auto areas = memory.areas(task, range);
  if (!areas) return bad_range(range, "is not all mapped");
  for (const Area& area : *areas) {
    if (!area.access.covers(access)) {
      return bad_range(area.addresses, area.access.read ? "is read-only" : "is not readable");
    }
  }
  return std::move(*areas);
}

// Gives the lock under which no thread of the caller's process writes to its memory.
SysResult<std::unique_lock<std::shared_mutex>> freeze(TrappedCall& call, Seizure& seizure) {
  const auto deadline = std::chrono::steady_clock::now() + kFreezeDeadline;
  while (std::chrono::steady_clock::now() < deadline) {
    std::unique_lock lock(call.waiting().motion);
    const auto& waiting = call.waiting().by_thread;
    const auto frozen = seizure.freeze(std::vector<pid_t>(waiting.begin(), waiting.end()));
    if (frozen) return lock;
    if (frozen.error() != Errno{EAGAIN}) return tl::unexpected(frozen.error());
    lock.unlock();  // a thread may need an answer before it can stop
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return fail(ETIMEDOUT);
}

}  // namespace

SysResult<MemorySharing::MemoryFile> MemorySharing::remember(UniqueFd adopted) {
  const struct stat status = TRY(status_of(adopted.get()));
  const uint64_t size = std::min(as_register(status.st_size), kAdoptionUnit);
  Mapping whole = TRY(Mapping::shared(adopted.get(), 0, size, kReadWrite));
  auto file = std::make_shared<const File>(File{std::move(adopted), std::move(whole)});
  const std::scoped_lock lock(mutex_);
  if (in_use_.size() >= sweep_at_) {
    std::erase_if(in_use_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = (2 * in_use_.size()) + 64;
  }
  in_use_[id_of(status)] = file;
  return file;
}

Checked<std::optional<MemorySharing::Piece>> MemorySharing::find_piece(TrappedCall& call,
                                                                       const Area& area,
                                                                       Access access) {
  if (!area.shared) return std::nullopt;
  Piece piece{area.addresses, nullptr, area.file_offset, kPageSize, area.adopted};
  if (!area.system_v) {
    const std::scoped_lock lock(mutex_);
    if (const auto known = in_use_.find(area.file); known != in_use_.end()) {
      piece.file = known->second.lock();
    }
  }
  if (piece.file) return piece;

  // An adopted file is kept for later callers, so it is opened with all the rights the area has.
  const bool writable = area.adopted ? area.access.write : access.write;
  auto opened = call.escort().look_up(Op::kOpenSharedArea, call.task(),
                                      {area.addresses.start, writable ? 1U : 0U});
  if (!opened && area.adopted) return std::nullopt;  // without root, it is adopted again
  if (!opened || opened->values[1] != area.file.inode) {
    return bad_range(area.addresses, "is shared, but not from a memory file that can be opened");
  }
  piece.page_size = opened->values[0];
  // The sandbox can give that name to a file of huge pages.
  if (area.adopted && writable && piece.page_size == kPageSize) {
    piece.file =
        TRY(or_refuse(remember(std::move(opened->descriptor)), rules::kUnavailable, "mmap"));
  } else {
    piece.file = std::make_shared<const File>(File{std::move(opened->descriptor), {}});
  }
  return piece;
}

Checked<> MemorySharing::adopt_area(Seizure& seizure, const Area& area, Pieces& pieces) {
  const auto adopt_unit = [&](Extent unit) -> SysResult<MemoryFile> {
    MemoryFile file = TRY(remember(TRY(make_memfd(kAdoptedName, unit.length()))));
    TRY(seizure.lend(file->descriptor.get()));
    TRY(seizure.ask(Op::kAdopt, {unit.start, unit.length(), as_register(area.protection())}));
    return file;
  };
  for (uint64_t at = area.addresses.start; at < area.addresses.end; at += kAdoptionUnit) {
    const Extent unit{at, at + std::min(kAdoptionUnit, area.addresses.end - at)};
    auto file = adopt_unit(unit);
    if (!file && file.error() == Errno{EFAULT}) return bad_range(unit, "cannot be read");
    MemoryFile adopted = TRY(or_refuse(std::move(file), rules::kUnavailable, "adopting memory"));
    pieces.push_back({unit, std::move(adopted), 0, kPageSize, true});
  }
  return {};
}

Checked<MemorySharing::Pieces> MemorySharing::adopt(TrappedCall& call, Extent range,
                                                    Access access) {
  Seizure seizure(call.escort(), call.task());
  TRY(or_refuse(call.seize(seizure), rules::kUnavailable.with(EPERM),
                "tracing the caller (is a debugger attached?)"));
  const auto stillness =
      TRY(or_refuse(freeze(call, seizure), rules::kUnavailable, "stopping the caller's threads"));
  Pieces pieces;
  // Another thread may have changed the range before it stopped.
  for (const Area& area : TRY(permitted_areas(memory_, call.task(), range, access))) {
    if (auto piece = TRY(find_piece(call, area, access))) {
      pieces.push_back(std::move(*piece));
    } else {
      TRY(adopt_area(seizure, area, pieces));
    }
  }
  return pieces;
}

SysResult<DmaMemory> MemorySharing::map_pieces(const Pieces& pieces, Extent range, Access access,
                                               Charge areas) {
  struct Alias {
    Charge areas;
    std::optional<Mapping> mapping;
    std::vector<MemoryFile> files;
  };
  const Piece& only = pieces.front();
  const std::optional<Mapping>& kept = only.file->whole;
  if (pieces.size() == 1 && access.write && kept) {
    const Mapping& whole = *kept;
    if (const auto end = checked_add(only.file_offset, range.length());
        end && *end <= whole.bytes().size()) {
      const uint64_t address = whole.address() + only.file_offset;
      return DmaMemory{address,
                       std::make_shared<Alias>(Alias{std::move(areas), {}, {only.file}}),
                       {{{address, address + range.length()},
                         only.file->descriptor.get(),
                         only.file_offset,
                         only.file}}};
    }
  }
  // Huge pages map only whole and aligned, so the alias keeps the range's place within one.
  const uint64_t unit = std::ranges::max(pieces, {}, &Piece::page_size).page_size;
  const uint64_t slack = unit == kPageSize ? 0 : 3 * unit;
  Mapping reserved = TRY(Mapping::anonymous(range.length() + slack, {}));
  const uint64_t lead = ((unit - (reserved.address() % unit)) % unit) + (range.start % unit);
  std::vector<MemoryFile> files;
  std::vector<Pages> pages;
  for (const Piece& piece : pieces) {
    const uint64_t before = piece.addresses.start % piece.page_size;
    const uint64_t after =
        (piece.page_size - (piece.addresses.end % piece.page_size)) % piece.page_size;
    const uint64_t start = lead + (piece.addresses.start - range.start);
    const Extent part{start - before, start + piece.addresses.length() + after};
    const Pages& placed =
        pages.emplace_back(Pages{{reserved.address() + part.start, reserved.address() + part.end},
                                 piece.file->descriptor.get(),
                                 piece.file_offset - before,
                                 piece.file});
    TRY(reserved.overlay(part, placed.descriptor, placed.file_offset, access));
    if (piece.adopted) files.push_back(piece.file);
  }
  const uint64_t address = reserved.address() + lead;
  return DmaMemory{
      address,
      std::make_shared<Alias>(Alias{std::move(areas), std::move(reserved), std::move(files)}),
      std::move(pages), unit};
}

Checked<DmaMemory> MemorySharing::share(TrappedCall& call, Extent range, Access access) {
  Pieces pieces;
  for (const Area& area : TRY(permitted_areas(memory_, call.task(), range, access))) {
    auto piece = TRY(find_piece(call, area, access));
    if (!piece) {
      pieces = TRY(adopt(call, range, access));
      break;
    }
    pieces.push_back(std::move(*piece));
  }
  if (!call.still_waiting()) return refuse(rules::kBadAddress, "the caller has gone");
  Charge areas = TRY(areas_.take(pieces.size()));
  return or_refuse(map_pieces(pieces, range, access, std::move(areas)), rules::kUnavailable,
                   "mapping DMA memory");
}

}  // namespace devgate
