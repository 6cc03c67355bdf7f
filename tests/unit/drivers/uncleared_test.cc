// Which policies a hand-over clears up after, and who may have the device next.
#include <set>

#include "drivers/hand_over.h"
#include "proxy/broker/lease/blocker.h"
#include "tests/unit/support/policies.h"

namespace devgate::test {
namespace {

std::string uncleared(const std::string& overrides, std::string_view profile = "wormhole") {
  return drivers::uncleared_permission(Loaded(shipped(overrides), profile).policy());
}

std::string target(std::string_view tile, std::string_view range,
                   std::string_view access = "read-write") {
  return fmt::format(
      "tenstorrent.guard.more = {{ reason = 'x', check = 'target', tiles = ['{}'], access = '{}', "
      "ranges = [{}] }}",
      tile, access, range);
}

std::string window(std::string_view region, std::string_view access) {
  return fmt::format(
      "tenstorrent.window.more = {{ reason = 'x', region = '{}', mode = 'checked', access = '{}', "
      "ranges = [[0x1FE00000, 4]] }}",
      region, access);
}

TEST_CASE("Uncleared: only Tenstorrent's shipped profiles say cleared", "[hand-over]") {
  const auto catalog = load(shipped());
  std::set<std::string> cleared;
  for (const policy::Policy& policy : catalog->policies()) {
    if (drivers::memory_under(policy) == policy::HandOver::Memory::kCleared)
      cleared.insert(policy.profile.name);
  }
  CHECK(cleared == std::set<std::string>{"blackhole", "wormhole"});
}

TEST_CASE("Uncleared: each way past what the hand-over clears is found", "[hand-over]") {
  const std::string profile = GENERATE("wormhole", "blackhole");
  CHECK(uncleared("tenstorrent.remove = ['no-device-code']", profile) ==
        "running code on the card");
  for (const char* rule : {"bounds", "length", "request-flags"}) {
    CHECK(uncleared(fmt::format("tenstorrent.remove = ['{}']", rule), profile) ==
          "NoC requests that may write past their targets");
  }
  for (const std::string& rule :
       {target("ethernet", "[0, 0x80000]"), target("other", "[0, 4]"),
        target("tensix", "[0xFFEF0000, 4]"), target("tensix", "[0, 0x180004]"),
        target("tensix", "[0xFFB20000, 0x200]"), target("dram", "[0xFFB20100, 4]"),
        window("bar0", "read-write"), window("bar4", "read-write")}) {
    CAPTURE(rule);
    CHECK(uncleared(rule, profile) == "the writes of rule 'more'");
  }
  CHECK(uncleared("tenstorrent.remove = ['peer-bar']\ntenstorrent.allow.more = { reason = 'x', "
                  "ioctls = ['TENSTORRENT_IOCTL_MAP_PEER_BAR'] }",
                  profile) == "writing to another card's registers");
}

TEST_CASE("Uncleared: so are the firmware's other messages", "[hand-over]") {
  const std::string rule = "wormhole.guard.messages = { reason = 'x', check = 'messages', codes = ";
  CHECK(uncleared(rule + "[0x11, 0x52] }").empty());
  CHECK(uncleared(rule + "[0x11, 0x2A] }") == "more messages to the firmware");
  CHECK(uncleared("wormhole.remove = ['messages']") == "more messages to the firmware");
}

TEST_CASE("Uncleared: reads, quotas and writes that get zeros leave nothing", "[hand-over]") {
  for (const std::string& rule :
       {target("other", "[0, 4]", "read"), target("ethernet", "[0x12000, 0x1000]"),
        window("bar0", "read"), std::string("tenstorrent.quota.windows = 100")}) {
    CAPTURE(rule);
    CHECK(uncleared(rule).empty());
    CHECK(uncleared(rule, "blackhole").empty());
  }
}

TEST_CASE("Uncleared: the last tenant's policy decides, on linked chips too", "[hand-over]") {
  const Loaded guarded(shipped(), "wormhole");
  const Loaded runs_code(shipped("tenstorrent.remove = ['no-device-code']"), "wormhole");
  const Loaded accepts(shipped("wormhole.lease.accept_uncleared_memory = true"), "wormhole");
  lease::DeviceSnapshot snapshot{lease::DeviceState::kFree, {.tenant = "a"}};
  CHECK_FALSE(lease::own_blocker(snapshot, runs_code.policy(), "b"));
  CHECK_FALSE(lease::linked_blocker("other", snapshot, runs_code.policy(), "b"));
  snapshot.state = lease::DeviceState::kLeased;
  CHECK_FALSE(lease::linked_blocker("other", snapshot, guarded.policy(), "b"));
  CHECK(lease::linked_blocker("other", snapshot, runs_code.policy(), "b"));

  snapshot = {lease::DeviceState::kFree, {.tenant = "a", .uncleared = true}};
  CHECK(lease::own_blocker(snapshot, guarded.policy(), "b"));
  CHECK(lease::linked_blocker("other", snapshot, guarded.policy(), "b"));
  CHECK_FALSE(lease::own_blocker(snapshot, guarded.policy(), "a"));
  CHECK_FALSE(lease::own_blocker(snapshot, accepts.policy(), "b"));
  CHECK_FALSE(lease::linked_blocker("other", snapshot, accepts.policy(), "b"));
}

}  // namespace
}  // namespace devgate::test
