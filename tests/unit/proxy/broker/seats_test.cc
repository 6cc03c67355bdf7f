// Sandboxes that share a device, and what its hand-over looks for afterwards.
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include <csignal>

#include "proxy/broker/lease/blocker.h"
#include "proxy/broker/lease/leases.h"
#include "proxy/hand_over/survivors.h"
#include "proxy/os/files.h"
#include "proxy/os/locks.h"
#include "proxy/os/privileges.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"
#include "tests/unit/support/policies.h"
#include "tests/unit/support/temporary_dir.h"

namespace devgate::test {
namespace {

using Catch::Contains;
using enum lease::DeviceState;

constexpr const char* kGpu = "sim:mi210";
constexpr const char* kTwoSeats = "seats = 2";

// One GPU that has had its hand-over. Nothing here waits.
class Host {
 public:
  Host() {
    const lease::DeviceRecord clean{.condition = lease::DeviceRecord::Condition::kClean,
                                    .profile = gpu().profile};
    REQUIRE(ledger().write(gpu(), clean).has_value());
  }

  lease::Ledger ledger() const { return lease::Ledger(dir_.path()); }
  lease::Inventory inventory(const std::string& terms) const {
    return lease::Inventory::make(shipped("[amdgpu.lease]\n" + terms), {{kGpu}}, ledger()).value();
  }
  drivers::Device gpu() const { return inventory("").look_up(kGpu).value().at(0).device; }
  lease::DeviceSnapshot snapshot() const { return ledger().reconcile(gpu()).value(); }

  Result<lease::Leases> ask(const lease::Lessee& lessee,
                            const std::string& terms = kTwoSeats) const {
    return lease::lease(std::array{std::string(kGpu)}, lessee, inventory(terms),
                        [] { return true; });
  }
  std::string refusal(const lease::Lessee& lessee, const std::string& terms = kTwoSeats) const {
    const auto leases = ask(lessee, terms);
    return leases ? "granted" : leases.error().message;
  }

 private:
  TemporaryDir dir_;
};

// As a supervisor does.
void begin_to_end(const lease::Leases& leases) {
  for (const os::UniqueFd& lock : leases.locks)
    REQUIRE(os::set_flag(lock.get(), false).has_value());
}

TEST_CASE("Seats: a policy has 1 to 64", "[lease]") {
  CHECK(fault_of(shipped("amdgpu.lease.seats = 64")) == "accepted");
  CHECK_THAT(fault_of(shipped("amdgpu.lease.seats = 65")), Contains("64"));
  CHECK_THAT(fault_of(shipped("amdgpu.lease.seats = 0")), Contains("at least 1"));
}

TEST_CASE("Seats: each gets the lowest that is free", "[lease]") {
  const Host host;
  std::vector<lease::Leases> held;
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
  lease::Leases first = host.ask({"a", "t"}).value();
  lease::Leases second = host.ask({"b", "t"}).value();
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
  lease::Leases first = host.ask({"a", "t"}).value();
  const lease::Leases second = host.ask({"b", "t"}).value();
  first = {};
  const auto path = host.ledger().state_dir() / "locks" / host.gpu().lease_name;
  const os::UniqueFd lock = os::open_file(path, O_RDWR).value();
  CHECK_FALSE(os::lock_file(lock.get(), false).has_value());
  CHECK(os::is_flagged(lock.get()).value());
}

TEST_CASE("Seats: a quarantine request keeps newcomers out and outlasts the holders", "[lease]") {
  const Host host;
  lease::Leases held = host.ask({"a", "t"}).value();
  REQUIRE(os::write_at(held.locks.at(0).get(), 0, text_bytes("it hung")).has_value());
  CHECK(host.snapshot().state == kLeased);
  CHECK_THAT(host.refusal({"b", "t"}), Contains("quarantined, as it hung"));
  held = {};
  CHECK(host.snapshot().state == kQuarantined);
}

TEST_CASE("Seats: nobody joins across a rebinding or a change of profile", "[lease]") {
  const Host host;
  const lease::Leases held = host.ask({"a", "t"}).value();
  const lease::Inventory inventory = host.inventory(kTwoSeats);
  const auto cause = [&](const drivers::Device& device) {
    return lease::sharing_blocker(device, host.snapshot(), inventory.policy_of(host.gpu()), "t")
        .value_or(lease::LeaseBlocker{"granted"})
        .cause;
  };
  drivers::Device device = host.gpu();
  CHECK(cause(device) == "granted");
  device.instance = "later";
  CHECK_THAT(cause(device), Contains("bound again"));
  device.profile = "other";
  CHECK_THAT(cause(device), Contains("another profile"));
}

TEST_CASE("Seats: a hand-over that clears memory does not let another tenant join", "[lease]") {
  policy::Policy policy;
  policy.lease.seats = 2;
  policy.profile.hand_over.memory = policy::HandOver::Memory::kCleared;
  const lease::DeviceSnapshot snapshot{
      .state = kLeased, .record = {.tenant = "t"}, .seats = {{.record = {"a", {2}}}}};
  CHECK_FALSE(lease::sharing_blocker({}, snapshot, policy, "t"));
  CHECK(lease::sharing_blocker({}, snapshot, policy, "other"));
}

TEST_CASE("Seats: a sandbox that never started takes back only its own traces", "[lease]") {
  const Host host;
  const std::string terms = "seats = 2\naccept_uncleared_memory = true";
  lease::Leases first = host.ask({"a", "alice"}, terms).value();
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
    CHECK(host.snapshot().record.tenant == lease::kSeveralTenants);
  }
}

// A process that has `path` open, without reaching its driver.
class Holder {
 public:
  Holder(const std::string& path, uid_t uid) {
    const os::UniqueFd node = os::open_file(path, O_PATH).value();
    os::SocketPair channel = os::make_channel().value();
    pid_ = ::fork();
    if (pid_ == 0) {
      if (::setuid(uid) == 0 && os::write_all(channel.far.get(), "up")) ::pause();
      std::_Exit(EXIT_FAILURE);
    }
    REQUIRE(pid_ > 0);
    channel.far = {};
    os::wait_readable(channel.near.get(), os::kForever);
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
  const TemporaryDir dir;
  const std::string common = dir.path() / "kfd";
  const std::string own = dir.path() / "renderD128";
  const policy::Profile profile{.nodes = {{.path = common}, {.path = dir.path() / "renderD{n}"}}};
  const drivers::Device device{.nodes = {{common, 0, false, 1, 3}, {own, 0, false, 1, 7}}};
  for (const drivers::DeviceNode& node : device.nodes) {
    REQUIRE(os::make_node(node.path, S_IFCHR, makedev(node.major_number, node.minor_number))
                .has_value());
  }
  const auto finding = [&] {
    const Result<> gone = hand_over::check_no_survivors(device, profile);
    return gone ? "none" : gone.error().message;
  };
  const Holder neighbour(common, os::private_uid());
  const Holder stranger(own, 1000);
  CHECK(finding() == "none");
  const Holder executor(own, os::private_uid());
  CHECK(finding() == fmt::format("a descriptor of it survives in process {}", executor.pid()));
}

}  // namespace
}  // namespace devgate::test
