#include <array>

#include "tests/unit/support/policies.h"
#include "tests/unit/support/property.h"

namespace devgate::test {
namespace {

using Lines = std::vector<std::string>;

// An empty `access` is for a denial.
std::string window(std::string_view id, std::string_view mode, std::string_view access,
                   std::string_view ranges, std::string_view region = "regs") {
  return fmt::format(
      "window.{} = {{ reason = 'r', region = '{}', mode = '{}', ranges = [{}]{} }}\n", id, region,
      mode, ranges, access.empty() ? "" : fmt::format(", access = '{}'", access));
}

Lines layout(std::span<const policy::Window> windows) {
  constexpr std::array kModes{"direct", "checked", "deny"};
  Lines lines;
  for (const policy::Window& part : windows) {
    lines.push_back(fmt::format("{:x}-{:x} {} {}", part.offsets.start, part.offsets.end,
                                kModes.at(static_cast<size_t>(part.mode)), part.rule.id));
  }
  return lines;
}

TEST_CASE("Windows: a count and a stride repeat a range", "[windows]") {
  const Loaded toy(
      toy_sources({window("w", "checked", "read", "[0x10, 8, 3, 0x100], [0xfff8, 8]")}));
  CHECK(layout(toy.windows().all()) ==
        Lines{"10-18 checked w", "110-118 checked w", "210-218 checked w", "fff8-10000 checked w"});
}

TEST_CASE("Windows: an access needs every byte and stays in one region", "[windows]") {
  const Loaded toy(toy_sources({window("a", "checked", "read-write", "[8, 8], [0xfff8, 8]") +
                                window("b", "checked", "read", "[16, 8], [25, 7]") +
                                window("c", "direct", "read", "[0, 4096]", "rom")}));
  const auto decide = [&](Extent offsets, Access access) {
    return verdict(toy.windows().decide_access(offsets, access));
  };
  CHECK(decide({8, 24}, kRead) == "ok");
  CHECK(decide({8, 16}, kWrite) == "ok");
  CHECK(decide({8, 17}, kWrite) == "gate.read-only EPERM");
  CHECK(decide({7, 9}, kRead) == "gate.no-window EPERM");
  CHECK(decide({16, 32}, kRead) == "gate.no-window EPERM");
  CHECK(decide({0x10000, 0x10008}, kRead) == "ok");
  CHECK(decide({0xfff8, 0x10008}, kRead) == "gate.no-window EPERM");
}

TEST_CASE("Windows: a denial carves whole pages out of a direct window", "[windows]") {
  const Loaded toy(toy_sources({window("w", "direct", "read-write", "[0, 0x3000]") +
                                window("d", "deny", "", "[0x1000, 0x1000]")}));
  const policy::WindowTable& table = toy.windows();
  CHECK(layout(table.all()) == Lines{"0-1000 direct w", "1000-2000 deny d", "2000-3000 direct w"});
  CHECK(layout(table.decide_mapping({0, 0x8000}, kReadWrite).value()) ==
        Lines{"0-1000 direct w", "2000-3000 direct w"});
  CHECK(verdict(table.decide_mapping({0x1000, 0x2000}, kRead)) == "d EPERM");
  CHECK(verdict(table.decide_mapping({0x3000, 0x4000}, kRead)) == "gate.no-window EINVAL");
  CHECK(verdict(table.decide_access({0xfff, 0x1001}, kRead)) == "d EPERM");
}

TEST_CASE("Windows: a read-only checked part does not fail a writable mapping", "[windows]") {
  const Loaded toy(toy_sources({window("w", "direct", "read-write", "[0, 0x1000]"),
                                window("r", "checked", "read", "[0x1000, 0x1000]")}));
  CHECK(layout(toy.windows().decide_mapping({0, 0x2000}, kReadWrite).value()) ==
        Lines{"0-1000 direct w", "1000-2000 checked r"});
  CHECK(verdict(toy.windows().decide_access({0x1000, 0x1001}, kWrite)) == "gate.read-only EPERM");
}

TEST_CASE("Windows: a denial inside a page leaves the rest of it checked", "[windows]") {
  const Loaded toy(toy_sources({window("w", "direct", "read-write", "[0, 0x3000]") +
                                window("d", "deny", "", "[0x1100, 8, 2, 0x100]")}));
  CHECK(layout(toy.windows().all()) ==
        Lines{"0-1000 direct w", "1000-1100 checked w", "1100-1108 deny d", "1108-1200 checked w",
              "1200-1208 deny d", "1208-2000 checked w", "2000-3000 direct w"});
}

TEST_CASE("Windows: a region's rules hold at both of its places", "[windows]") {
  const Loaded toy(toy_sources({window("w", "direct", "read-write", "[0x1000, 0x3000]", "far") +
                                window("d", "deny", "", "[0x3000, 0x1000]", "far")}));
  CHECK(layout(toy.windows().all()) == Lines{"21000-23000 direct w", "23000-24000 deny d",
                                             "10000001000-10000003000 direct w",
                                             "10000003000-10000004000 deny d"});
  const auto parts = toy.windows().decide_mapping({0x100'0000'2000, 0x100'0000'4000}, kRead);
  CHECK(parts.value().at(0).driver_offsets() == Extent{0x22000, 0x23000});
}

enum class Byte : uint8_t { kRefused, kReadable, kWritable, kMappable };

struct ByteModel {
  static constexpr uint64_t kSize = 4 * kPageSize;
  std::vector<Byte> bytes = std::vector<Byte>(kSize);
  std::string policy;

  void add(Extent range, std::string_view mode, std::string_view access, Byte state) {
    policy += window(fmt::format("w{}", policy.size()), mode, access,
                     fmt::format("[{}, {}]", range.start, range.length()));
    for (uint64_t at = range.start; at < range.end; ++at) bytes[at] = state;
  }
  bool all(Extent range, Byte least) const {
    return std::ranges::min(std::span(bytes).subspan(range.start, range.length())) >= least;
  }
};

// Its ends lie on or next to a multiple of 1 KiB, so that ranges often just meet or just miss.
Extent some_range() {
  const auto point = [] {
    return std::clamp<uint64_t>((pick(0, 17) * 1024) + pick(0, 3), 1, ByteModel::kSize) - 1;
  };
  const uint64_t one = point();
  const uint64_t other = point();
  return {std::min(one, other), std::max(one, other) + 1};
}

ByteModel some_model() {
  ByteModel model;
  for (uint64_t start = 0; start < ByteModel::kSize;) {
    const Extent range{start, std::min(start + (pick(1, 4) * kPageSize), ByteModel::kSize)};
    const uint64_t kind = pick(0, 5);
    if (kind == 1) model.add(range, "checked", "read", Byte::kReadable);
    if (kind == 2) model.add(range, "checked", "read-write", Byte::kWritable);
    if (kind >= 3) model.add(range, "direct", "read-write", Byte::kMappable);
    start = range.end;
  }
  for (uint64_t left = pick(0, 4); left > 0; --left) {
    model.add(some_range(), "deny", "", Byte::kRefused);
  }
  return model;
}

TEST_CASE("Windows: decisions agree with a model of each byte", "[windows][property]") {
  check_property(150, [] {
    const ByteModel model = some_model();
    const Loaded toy(toy_sources({model.policy}));
    const policy::WindowTable& table = toy.windows();
    for (int probe = 0; probe < 10; ++probe) {
      const Extent range = some_range();
      RC_ASSERT(table.decide_access(range, kRead).has_value() == model.all(range, Byte::kReadable));
      RC_ASSERT(table.decide_access(range, kWrite).has_value() ==
                model.all(range, Byte::kWritable));
    }
    for (uint64_t start = 0; start < ByteModel::kSize; start += kPageSize) {
      const Extent page{start, start + kPageSize};
      const auto parts = table.decide_mapping(page, kRead).value_or(std::vector<policy::Window>{});
      const bool direct =
          std::ranges::count(parts, policy::Mode::kDirect, &policy::Window::mode) > 0;
      RC_ASSERT(direct == model.all(page, Byte::kMappable));
    }
  });
}

}  // namespace
}  // namespace devgate::test
