#include "proxy/worker/frontend/seccomp/sharing.h"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/os/mapping.h"
#include "proxy/worker/adoption/adopt.h"
#include "proxy/worker/adoption/revert.h"

namespace devgate::frontend {
namespace {

// A part of the caller's range, and the file that it shows.
struct Part {
  Extent addresses;
  int descriptor = -1;
  uint64_t file_offset = 0;
  uint64_t page_size = kPageSize;
  std::shared_ptr<const void> owner;   // of the descriptor
  const os::Mapping* whole = nullptr;  // of adopted memory
};

tl::unexpected<Refusal> bad_range(Extent range, std::string_view cause) {
  return refuse(rules::kBadAddress,
                fmt::format("address={:#x} size={:#x} {}", range.start, range.length(), cause));
}

Checked<std::vector<os::Area>> permitted_areas(task::TaskMemory& memory, pid_t task, Extent range,
                                               Access access) {
  auto areas = memory.areas(task, range);
  if (!areas) return bad_range(range, "is not all mapped");
  for (const os::Area& area : *areas) {
    if (!area.access.covers(access)) {
      return bad_range(area.addresses, area.access.read ? "is read-only" : "is not readable");
    }
  }
  return std::move(*areas);
}

Part pinned_part(adoption::PieceTable& piece_table, const adoption::Piece& whole_piece,
                 Extent bounds) {
  const adoption::Piece piece = whole_piece.clipped_to(bounds);
  const auto backing = piece_table.pin(piece);
  return {piece.addresses,   backing->descriptor.get(),
          piece.file_offset, backing->page_size,
          backing,           &backing->whole};
}

// Empty unless all of the area is adopted memory.
std::vector<Part> adopted_parts(adoption::Space& space, const os::Area& area) {
  std::vector<Part> parts;
  if (!space.stub) return parts;
  uint64_t covered = 0;
  for (const adoption::Piece& piece : space.stub->piece_table.overlapping(area.addresses)) {
    if (!piece.is_shown_by(area)) continue;
    parts.push_back(pinned_part(space.stub->piece_table, piece, area.addresses));
    covered += parts.back().addresses.length();
  }
  if (covered != area.addresses.length()) parts.clear();
  return parts;
}

Checked<Part> open_shared(task::TrappedCall& call, const os::Area& area, Access access) {
  auto opened = call.tracer().look_up(tracer::Op::kOpenSharedArea, call.task(),
                                      {area.addresses.start, access.write ? 1U : 0U});
  if (!opened || opened->values[1] != area.file.inode) {
    return bad_range(area.addresses, "is shared, but not from a memory file that can be opened");
  }
  const auto file = std::make_shared<const os::UniqueFd>(std::move(opened->descriptor));
  return Part{area.addresses, file->get(), area.file_offset, opened->values[0], file};
}

Checked<std::vector<Part>> find_parts(task::TrappedCall& call, adoption::Spaces& spaces,
                                      Extent range, Access access) {
  const auto space = TRY(
      gate::or_refuse(spaces.of(call.task()), rules::kUnavailable, "finding the caller's memory"));
  const std::scoped_lock lock(space->mutex);
  std::optional<adoption::RemoteProcess> process;
  std::vector<Part> parts;
  for (const os::Area& area : TRY(permitted_areas(spaces.memory(), call.task(), range, access))) {
    if (area.shared) {
      std::vector<Part> found = adopted_parts(*space, area);
      if (found.empty()) found.push_back(TRY(open_shared(call, area, access)));
      parts.insert(parts.end(), found.begin(), found.end());
      continue;
    }
    if (!process) TRY(process.emplace(call, spaces, *space).enter());
    for (const adoption::Piece& piece : TRY(adoption::adopt(*process, area))) {
      parts.push_back(pinned_part(process->piece_table(), piece, area.addresses));
    }
  }
  if (process) adoption::trim_idle(*process);
  return parts;
}

// Side by side, at new addresses of the worker's.
SysResult<drivers::DmaMemory> map_parts(const std::vector<Part>& parts, Extent range, Access access,
                                        Charge areas) {
  struct Alias {
    Charge areas;
    os::Mapping mapping;
    std::vector<std::shared_ptr<const void>> adopted;
  };
  // Huge pages map only whole and aligned, so the alias keeps the range's place within one.
  const uint64_t unit = std::ranges::max(parts, {}, &Part::page_size).page_size;
  const uint64_t slack = unit == kPageSize ? 0 : 3 * unit;
  const auto alias = std::make_shared<Alias>(
      Alias{std::move(areas), TRY(os::Mapping::anonymous(range.length() + slack, {})), {}});
  const uint64_t base = alias->mapping.address();
  const uint64_t lead = ((unit - (base % unit)) % unit) + (range.start % unit);
  std::vector<drivers::Pages> pages;
  for (const Part& part : parts) {
    const uint64_t before = part.addresses.start % part.page_size;
    const uint64_t after = -part.addresses.end % part.page_size;
    const uint64_t start = lead + (part.addresses.start - range.start);
    const Extent placed{start - before, start + part.addresses.length() + after};
    pages.push_back({{base + placed.start, base + placed.end},
                     part.descriptor,
                     part.file_offset - before,
                     part.owner});
    TRY(alias->mapping.overlay(placed, part.descriptor, part.file_offset - before, access));
    if (part.whole != nullptr) alias->adopted.push_back(part.owner);
  }
  return drivers::DmaMemory{base + lead, alias, std::move(pages), unit};
}

}  // namespace

Checked<drivers::DmaMemory> share_memory(task::TrappedCall& call, adoption::Spaces& spaces,
                                         Extent range, Access access) {
  const std::vector<Part> parts = TRY(find_parts(call, spaces, range, access));
  if (!call.still_waiting()) return refuse(rules::kBadAddress, "the caller has gone");
  if (const Part& only = parts.front();
      parts.size() == 1 && access.write && only.whole != nullptr && only.page_size == kPageSize) {
    const uint64_t address = only.whole->address() + only.file_offset;
    return drivers::DmaMemory{
        address,
        only.owner,
        {{{address, address + range.length()}, only.descriptor, only.file_offset, only.owner}}};
  }
  Charge areas = TRY(spaces.areas().take(parts.size()));
  return gate::or_refuse(map_parts(parts, range, access, std::move(areas)), rules::kUnavailable,
                         "mapping DMA memory");
}

}  // namespace devgate::frontend
