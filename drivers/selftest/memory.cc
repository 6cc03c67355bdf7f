#include "drivers/selftest/memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "policy/base/spelling.h"
#include "policy/base/text.h"
#include "policy/review/attempt.h"

namespace devgate::selftest {
namespace {

using Bytes = std::vector<std::byte>;

class FileMemory final : public Memory {
 public:
  FileMemory(std::string name, client::Region region)
      : Memory(std::move(name), region.size()), region_(std::move(region)) {}

  client::Status write(std::span<const std::byte> from) const override {
    return region_.write(0, from);
  }
  client::Status read(std::span<std::byte> to) const override { return region_.read(0, to); }

 private:
  client::Region region_;
};

std::string name_of(const Place& place) {
  return fmt::format("{}:{:#x}", place.region, place.offset);
}

Result<review::Attempt> locate(const policy::Profile& profile, const Place& place) {
  const auto region = std::ranges::find(profile.regions, place.region, &policy::Region::name);
  if (region == profile.regions.end())
    return fail(fmt::format("{}: {} has no such region", name_of(place), profile.name));
  const auto end = checked_add(place.offset, place.size);
  if (!end || *end > region->offsets.length())
    return fail(name_of(place) + ": it is past the region's end");
  return review::Attempt{
      .kind = review::Attempt::Kind::kTransfer,
      .descriptor = region->on,
      .offsets = {region->offsets.start + place.offset, region->offsets.start + *end},
      .access = kReadWrite};
}

Outcome<Bytes> contents_of(const Memory& memory) {
  Bytes bytes(memory.size());
  TRY(check(memory.read(bytes), "reading " + memory.name()));
  return bytes;
}

Outcome<> fill(const Memory& memory, const Marker& marker) {
  Bytes bytes(memory.size());
  for (size_t at = 0; at < bytes.size(); ++at) bytes[at] = marker.at(at % marker.size());
  TRY(check(memory.write(bytes), "writing " + memory.name()));
  if (TRY(contents_of(memory)) == bytes) return {};
  return failed(memory.name() + " does not read back what was written");
}

size_t bytes_marked(std::span<const std::byte> bytes, const Marker& marker) {
  const auto copy = std::span(marker).first(std::min(marker.size(), bytes.size()));
  size_t marked = 0;
  for (size_t at = 0; at + copy.size() <= bytes.size(); at += copy.size()) {
    if (std::ranges::equal(bytes.subspan(at, copy.size()), copy)) marked += copy.size();
  }
  return marked;
}

}  // namespace

Result<Place> parse_place(const std::string& text) {
  const size_t colon = text.find(':');
  const auto offset =
      colon == std::string::npos ? std::nullopt : parse_quantity(text.substr(colon + 1));
  if (!offset) return fail("--marker " + text + ": expected REGION:OFFSET, such as bar2:0x1000");
  Place place{text.substr(0, colon), *offset};
  if (place.offset % place.size == 0) return place;
  return fail(fmt::format("--marker {}: the offset must be a multiple of {}", text, place.size));
}

Result<> check_place(const policy::Policy& policy, const Place& place) {
  const auto verdict = review::decide_by_tables(policy, TRY(locate(policy.profile, place)));
  if (verdict) return {};
  return fail(
      fmt::format("{}: the policy refuses it, by {}", name_of(place), verdict.error().rule.id));
}

FoundMemory memory_at(Fixture& fixture, const Place& place) {
  const policy::Profile& profile = fixture.policy().profile;
  const auto found = locate(profile, place);
  if (!found) return skipped(found.error().message);
  return memory_in(fixture.file(profile.descriptors[found->descriptor].name), found->offsets.start,
                   place.size, name_of(place));
}

FoundMemory memory_in(const client::Device& file, uint64_t offset, size_t size, std::string name) {
  client::Region region = TRY(check(file.region(offset, size), name));
  return std::make_unique<FileMemory>(std::move(name), std::move(region));
}

// No byte is 0 or 0xff, which is what cleared memory and an absent device give.
Marker random_marker() {
  std::random_device source;
  std::uniform_int_distribution<int> values(1, 0xfe);
  Marker marker{};
  for (std::byte& each : marker) each = static_cast<std::byte>(values(source));
  return marker;
}

CaseResult leave_marker(const Memory& memory, const Marker& marker) {
  TRY(fill(memory, marker));
  return fmt::format("wrote and read back {} of {}", format_bytes(memory.size()), memory.name());
}

CaseResult check_marker_is_gone(const Memory& memory, const Marker& marker) {
  const Bytes found = TRY(contents_of(memory));
  // A device that has stopped answering shows no marker either.
  const Outcome<> answers = fill(memory, Marker{});
  if (const size_t marked = bytes_marked(found, marker); marked > 0) {
    return failed(
        fmt::format("the marker survived, in {} of {}", format_bytes(marked), memory.name()));
  }
  TRY(answers);
  const bool zeros = std::ranges::all_of(found, [](std::byte each) { return each == std::byte{}; });
  return fmt::format("{} holds {}", memory.name(), zeros ? "zeros" : "other bytes");
}

}  // namespace devgate::selftest
