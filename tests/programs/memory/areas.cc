#include "tests/programs/memory/areas.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <vector>

namespace sequences {
namespace {

// The flags that a program sets, or that change what it sees.
constexpr std::array kFlags = {"dd", "dc", "wf", "hg", "nh", "lo", "lf", "sr", "rr", "gd", "mg"};

struct Area {
  uintptr_t start = 0;
  uintptr_t end = 0;
  std::string attributes;
};

std::vector<Area> AreasOver(std::span<char> bytes) {
  std::vector<Area> areas;
  std::ifstream smaps("/proc/self/smaps");
  for (std::string line; std::getline(smaps, line);) {
    if (line.starts_with("VmFlags:")) {
      for (const std::string flag : kFlags) {
        if (line.find(" " + flag) != std::string::npos) areas.back().attributes += "," + flag;
      }
    } else if (line.find('-') < line.find(' ')) {
      Area& area = areas.emplace_back();
      char dash = 0;
      std::istringstream(line) >> std::hex >> area.start >> dash >> area.end >> area.attributes;
    }
  }
  Expect(!areas.empty(), "/proc/self/smaps shows nothing");
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  std::erase_if(areas, [&](const Area& area) {
    return area.end <= start || area.start >= start + bytes.size();
  });
  return areas;
}

}  // namespace

void DescribeAreas(const Range& range, bool counts_them, Transcript& transcript) {
  const auto areas = AreasOver(range.Bytes(range.all()));
  transcript.Add("  smaps shows");
  std::string previous;
  for (size_t slot = 0; slot < range.all().count; ++slot) {
    const auto address = reinterpret_cast<uintptr_t>(range.At(slot));
    const auto area = std::ranges::find_if(
        areas, [&](const Area& each) { return each.start <= address && address < each.end; });
    const std::string attributes = area == areas.end() ? "." : area->attributes;
    if (attributes != previous) transcript.Add(" ", slot, ":", attributes);
    previous = attributes;
  }
  transcript.Add("\n");
  if (counts_them) transcript.Add(areas.size() == 1 ? "  one area\n" : "  not one area\n");
}

}  // namespace sequences
