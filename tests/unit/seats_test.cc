// Sandboxes that share a device, and what its hand-over looks for afterwards.
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include <csignal>

#include "proxy/hand_over/survivors.h"
#include "proxy/lease/leases.h"
#include "proxy/lease/obstacle.h"
#include "proxy/os/files.h"
#include "proxy/os/locks.h"
#include "proxy/os/privileges.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"
#include "tests/unit/policies.h"
#include "tests/unit/temporary_folder.h"

namespace devgate::test {
namespace {

using Catch::Contains;
using enum DeviceState;

constexpr const char* kGpu = "sim:mi210";
constexpr const char* kTwoSeats = "seats = 2";

// One GPU that has had its hand-over. Nothing here waits.
class Host {
 public:
  Host() {
    const DeviceRecord clean{.condition = DeviceRecord::Condition::kClean,
                             .profile = gpu().profile};
    REQUIRE(ledger().write(gpu(), clean).has_value());
  }

  Ledger ledger() const { return Ledger(folder_.path()); }
  Inventory inventory(const std::string& terms) const {
    return Inventory::make(shipped("[amdgpu.lease]\n" + terms), {{kGpu}}, ledger()).value();
  }
  Device gpu() const { return inventory("").look_up(kGpu).value().at(0).device; }
  DeviceSnapshot snapshot() const { return ledger().reconcile(gpu()).value(); }

  Result<Leases> ask(const Lessee& lessee, const std::string& terms = kTwoSeats) const {
    return lease(std::array{std::string(kGpu)}, lessee, inventory(terms), [] { return true; });
  }
  std::string refusal(const Lessee& lessee, const std::string& terms = kTwoSeats) const {
    const auto leases = ask(lessee, terms);
    return leases ? "granted" : leases.error().message;
  }

 private:
  TemporaryFolder folder_;
};

// As an escort does.
void begin_to_end(const Leases& leases) {
  for (const UniqueFd& lock : leases.locks) REQUIRE(set_flag(lock.get(), false).has_value());
}

TEST_CASE("Seats: a policy has 1 to 64", "[lease]") {
  CHECK(fault_of(shipped("amdgpu.lease.seats = 64")) == "accepted");
  CHECK_THAT(fault_of(shipped("amdgpu.lease.seats = 65")), Contains("64"));
  CHECK_THAT(fault_of(shipped("amdgpu.lease.seats = 0")), Contains("at least 1"));
}

TEST_CASE("Seats: each gets the lowest that is free", "[lease]") {
  const Host host;
  std::vector<Leases> held;
  for (const char* sandbox : {"a", "b", "c"}) {
    held.push_back(host.ask({sandbox, "t"}, "seats = 3").value());
    CHECK(held.back().devices.at(0).seat == held.size() - 1);
  }
  held[1] = {};
  CHECK(host.snapshot().holder == "a,c");
  CHECK(host.ask({"d", "t"}, "seats = 3").value().devices.at(0).seat == 1);
}

TEST_CASE("Seats: one whose sandbox is ending is waited for", "[lease]") {
  const Host host;
  Leases first = host.ask({"a", "t"}).value();
  Leases second = host.ask({"b", "t"}).value();
  begin_to_end(second);
  CHECK(host.snapshot().state == kLeased);
  CHECK_THAT(host.refusal({"c", "t"}),
             Contains("gave up after") && Contains("sandbox b is ending"));

  second = {};
  begin_to_end(first);
  CHECK(host.snapshot().state == kReleasing);
  CHECK_THAT(host.refusal({"c", "t"}), Contains("sandbox a is ending"));
  first.locks.at(0) = {};
  CHECK_FALSE(host.snapshot().lock);  // its seat has yet to go
  first = {};
  CHECK(host.snapshot().state == kDirty);
}

TEST_CASE("Seats: a release that knows none sees a live holder", "[lease]") {
  const Host host;
  Leases first = host.ask({"a", "t"}).value();
  const Leases second = host.ask({"b", "t"}).value();
  first = {};
  const auto path = host.ledger().state_dir() / "locks" / host.gpu().lease_name;
  const UniqueFd lock = open_file(path, O_RDWR).value();
  CHECK_FALSE(lock_file(lock.get(), false).has_value());
  CHECK(is_flagged(lock.get()).value());
}

TEST_CASE("Seats: a quarantine request keeps newcomers out and outlasts the holders", "[lease]") {
  const Host host;
  Leases held = host.ask({"a", "t"}).value();
  REQUIRE(write_at(held.locks.at(0).get(), 0, text_bytes("it hung")).has_value());
  CHECK(host.snapshot().state == kLeased);
  CHECK_THAT(host.refusal({"b", "t"}), Contains("quarantined, as it hung"));
  held = {};
  CHECK(host.snapshot().state == kQuarantined);
}

TEST_CASE("Seats: nobody joins across a rebinding or a change of profile", "[lease]") {
  const Host host;
  const Leases held = host.ask({"a", "t"}).value();
  const Inventory inventory = host.inventory(kTwoSeats);
  const auto cause = [&](const Device& device) {
    return obstacle_to_joining(device, host.snapshot(), inventory.policy_of(host.gpu()), "t")
        .value_or(Obstacle{"granted"})
        .cause;
  };
  Device device = host.gpu();
  CHECK(cause(device) == "granted");
  device.instance = "later";
  CHECK_THAT(cause(device), Contains("bound again"));
  device.profile = "other";
  CHECK_THAT(cause(device), Contains("another profile"));
}

TEST_CASE("Seats: a hand-over that clears memory does not let another tenant join", "[lease]") {
  Policy policy;
  policy.lease.seats = 2;
  policy.profile.hand_over.memory = HandOver::Memory::kCleared;
  const DeviceSnapshot snapshot{
      .state = kLeased, .record = {.tenant = "t"}, .seats = {{.record = {"a", {2}}}}};
  CHECK_FALSE(obstacle_to_joining({}, snapshot, policy, "t"));
  CHECK(obstacle_to_joining({}, snapshot, policy, "other"));
}

TEST_CASE("Seats: a sandbox that never started takes back only its own traces", "[lease]") {
  const Host host;
  const std::string terms = "seats = 2\naccept_uncleared_memory = true";
  Leases first = host.ask({"a", "alice"}, terms).value();
  SECTION("it was alone") {
    first.undo(host.ledger());
    first = {};
    CHECK(host.snapshot().state == kFree);
    CHECK(host.snapshot().record.tenant.empty());
  }
  SECTION("it had joined") {
    host.ask({"b", "bob"}, terms).value().undo(host.ledger());
    first = {};
    CHECK(host.snapshot().state == kDirty);
    CHECK(host.snapshot().record.tenant == "alice");
  }
  SECTION("another has come and gone meanwhile") {
    REQUIRE(host.ask({"b", "bob"}, terms).has_value());
    first.undo(host.ledger());
    first = {};
    CHECK(host.snapshot().state == kDirty);
    CHECK(host.snapshot().record.tenant == kSeveralTenants);
  }
}

// A process that has `path` open, without reaching its driver.
class Holder {
 public:
  Holder(const std::string& path, uid_t uid) {
    const UniqueFd node = open_file(path, O_PATH).value();
    SocketPair channel = make_channel().value();
    pid_ = ::fork();
    if (pid_ == 0) {
      if (::setuid(uid) == 0 && write_all(channel.far.get(), "up")) ::pause();
      std::_Exit(EXIT_FAILURE);
    }
    REQUIRE(pid_ > 0);
    channel.far = {};
    wait_readable(channel.near.get(), kForever);
  }
  Holder(const Holder&) = delete;
  Holder& operator=(const Holder&) = delete;
  Holder(Holder&&) = delete;
  Holder& operator=(Holder&&) = delete;
  ~Holder() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = 0;
};

TEST_CASE("Survivors: an executor counts unless it has only the node that all share", "[.root]") {
  const TemporaryFolder folder;
  const std::string common = folder.path() / "kfd";
  const std::string own = folder.path() / "renderD128";
  const Profile profile{.nodes = {{.path = common}, {.path = folder.path() / "renderD{n}"}}};
  const Device device{.nodes = {{common, 0, false, 1, 3}, {own, 0, false, 1, 7}}};
  for (const DeviceNode& node : device.nodes) {
    REQUIRE(
        make_node(node.path, S_IFCHR, makedev(node.major_number, node.minor_number)).has_value());
  }
  const auto finding = [&] {
    const Result<> gone = check_no_survivors(device, profile);
    return gone ? "none" : gone.error().message;
  };
  const Holder neighbour(common, private_uid());
  const Holder stranger(own, 1000);
  CHECK(finding() == "none");
  const Holder executor(own, private_uid());
  CHECK(finding() == fmt::format("a descriptor of it survives in process {}", executor.pid()));
}

}  // namespace
}  // namespace devgate::test
