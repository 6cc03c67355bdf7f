#include "proxy/trace/rehearsal.h"

#include "proxy/backend/backends.h"
#include "proxy/os/cast.h"
#include "proxy/os/waiting.h"
#include "proxy/trace/blank_driver.h"
#include "proxy/trace/format.h"
#include "proxy/trace/taped_driver.h"

namespace devgate::trace {
namespace {

// As many as a policy can allow.
constexpr size_t kMaxFiles = size_t{1} << 20;

SysResult<std::shared_ptr<Executor>> make_executor(const Profile& profile, const Presence& client) {
  return taped(make_blank_executor(client.process), profile, [] {});
}

// A file that an ioctl returned has no node, so each kind gets a made-up one.
DeviceNode any_node(size_t kind) { return {.path = std::to_string(kind), .descriptor = kind}; }

Result<> check_nodes(const Device& device, const Profile& profile) {
  const auto is_known = [&](const DeviceNode& node) {
    return node.descriptor < profile.descriptors.size();
  };
  if (!device.nodes.empty() && std::ranges::all_of(device.nodes, is_known)) return {};
  return fail(device.name + ": its nodes do not fit profile " + profile.name);
}

}  // namespace

// A caller that repeats the entry's replies. Where the entry has none, it supplies zeros at any
// address, and an eventfd for any descriptor.
class Rehearsal::StandIn final : public Caller {
 public:
  StandIn(Rehearsal& rehearsal, const Entry& entry, Playback& tape)
      : rehearsal_(rehearsal), entry_(entry), tape_(tape) {}

  const Checked<Rule>& verdict() const { return verdict_; }

  Checked<pid_t> process() override {
    if (!process_) {
      const Answer* answer = TRY(recall({Topic::kProcess}, rules::kUnavailable));
      process_ = answer == nullptr ? entry_.file.opener : low_int(answer->value);
    }
    return *process_;
  }

  Checked<Presence> presence() override {
    const Answer* answer = TRY(recall({Topic::kPresence}, rules::kUnavailable));
    return rehearsal_.presence_of({TRY(process()), answer == nullptr ? 0 : answer->value});
  }

  Checked<> read(uint64_t address, std::span<std::byte> to) override {
    const Answer* answer = TRY(recall({Topic::kRead, address, to.size()}, rules::kBadAddress));
    std::ranges::fill(to, std::byte{0});
    if (answer != nullptr && answer->bytes.size() == to.size())
      std::ranges::copy(text_bytes(answer->bytes), to.begin());
    return {};
  }

  Checked<> probe(uint64_t address) override {
    TRY(recall({Topic::kProbe, address}, rules::kBadAddress));
    return {};
  }

  Checked<DmaMemory> share(Extent range, Access /*access*/) override {
    TRY(recall({Topic::kShare, range.start, range.length()}, rules::kBadAddress));
    return DmaMemory{range.start};
  }

  Checked<UniqueFd> borrow(int number, DescriptorIn::Type /*type*/) override {
    TRY(recall({Topic::kBorrow, as_register(number)}, rules::kBadDescriptor));
    return or_refuse(make_eventfd(), rules::kUnavailable, "eventfd");
  }

  Checked<FileRef> find_file(int number) override {
    const Answer* answer =
        TRY(recall({Topic::kFindFile, as_register(number)}, rules::kBadDescriptor));
    if (const auto facts = decode_facts(answer == nullptr ? "" : std::string_view(answer->bytes))) {
      if (auto file = rehearsal_.file_of(*facts)) return std::move(*file);
    }
    return refuse(rules::kBadDescriptor, "fd=" + std::to_string(number));
  }

  SysResult<int64_t> receive(FileRef file) override {
    if (entry_.made != 0) rehearsal_.files_[entry_.made] = std::move(file);
    return 0;
  }

  Checked<int64_t> receive(const MapRequest& /*request*/, MappingPlan plan) override {
    return from_driver(receive(0, {std::move(plan.handle), {}}));
  }

  SysResult<int64_t> receive(uint64_t /*bytes*/, Allowance allowance) override {
    if (entry_.made != 0) rehearsal_.handles_[entry_.made] = std::move(allowance);
    return 0;
  }

  // The request is forwarded only if that changes the state of the gate or a guard. A request that
  // was refused in the trace changed nothing.
  bool hear_allowed(const Rule& rule) override {
    verdict_ = rule;
    tape_.pass_verdict();
    return !entry_.refused && has_effects();
  }

  void hear_refused(const Refusal& refusal) override { verdict_ = tl::unexpected(refusal); }

  std::chrono::steady_clock::time_point now() override {
    return std::chrono::steady_clock::time_point(std::chrono::nanoseconds(entry_.nanoseconds));
  }

  Checked<> write(uint64_t /*address*/, std::span<const std::byte> /*from*/) override { return {}; }

  SysResult<int64_t> wait_for(const std::function<SysResult<int64_t>()>& call) override {
    return call();
  }

 private:
  Checked<const Answer*> recall(const Question& question, const Rule& if_it_failed) {
    const Answer* answer = tape_.recall(question);
    if (answer == nullptr || answer->error == 0) return answer;
    return refuse(if_it_failed.with(answer->error), entry_.detail);
  }

  bool has_effects() const {
    if (entry_.made != 0 || std::holds_alternative<OpenRequest>(entry_.request)) return true;
    const GrantedDevice& device = *rehearsal_.device_of(entry_);
    if (const auto* asked = std::get_if<IoctlRequest>(&entry_.request)) {
      return !device.policy().profile.find_ioctl(entry_.file.kind, asked->request)->buffers;
    }
    const auto is_guarded = [](const Region& region) { return region.io == Region::Io::kGuard; };
    return std::holds_alternative<TransferRequest>(entry_.request) &&
           std::ranges::any_of(device.policy().profile.regions, is_guarded);
  }

  Rehearsal& rehearsal_;
  const Entry& entry_;
  Playback& tape_;
  std::optional<pid_t> process_;
  Checked<Rule> verdict_;
};

Rehearsal::Rehearsal(UniqueFd nowhere)
    : model_host_(make_model_host()),
      audit_(std::move(nowhere), "", counters_),
      gate_(audit_, &make_executor, "", nullptr) {}

Result<std::unique_ptr<Rehearsal>> Rehearsal::make(const SandboxRecord& sandbox,
                                                   const Catalog& catalog, Devices devices) {
  UniqueFd nowhere = TRY(explain(open_file("/dev/null", O_WRONLY), "/dev/null"));
  std::unique_ptr<Rehearsal> rehearsal(new Rehearsal(std::move(nowhere)));
  for (const Device& device : sandbox.devices) {
    const Policy* policy = catalog.find(device.profile);
    if (policy == nullptr)
      return fail("no profile " + device.profile + "; name its directory with --profiles");
    const Profile& profile = policy->profile;
    TRY(check_nodes(device, profile));
    Device with_every_kind = device;
    for (size_t kind = 0; kind < profile.descriptors.size(); ++kind)
      with_every_kind.nodes.push_back(any_node(kind));
    std::unique_ptr<Backend> backend = make_blank_backend();
    if (devices == Devices::kModels && !device.model.empty() && !profile.executor)
      backend = TRY(make_backend(device, *rehearsal->model_host_));
    TRY(rehearsal->gate_.grant(device, *policy,
                               taped(std::move(backend), profile, with_every_kind)));
  }
  rehearsal->backlogs_.resize(sandbox.devices.size() + 1);
  return rehearsal;
}

Presence Rehearsal::presence_of(Client client) {
  Ended& ended = clients_[client];
  if (!ended) ended = std::make_shared<std::atomic<bool>>();
  return {client.process, ended.get(), [ended] { return ended->load(); }};
}

// The file may have been opened before the trace began, or the replay may have refused its open.
Result<FileRef> Rehearsal::file_of(const FileFacts& facts) {
  if (facts.device >= gate_.devices().size()) return fail("it names no device of its sandbox");
  GrantedDevice& device = *gate_.devices()[facts.device];
  if (const auto found = files_.find(facts.id); found != files_.end()) {
    const FileRef& file = found->second;
    if (&file->device() == &device && file->kind() == facts.kind) return file;
    return fail("its file is not the one that was opened");
  }
  if (facts.kind >= device.policy().profile.descriptors.size() || files_.size() >= kMaxFiles)
    return fail("its file does not fit the profile");

  std::shared_ptr<Executor> executor;
  if (device.executors() != nullptr) {
    const auto found = device.executors()->executor_of(presence_of({facts.opener}), kMaxFiles);
    if (!found) return fail(found.error().detail);
    executor = *found;
  }
  const auto& nodes = device.description().nodes;
  const auto node = std::ranges::find(nodes, facts.kind, &DeviceNode::descriptor);
  const auto lock = device.lock();
  FileRef file = TRY(explain(device.open(node == nodes.end() ? any_node(facts.kind) : *node,
                                         facts.access, facts.opener, {}, executor),
                             "opening its file"));
  return files_[facts.id] = std::move(file);
}

const GrantedDevice* Rehearsal::device_of(const Entry& entry) const {
  if (std::holds_alternative<OpenRequest>(entry.request))
    return find_node(gate_.devices(), entry.path).device;
  return gate_.devices()[entry.file.device].get();
}

Result<Verdict> Rehearsal::judge(const Entry& entry) {
  Request request = entry.request;
  const bool opens = std::holds_alternative<OpenRequest>(request);
  const FileRef file = opens ? nullptr : TRY(file_of(entry.file));
  std::visit(
      [&]<class Asked>(Asked& asked) {
        if constexpr (std::is_same_v<Asked, OpenRequest>) {
          asked.path = entry.path;
        } else {
          asked.file = file;
        }
      },
      request);

  Playback tape(entry, opens ? backlogs_.back() : backlogs_[entry.file.device]);
  StandIn caller(*this, entry, tape);
  std::ignore = gate_.submit(request, caller);
  if (!caller.verdict()) tape.put_unused_in_backlog();
  return Verdict{caller.verdict(), tape.lacked_an_answer()};
}

void Rehearsal::follow(const Entry& entry) {
  if (entry.kind == Entry::Kind::kClose && files_.erase(entry.file.id) == 0)
    handles_.erase(entry.file.id);
  if (entry.kind != Entry::Kind::kExit) return;
  if (const auto client = clients_.extract(entry.client)) *client.mapped() = true;
  for (const auto& device : gate_.devices()) {
    if (device->executors() != nullptr) device->executors()->sweep();
  }
}

}  // namespace devgate::trace
