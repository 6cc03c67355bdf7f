// The ledger, who may have a device, and what its sandbox is told.
#include <fstream>

#include "proxy/broker/lease/blocker.h"
#include "proxy/ipc/spec.h"
#include "proxy/os/locks.h"
#include "proxy/worker/gate/rate_limiter.h"
#include "tests/unit/support/policies.h"
#include "tests/unit/support/temporary_dir.h"

namespace devgate::test {
namespace {

using enum lease::DeviceState;
using Condition = lease::DeviceRecord::Condition;

struct Book {
  TemporaryDir dir;
  lease::Ledger ledger{dir.path()};
  drivers::Device device{.model = "sim:x", .lease_name = "sim:x#0", .instance = "first"};
  std::filesystem::path record = dir.path() / "devices/sim:x#0.json";

  lease::DeviceSnapshot inspect() const { return ledger.reconcile(device).value(); }
  void store(std::string_view text) const {
    std::filesystem::create_directories(record.parent_path());
    std::ofstream(record) << text;
  }
};

TEST_CASE("Ledger: a device is free only on the word of its last hand-over", "[lease]") {
  Book book;
  CHECK(book.inspect().state == kDirty);
  REQUIRE(book.ledger.write(book.device, {Condition::kClean, "first", "a"}).has_value());
  CHECK(book.inspect().state == kFree);
  book.device.profile = "one with other steps";
  CHECK(book.inspect().state == kDirty);
  book.device.profile = "";
  book.device.instance = "after a reboot";
  CHECK(book.inspect().state == kDirty);
  CHECK(book.inspect().record.tenant == "a");
}

TEST_CASE("Ledger: a function keeps its history when the one before it comes or goes", "[lease]") {
  Book book;
  book.device.functions = {{"sim:x#0", {}}, {"second", {}}};
  const drivers::Device alone{.model = "sim:x", .lease_name = "second", .instance = "its own"};
  const auto of_second = [&] { return book.ledger.reconcile(alone).value(); };
  const auto write = [&](const drivers::Device& device, Condition condition, const char* tenant) {
    REQUIRE(book.ledger.write(device, {condition, device.instance, tenant}).has_value());
  };
  write(alone, Condition::kClean, "bob");
  CHECK(of_second().state == kFree);
  CHECK(book.inspect().record.tenant == "bob");

  write(book.device, Condition::kDirty, "alice");
  CHECK(of_second().state == kDirty);
  CHECK(of_second().record.tenant == "alice");
  write(book.device, Condition::kQuarantined, "alice");
  CHECK(of_second().state == kQuarantined);
  write(book.device, Condition::kClean, "alice");
  CHECK(book.inspect().state == kFree);

  write(alone, Condition::kClean, "bob");
  CHECK(book.inspect().state == kDirty);
  CHECK(book.inspect().record.tenant == lease::kSeveralTenants);
  REQUIRE(book.ledger.admin_flags().request_quarantine(alone, "it smokes").has_value());
  CHECK(book.inspect().state == kQuarantined);
  CHECK(book.inspect().record.reason == "it smokes");
}

TEST_CASE("Ledger: the lock's holder gives the state", "[lease]") {
  const Book book;
  os::UniqueFd lock = book.inspect().lock;
  CHECK(book.inspect().state == kLeased);  // as a later function is held
  REQUIRE(book.ledger.note_holder(book.device, "box").has_value());
  REQUIRE(os::set_flag(lock.get(), true).has_value());
  CHECK(book.inspect().state == kLeased);
  CHECK(book.inspect().holder == "box");
  CHECK_FALSE(book.inspect().lock);
  REQUIRE(os::set_flag(lock.get(), false).has_value());
  CHECK(book.inspect().state == kReleasing);
  REQUIRE(book.ledger.note_step(book.device, "step 1").has_value());
  CHECK(lease::describe_activity(book.inspect()) == "hand-over, step 1");
  lock = {};
  CHECK(book.inspect().state == kDirty);
}

TEST_CASE("Ledger: a record of version 1 opens whole", "[lease]") {
  const Book book;
  book.store(
      R"({"version": 1, "condition": "quarantined", "instance": "i", "tenant": "t", "reason": "r", "attempts": 2,
          "profile": "p", "reaches_links": true})");
  const auto [condition, instance, tenant, reason, attempts, profile, reaches_links, uncleared,
              attachment] = book.inspect().record;
  CHECK(condition == Condition::kQuarantined);
  CHECK(std::tuple(instance, tenant, reason, attempts) == std::tuple("i", "t", "r", 2U));
  CHECK(std::tuple(profile, reaches_links) == std::tuple("p", true));
  CHECK(uncleared);  // since it does not say which policy its tenant ran under
  CHECK(attachment.empty());
}

TEST_CASE("Ledger: a record that cannot be read quarantines its device", "[lease]") {
  const Book book;
  const std::string whole = encode(lease::DeviceRecord{Condition::kClean, "first"});
  std::vector<std::string> texts{"[]", whole, whole, whole};
  texts[3].replace(whole.find('0'), 1, "1e30");
  texts[1].replace(whole.find('1'), 1, "2");
  texts[2].replace(whole.find("clean"), 5, "washed");
  for (size_t length = 0; length < whole.rfind('}'); ++length)
    texts.push_back(whole.substr(0, length));
  for (const std::string& text : texts) {
    book.store(text);
    CHECK(book.inspect().state == kQuarantined);
    CHECK(book.inspect().record.reason.starts_with(book.record.native() + ": "));
    CHECK(book.inspect().record.tenant == "(unknown)");
    CHECK(book.inspect().record.uncleared);
  }
}

TEST_CASE("Records: a sandbox's record opens though it lacks newer fields", "[lease]") {
  using namespace std::string_literals;
  const std::string stored =
      "\xa6\x69"
      "audit_log\x62/a\x67"
      "cgroups\x80\x67"
      "devices\x81\xa7\x65model\x60\x64name\x6a/dev/loop0"
      "\x65nodes\x80\x69numa_node\x20\x6bpci_address\x60\x66pci_id\x60\x67profile\x64loop"
      "\x62id\x63"
      "box\x6down_audit_log\xf5\x67version\x01"s;
  const ipc::SandboxRecord record = ipc::decode_record(stored).value();
  CHECK(record.id == "box");
  CHECK(record.audit_log == "/a");
  CHECK(record.own_audit_log);
  CHECK(record.devices.at(0).name == "/dev/loop0");
}

std::string judgement(const std::optional<lease::LeaseBlocker>& blocker) {
  if (!blocker) return "granted";
  return blocker->retry_for >= std::chrono::seconds(1) ? "waits" : "refused";
}

TEST_CASE("Obstacles: another tenant needs each opt-in and the same tenant none", "[lease]") {
  struct Row {
    const char* opt_in;
    const char* last_tenant;
    // Where the device, and then a linked one, is free, leased, dirty or quarantined.
    const char* own;
    const char* linked;
  };
  for (const Row& row : {
           Row{"", "", "granted refused waits refused", "granted granted granted granted"},
           Row{"", "me", "granted refused waits refused", "granted granted granted granted"},
           Row{"", "other", "refused refused refused refused", "refused refused refused refused"},
           Row{"accept_uncleared_memory = true", "other", "granted refused waits refused",
               "granted refused waits refused"},
           Row{"accept_split_links = true", "other", "refused refused refused refused",
               "granted granted granted granted"},
       }) {
    CAPTURE(row.opt_in, row.last_tenant);
    const Loaded tpu(shipped(fmt::format("[tpu-v5e.lease]\n{}", row.opt_in)), "tpu-v5e");
    std::string own;
    std::string linked;
    for (const lease::DeviceState state : {kFree, kLeased, kDirty, kQuarantined}) {
      const lease::DeviceSnapshot snapshot{state, {.tenant = row.last_tenant}};
      own += " " + judgement(lease::own_blocker(snapshot, tpu.policy(), "me"));
      linked += " " + judgement(lease::linked_blocker("x", snapshot, tpu.policy(), "me"));
    }
    CHECK(own.substr(1) == row.own);
    CHECK(linked.substr(1) == row.linked);
  }
}

TEST_CASE("Environment: the count chooses a table and kinds keep only what they agree on",
          "[lease]") {
  const auto catalog = load(shipped("tpu-v5e.environment.any.TPU_WORKER_ID = '3'"));
  const policy::Policy* v5e = catalog->find("tpu-v5e");
  const policy::Environment eight = environment_for(std::vector(8, v5e));
  CHECK(eight.at("TPU_CHIPS_PER_HOST_BOUNDS") == "2,4,1");
  CHECK(eight.at("TPU_WORKER_ID") == "3");
  CHECK_FALSE(environment_for(std::vector(3, v5e)).contains("TPU_CHIPS_PER_HOST_BOUNDS"));
  const policy::Environment mixed = environment_for(std::array{v5e, catalog->find("tpu-v4")});
  CHECK(mixed.at("TPU_SKIP_MDS_QUERY") == "true");
  CHECK_FALSE(mixed.contains("TPU_ACCELERATOR_TYPE"));
  CHECK(environment_for(std::array{catalog->find("loop")}).empty());
}

TEST_CASE("Rates: a burst passes and then one call for each share of the period", "[lease]") {
  using std::chrono::seconds;
  const policy::Rate rate{{"r", "", EBUSY}, 3, seconds(30)};
  gate::RateLimiter limiter;
  const auto passes = [&](seconds at) {
    int count = 0;
    while (limiter.take(rate, gate::RateLimiter::Clock::time_point(at))) ++count;
    return count;
  };
  CHECK(passes(seconds(0)) == 3);
  CHECK(passes(seconds(9)) == 0);
  CHECK(passes(seconds(10)) == 1);
  CHECK(passes(seconds(1000)) == 3);
}

}  // namespace
}  // namespace devgate::test
