#include "proxy/broker/lease/leases.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/hand_over.h"
#include "proxy/broker/lease/blocker.h"
#include "proxy/broker/lease/start_hand_over.h"
#include "proxy/os/locks.h"

namespace devgate::lease {
namespace {

// One spec of a request, with the devices that it could mean and the one that was chosen.
struct DeviceChoice {
  std::string spec;
  std::vector<drivers::Listing> candidates;
  drivers::Device* chosen = nullptr;
};

enum class Round : uint8_t {
  kFirst,
  kLater,
  kLast,  // the hand-over that was preferred to a seat has taken too long
};

std::string drained() { return "drained for maintenance, until an operator runs `devgate resume`"; }

// The gate has one policy and one backend for each node.
Result<> check_shared_nodes(std::span<const drivers::Device> devices) {
  std::map<std::string, const drivers::Device*> users;
  for (const drivers::Device& device : devices) {
    for (const drivers::DeviceNode& node : device.nodes) {
      const drivers::Device& first = *users.emplace(node.path, &device).first->second;
      if (first.profile != device.profile || first.model != device.model) {
        return fail(
            fmt::format("{} and {} both need {}, so one sandbox can have them only if they "
                        "are of one kind",
                        first.name, device.name, node.path));
      }
    }
  }
  return {};
}

// Assigns the nodes' paths. Hardware has its paths already, and models take those that are left.
std::vector<drivers::Device> assign_paths(std::span<const DeviceChoice> choices,
                                          const Inventory& inventory) {
  std::vector<drivers::Device> devices;
  for (const DeviceChoice& choice : choices) {
    if (choice.chosen->model.empty()) devices.push_back(*choice.chosen);
  }
  for (const DeviceChoice& choice : choices) {
    const drivers::Model* model = drivers::find_model(choice.chosen->model);
    if (model == nullptr) continue;
    drivers::Device device =
        drivers::describe_model(*model, inventory.policy_of(*choice.chosen).profile, devices,
                                choice.chosen->lease_name, choice.chosen->faults);
    device.seat = choice.chosen->seat;
    devices.push_back(std::move(device));
  }
  return devices;
}

// A record is not restored if another sandbox has joined meanwhile, even if that has left again.
void restore_records(const Leases& leases, const Ledger& ledger) {
  for (const auto& [device, record] : leases.earlier_records) {
    // If this fails the device stays dirty, which is safe.
    if (ledger.last_holder(device) == leases.sandbox) std::ignore = ledger.write(device, record);
  }
}

// One look at the ledger, which is locked from its first use until the attempt ends.
class Attempt {
 public:
  Attempt(const Lessee& lessee, const Inventory& inventory, Round round)
      : lessee_(lessee), inventory_(inventory), round_(round) {
    if (!lessee.is_pod) kept_for_pods_ = inventory.kept_for_pods();
  }

  bool passed_over_a_seat() const { return passed_over_a_seat_; }

  // Gives what blocks the lease. If the blocker will pass, the needed hand-overs have been started.
  Result<std::optional<LeaseBlocker>> choose(std::span<const std::string> specs) {
    if (inventory_.ledger().admin_flags().is_host_drained())
      return LeaseBlocker{"this host is " + drained()};
    for (const std::string& spec : specs) {
      std::vector<drivers::Listing> candidates = TRY(inventory_.look_up(spec));
      choices_.push_back({spec, std::move(candidates)});
    }
    // Named devices are chosen first, or a request for a kind could take one of them.
    std::vector<DeviceChoice*> order;
    order.reserve(choices_.size());
    for (DeviceChoice& choice : choices_) order.push_back(&choice);
    std::ranges::stable_sort(order, {},
                             [](const DeviceChoice* choice) { return choice->candidates.size(); });

    std::optional<LeaseBlocker> longest;
    for (DeviceChoice* choice : order) {
      auto blocker = TRY(choose_for(*choice));
      if (choice->chosen == nullptr) return blocker;
      if (blocker && (!longest || blocker->retry_for > longest->retry_for)) longest = blocker;
    }
    devices_ = assign_paths(choices_, inventory_);
    TRY(check_shared_nodes(devices_));
    TRY(check_whole_groups());
    if (longest) TRY(start_hand_overs());
    return longest;
  }

  Result<Leases> commit() && {
    Leases leases{.devices = std::move(devices_), .sandbox = lessee_.sandbox};
    if (const Result<> taken = take_all(leases); !taken) {
      restore_records(leases, inventory_.ledger());
      return tl::unexpected(taken.error());
    }
    return leases;
  }

 private:
  struct Entry {
    drivers::Device device;
    DeviceSnapshot snapshot;
  };

  Result<DeviceSnapshot*> snapshot_of(const drivers::Device& device) {
    if (!ledger_lock_) ledger_lock_ = TRY(inventory_.ledger().lock_all());
    if (!entries_.contains(device.lease_name)) {
      DeviceSnapshot snapshot = TRY(inventory_.reconcile(device));
      entries_.emplace(device.lease_name, Entry{device, std::move(snapshot)});
    }
    return &entries_.at(device.lease_name).snapshot;
  }

  Result<const std::vector<drivers::Listing>*> linked_with(const drivers::Device& device) {
    const std::string key =
        device.model + " " + device.profile + " " + device.pci_id +
        (inventory_.policy_of(device).lease.linked_groups ? device.lease_name : "");
    if (!links_.contains(key)) links_.emplace(key, TRY(inventory_.linked_with(device)));
    return &links_.at(key);
  }

  // Gives the blocker that is least likely to pass.
  Result<std::optional<LeaseBlocker>> blocker_for(const drivers::Listing& listing) {
    const drivers::Device& device = listing.device;
    if (!listing.unusable.empty()) return LeaseBlocker{listing.unusable};
    const policy::Policy& policy = inventory_.policy_of(device);
    if (device.lease_name.empty()) return std::nullopt;
    if (is_chosen(device)) return LeaseBlocker{"in use by this sandbox already"};
    if (kept_for_pods_.contains(device.lease_name))
      return LeaseBlocker{"kept for Kubernetes' pods"};
    if (TRY(snapshot_of(device))->drained) return LeaseBlocker{drained()};
    for (const drivers::Device& part : later_functions(device)) {
      if (TRY(snapshot_of(part))->lock) continue;
      // The first function's lock tells the rest, unless that is free.
      if (TRY(snapshot_of(device))->lock)
        return LeaseBlocker{"its function " + part.lease_name + " is in use", kExitDetectionTime};
    }
    const DeviceSnapshot snapshot = inventory_.as_shown(*TRY(snapshot_of(device)));
    auto worst = would_join(snapshot, policy)
                     ? sharing_blocker(device, snapshot, policy, lessee_.tenant)
                     : own_blocker(snapshot, policy, lessee_.tenant);
    if (!policy.profile.hand_over.linked) return worst;
    for (const auto& [other, unusable] : *TRY(linked_with(device))) {
      if (other.lease_name == device.lease_name) continue;
      const DeviceSnapshot theirs = inventory_.as_shown(*TRY(snapshot_of(other)));
      auto blocker = linked_blocker(other.lease_name, theirs, policy, lessee_.tenant);
      if (!blocker) continue;
      const std::string unable = theirs.drained ? drained() : unusable;
      if (unable.empty()) {
        awaited_.push_back(other.lease_name);
      } else if (entries_.at(other.lease_name).snapshot.state == DeviceState::kDirty) {
        blocker = LeaseBlocker{blocker->cause + ", and that hand-over cannot run: " + unable};
      }
      if (!worst || blocker->retry_for < worst->retry_for) worst = std::move(blocker);
    }
    return worst;
  }

  bool is_chosen(const drivers::Device& device) const {
    return std::ranges::any_of(choices_, [&](const DeviceChoice& choice) {
      return choice.chosen != nullptr && choice.chosen->lease_name == device.lease_name;
    });
  }

  // The first round prefers a dirty device and starts its hand-over, so that many requests do not
  // queue for one chip.
  bool is_better_to_await(const drivers::Device& device) const {
    return (seen(device).state == DeviceState::kDirty) == (round_ == Round::kFirst);
  }

  const DeviceSnapshot& seen(const drivers::Device& device) const {
    return entries_.at(device.lease_name).snapshot;
  }

  size_t sharers_of(const drivers::Device& device) const {
    return device.lease_name.empty() ? 0 : seen(device).seats.size();
  }

  Result<> check_whole_groups() {
    for (const DeviceChoice& choice : choices_) {
      const drivers::Device& device = *choice.chosen;
      const policy::Policy& policy = inventory_.policy_of(device);
      if (!policy.lease.whole_groups || device.lease_name.empty()) continue;
      for (const auto& [other, unusable] : *TRY(linked_with(device))) {
        if (is_chosen(other) || other.pci_id.empty()) continue;
        return fail(fmt::format(
            "{}: it may be linked to {}, and this policy grants only whole groups; name both, or "
            "say which are linked in {}.lease.linked_groups",
            device.lease_name, other.lease_name, policy.profile.name));
      }
    }
    return {};
  }

  // Chooses, in this order: a free device, one that needs only its hand-over, a seat beside the
  // fewest other sandboxes, or a device that is being released. Otherwise it says what blocks each.
  Result<std::optional<LeaseBlocker>> choose_for(DeviceChoice& choice) {
    drivers::Device* emptiest = nullptr;
    std::optional<std::pair<drivers::Device*, LeaseBlocker>> soon;
    LeaseBlocker refusal;
    for (drivers::Listing& listing : choice.candidates) {
      drivers::Device& device = listing.device;
      auto blocker = TRY(blocker_for(listing));
      if (!blocker) {
        if (sharers_of(device) == 0) {
          choice.chosen = &device;
          return std::nullopt;
        }
        if (emptiest == nullptr || sharers_of(device) < sharers_of(*emptiest)) emptiest = &device;
        continue;
      }
      blocker->cause = device.lease_name + ": " + blocker->cause;
      if (blocker->retry_for >= std::chrono::seconds(1) &&
          (!soon || (is_better_to_await(device) && !is_better_to_await(*soon->first)))) {
        soon = {&device, *blocker};
      }
      refusal.cause += (refusal.cause.empty() ? "" : "; ") + blocker->cause;
      refusal.retry_for = std::max(refusal.retry_for, blocker->retry_for);
    }
    if (emptiest != nullptr && (!soon || sharers_of(*soon->first) > 0 || round_ == Round::kLast)) {
      emptiest->seat = seen(*emptiest).lowest_free_seat();
      choice.chosen = emptiest;
      return std::nullopt;
    }
    if (soon) {
      passed_over_a_seat_ |= emptiest != nullptr;
      choice.chosen = soon->first;
      awaited_.push_back(choice.chosen->lease_name);
      return soon->second;
    }
    if (choice.candidates.empty()) refusal.cause = choice.spec + ": none on this host";
    if (choice.candidates.size() > 1)
      refusal.cause = choice.spec + ": none is free; " + refusal.cause;
    return refusal;
  }

  Result<> start_hand_overs() {
    for (const std::string& name : awaited_) {
      auto& [device, snapshot] = entries_.at(name);
      const policy::Policy* policy = inventory_.catalog().find(device.profile);
      const bool empty = policy != nullptr && needs_emptying(snapshot, *policy, lessee_.tenant);
      if (snapshot.state != DeviceState::kDirty && !empty) continue;
      TRY(start_hand_over(device, snapshot, inventory_, empty));
    }
    return {};
  }

  Result<> take_all(Leases& leases) {
    for (const drivers::Device& device : leases.devices) {
      if (!device.lease_name.empty()) TRY(take(device, leases));
    }
    for (const drivers::Device& device : leases.devices) {
      const policy::Policy& policy = inventory_.policy_of(device);
      for (const drivers::Device& part : later_functions(device)) {
        leases.locks.push_back(TRY(lock_of(part, policy)));
      }
      if (device.lease_name.empty() || policy.lease.seats == 1) continue;
      const SeatRecord seat{lessee_.sandbox, sharing_key(device, policy)};
      leases.locks.push_back(TRY(inventory_.ledger().take_seat(device, seat)));
    }
    return {};
  }

  Result<os::UniqueFd> lock_of(const drivers::Device& device, const policy::Policy& policy) {
    os::UniqueFd lock = std::move(entries_.at(device.lease_name).snapshot.lock);
    if (policy.lease.seats == 1) return lock;
    return inventory_.ledger().share(device, std::move(lock));
  }

  Result<> take(const drivers::Device& device, Leases& leases) {
    const DeviceSnapshot& snapshot = seen(device);
    const policy::Policy& policy = inventory_.policy_of(device);
    const policy::Profile& profile = policy.profile;
    leases.locks.push_back(TRY(lock_of(device, policy)));
    TRY(inventory_.ledger().note_holder(device, lessee_.sandbox));
    if (has_hand_over(profile) || profile.hand_over.linked ||
        profile.hand_over.memory != policy::HandOver::Memory::kNone) {
      using enum DeviceRecord::Condition;
      leases.earlier_records.emplace_back(device, snapshot.record);
      DeviceRecord record{
          .condition = has_hand_over(profile) ? kDirty : kClean,
          .instance = device.instance,
          .tenant = lessee_.tenant,
          .profile = profile.name,
          .reaches_links = policy.lease.whole_groups,
          .uncleared = snapshot.record.uncleared ||
                       drivers::memory_under(policy) == policy::HandOver::Memory::kUnproven};
      if (drivers::has_backing_file(profile)) record.attachment = kAnyAttachment;
      if (would_join(snapshot, policy)) {
        if (snapshot.record.tenant != record.tenant) record.tenant = kSeveralTenants;
        record.reaches_links |= snapshot.record.reaches_links;
      }
      TRY(inventory_.ledger().write(device, record));
    }
    return explain(os::set_flag(leases.locks.back().get(), true), device.lease_name);
  }

  const Lessee& lessee_;
  const Inventory& inventory_;
  Round round_;
  std::set<std::string> kept_for_pods_;
  bool passed_over_a_seat_ = false;
  os::UniqueFd ledger_lock_;  // before the entries, so that their locks go first
  std::map<std::string, Entry> entries_;
  std::map<std::string, std::vector<drivers::Listing>> links_;
  std::vector<DeviceChoice> choices_;
  std::vector<std::string> awaited_;
  std::vector<drivers::Device> devices_;
};

}  // namespace

void Leases::undo(const Ledger& ledger) const {
  if (earlier_records.empty()) return;
  if (const auto ledger_lock = ledger.lock_all()) restore_records(*this, ledger);
}

Result<Leases> lease(std::span<const std::string> specs, const Lessee& lessee,
                     const Inventory& inventory, const os::Cancelled& cancelled) {
  if (specs.empty() || specs.size() > policy::kMaxDevices) {
    return fail(fmt::format("name 1 to {} devices", policy::kMaxDevices));
  }
  const os::Backoff backoff(cancelled);
  for (Round round = Round::kFirst;;) {
    std::optional<LeaseBlocker> blocker;
    bool could_share = false;
    {
      Attempt attempt(lessee, inventory, round);
      blocker = TRY(attempt.choose(specs));
      if (!blocker) return std::move(attempt).commit();
      could_share = attempt.passed_over_a_seat();
    }
    round = backoff.pause(blocker->retry_for) ? Round::kLater : Round::kLast;
    if (round == Round::kLater || (could_share && !(cancelled && cancelled()))) continue;
    const auto waited = std::chrono::floor<std::chrono::seconds>(blocker->retry_for).count();
    return fail(waited == 0
                    ? blocker->cause
                    : fmt::format("gave up after {} s waiting for {}", waited, blocker->cause));
  }
}

}  // namespace devgate::lease
