// The state of a device for each combination of facts that matters.
#include "proxy/broker/lease/device_state.h"

#include <catch2/catch.hpp>
#include <string>
#include <vector>

namespace devgate::test {
namespace {

TEST_CASE("Device state: the facts decide it", "[lease]") {
  using enum lease::DeviceState;
  using Condition = lease::DeviceRecord::Condition;
  struct Row {
    const char* name;
    lease::DeviceFacts facts;
    lease::DeviceState state;
    std::string holder;
    std::string reason;  // of the quarantine that the record shows
  };
  const lease::DeviceRecord clean{.condition = Condition::kClean};
  const lease::DeviceRecord dirty{.condition = Condition::kDirty, .profile = "p"};
  const lease::DeviceRecord broken{.condition = Condition::kQuarantined, .reason = "stored"};
  const lease::DeviceRecord used_alone{.condition = Condition::kClean, .instance = "its own"};
  const lease::Seat stays{0, false, {"a"}};
  const lease::Seat leaves{1, true, {"b"}};
  const std::vector<Row> rows{
      {"never seen", {}, kDirty},
      {"handed over", {.record = clean}, kFree},
      {"used since", {.profile = "p", .record = dirty}, kDirty},
      {"rebooted", {.instance = "new", .record = clean}, kDirty},
      {"another profile", {.profile = "new", .record = clean}, kDirty},
      {"quarantined", {.record = broken}, kQuarantined, "", "stored"},
      {"drained", {.record = clean, .drained = true}, kFree},
      {"left-over files", {.record = clean, .last_holder = "a", .step = "reset"}, kFree},

      {"no hand-over, never seen", {.has_hand_over = false}, kFree},
      {"no hand-over, rebooted",
       {.instance = "new", .has_hand_over = false, .record = clean},
       kFree},
      {"no hand-over, but one is owed", {.has_hand_over = false, .record = dirty}, kDirty},
      {"no hand-over, quarantined",
       {.has_hand_over = false, .record = broken},
       kQuarantined,
       "",
       "stored"},

      {"a clean function", {.record = clean, .later_functions = {clean}}, kFree},
      {"a function used alone", {.record = clean, .later_functions = {used_alone}}, kDirty},
      {"a quarantined function",
       {.record = clean, .later_functions = {clean, broken}},
       kQuarantined,
       "",
       "stored"},
      {"held as a later function", {.in_use = true}, kLeased},

      {"leased", {.in_use = true, .live = true, .last_holder = "a"}, kLeased, "a"},
      {"ending", {.in_use = true, .last_holder = "a"}, kReleasing, "a"},
      {"in hand-over", {.in_use = true, .last_holder = "a", .step = "reset"}, kHandingOver},
      {"shared", {.in_use = true, .seats = {stays, leaves}}, kLeased, "a,b"},
      {"the last sharer is ending", {.in_use = true, .seats = {leaves}}, kReleasing, "b"},
      {"a seat outlasts the lock", {.record = clean, .seats = {leaves}}, kReleasing, "b"},

      {"requested, idle", {.record = clean, .quarantine_request = "r"}, kQuarantined, "", "r"},
      {"requested by a sole holder",
       {.in_use = true, .last_holder = "a", .quarantine_request = "r"},
       kReleasing,
       "a"},
      {"requested, still shared",
       {.in_use = true, .seats = {stays}, .quarantine_request = "r"},
       kLeased,
       "a",
       "r"},
      {"requested, sharers ending",
       {.in_use = true, .seats = {leaves}, .quarantine_request = "r"},
       kQuarantined,
       "b",
       "r"},
      {"an operator's reason wins",
       {.quarantine_request = "r", .admin_quarantine = "op"},
       kQuarantined,
       "",
       "op"},
      {"by an operator, leased",
       {.in_use = true, .live = true, .last_holder = "a", .admin_quarantine = "op"},
       kLeased,
       "a",
       "op"},
      {"by an operator, in hand-over",
       {.in_use = true, .step = "reset", .admin_quarantine = "op"},
       kQuarantined,
       "",
       "op"},
  };
  for (const Row& row : rows) {
    INFO(row.name);
    const lease::DeviceSnapshot snapshot = lease::state_of(row.facts);
    CHECK(snapshot.state == row.state);
    CHECK(snapshot.holder == row.holder);
    CHECK(snapshot.record.reason == row.reason);
    CHECK((snapshot.record.condition == Condition::kQuarantined) == !row.reason.empty());
    CHECK(snapshot.drained == row.facts.drained);
  }
}

TEST_CASE("Device state: a device has the history of all its functions", "[lease]") {
  const lease::DeviceRecord part{.tenant = "bob", .reaches_links = true, .uncleared = true};
  const auto merged = [&](const char* tenant) {
    return lease::state_of({.record = {.tenant = tenant}, .later_functions = {part}}).record;
  };
  CHECK(merged("").tenant == "bob");
  CHECK(merged("bob").tenant == "bob");
  CHECK(merged("alice").tenant == lease::kSeveralTenants);
  CHECK(merged("alice").reaches_links);
  CHECK(merged("alice").uncleared);
}

}  // namespace
}  // namespace devgate::test
