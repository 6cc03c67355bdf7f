#include "proxy/os/address_map.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <array>
#include <charconv>
#include <climits>
#include <string_view>

#include "policy/base/cast.h"
#include "proxy/os/mapping.h"

namespace devgate::os {
namespace {

struct ProcmapQuery {
  static constexpr uint64_t kReadable = 1, kWritable = 2, kExecutable = 4, kShared = 8;
  static constexpr uint64_t kCoveringOrNext = 0x10;

  uint64_t size = sizeof(ProcmapQuery), query_flags = kCoveringOrNext, query_addr = 0;
  uint64_t vma_start = 0, vma_end = 0, vma_flags = 0, vma_page_size = 0, vma_offset = 0, inode = 0;
  uint32_t dev_major = 0, dev_minor = 0, vma_name_size = 0, build_id_size = 0;
  uint64_t vma_name_addr = 0, build_id_addr = 0;
};
static_assert(sizeof(ProcmapQuery) == _IOC_SIZE(kProcmapQuery));

bool names_aio_ring(std::string_view name) { return name.starts_with("/[aio]"); }

SysResult<std::vector<Area>> query_areas(int maps, Extent range) {
  std::vector<Area> areas;
  std::array<char, PATH_MAX> name{};
  for (uint64_t at = range.start; at < range.end; at = areas.back().addresses.end) {
    ProcmapQuery query{.query_addr = at};
    query.vma_name_size = name.size();
    query.vma_name_addr = address_of(name.data());
    if (::ioctl(maps, kProcmapQuery, &query) != 0) {
      if (errno == ENOENT) break;
      return fail(errno);
    }
    if (query.vma_start >= range.end) break;
    const auto has = [&](uint64_t flag) { return (query.vma_flags & flag) != 0; };
    areas.push_back({{query.vma_start, query.vma_end},
                     {has(ProcmapQuery::kReadable), has(ProcmapQuery::kWritable)},
                     has(ProcmapQuery::kExecutable),
                     has(ProcmapQuery::kShared),
                     {makedev(query.dev_major, query.dev_minor), query.inode},
                     query.vma_offset,
                     names_aio_ring({name.data(), query.vma_name_size}),
                     names_system_v({name.data(), query.vma_name_size})});
  }
  return areas;
}

// Takes a number and the separator after it off the front of `line`.
uint64_t take_number(std::string_view& line, int base) {
  uint64_t number = 0;
  const char* rest = std::from_chars(line.begin(), line.end(), number, base).ptr;
  line = {rest == line.end() ? rest : std::next(rest), line.end()};
  return number;
}

// "start-end rwxp offset major:minor inode   name"
SysResult<Area> parse_area(std::string_view line) {
  Area area;
  area.addresses.start = take_number(line, 16);
  area.addresses.end = take_number(line, 16);
  if (line.size() < 5) return fail(EBADMSG);
  area.access = {line[0] == 'r', line[1] == 'w'};
  area.executable = line[2] == 'x';
  area.shared = line[3] == 's';
  line.remove_prefix(5);
  area.file_offset = take_number(line, 16);
  const uint32_t major_number = low_word(take_number(line, 16));
  area.file.device = makedev(major_number, low_word(take_number(line, 16)));
  area.file.inode = take_number(line, 10);
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  area.aio_ring = names_aio_ring(line);
  area.system_v = names_system_v(line);
  return area;
}

SysResult<std::vector<Area>> parse_areas(int maps, Extent range) {
  TRY(sys(::lseek(maps, 0, SEEK_SET)));
  const std::string text = TRY(read_all(maps));
  if (text.empty()) return fail(ESRCH);  // the address space has gone
  std::vector<Area> areas;
  for (size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string::npos;
       start = end + 1) {
    const Area area = TRY(parse_area(std::string_view(text).substr(start, end - start)));
    if (area.addresses.overlaps(range)) areas.push_back(area);
  }
  return areas;
}

// Reads `line` if it is "KEY:   number".
void read_field(std::string_view line, std::string_view key, uint64_t unit, uint64_t& value) {
  if (!line.starts_with(key)) return;
  line.remove_prefix(std::min(line.find_first_not_of(' ', key.size()), line.size()));
  value = take_number(line, 10) * unit;
}

}  // namespace

int Area::protection() const { return protection_for(access) | (executable ? PROT_EXEC : 0); }

Area Area::clipped_to(Extent bounds) const {
  Area part = *this;
  part.addresses = addresses.clipped_to(bounds);
  part.file_offset += part.addresses.start - addresses.start;
  return part;
}

SysResult<std::vector<Area>> areas_in(int maps, Extent range) {
  auto areas = query_areas(maps, range);
  // Kernels before 6.11 have only the text.
  return areas ? areas : parse_areas(maps, range);
}

SysResult<std::vector<Area>> areas_covering(int maps, Extent range) {
  std::vector<Area> areas = TRY(areas_in(maps, range));
  uint64_t covered = range.start;
  for (Area& area : areas) {
    if (area.addresses.start > covered) return fail(EFAULT);
    area = area.clipped_to({covered, range.end});
    covered = area.addresses.end;
  }
  if (covered != range.end) return fail(EFAULT);
  std::erase_if(areas, [](const Area& area) { return area.addresses.empty(); });
  return areas;
}

SysResult<uint64_t> accessible_length(int maps, Extent range, Access access) {
  uint64_t at = range.start;
  for (const Area& area : TRY(areas_in(maps, range))) {
    // On x86, memory that can be written can be read.
    if (area.addresses.start > at || !(area.access.write || area.access.covers(access))) break;
    at = std::min(area.addresses.end, range.end);
  }
  return at - range.start;
}

SysResult<AreaDetails> details_at(int smaps, uint64_t address) {
  std::string text;
  AreaDetails details;
  bool in_area = false;
  std::array<std::byte, 1024> block{};  // small, since the kernel walks as much as is asked for
  for (uint64_t offset = 0; const size_t got = TRY(read_at(smaps, offset, block)); offset += got) {
    text += text_in(std::span(block).first(got));
    for (size_t end = 0; (end = text.find('\n')) != std::string::npos; text.erase(0, end + 1)) {
      const std::string_view line(text.data(), end);
      const bool is_heading = line.find('-') < line.find(':');
      if (is_heading) in_area = TRY(parse_area(line)).addresses.contains(address);
      if (is_heading || !in_area) continue;
      read_field(line, "KernelPageSize:", 1024, details.page_size);
      read_field(line, "ProtectionKey:", 1, details.protection_key);
      if (!line.starts_with("VmFlags:")) continue;
      details.flags = line.substr(line.find(':'));
      return details;
    }
  }
  return fail(EFAULT);
}

}  // namespace devgate::os
