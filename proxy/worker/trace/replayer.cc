#include "proxy/worker/trace/replayer.h"

#include "policy/base/cast.h"
#include "proxy/os/waiting.h"
#include "proxy/worker/backend/backends.h"
#include "proxy/worker/trace/format.h"
#include "proxy/worker/trace/logged_driver.h"
#include "proxy/worker/trace/null_driver.h"

namespace devgate::trace {
namespace {

// As many as a policy can allow.
constexpr size_t kMaxFiles = size_t{1} << 20;

SysResult<std::shared_ptr<gate::Executor>> make_executor(const policy::Profile& profile,
                                                         const gate::ClientLiveness& client) {
  return with_reply_log(make_null_executor(client.process), profile, [] {});
}

// A file that an ioctl returned has no node, so each kind gets a made-up one.
drivers::DeviceNode any_node(size_t kind) {
  return {.path = std::to_string(kind), .descriptor = kind};
}

Result<> check_nodes(const drivers::Device& device, const policy::Profile& profile) {
  const auto is_known = [&](const drivers::DeviceNode& node) {
    return node.descriptor < profile.descriptors.size();
  };
  if (!device.nodes.empty() && std::ranges::all_of(device.nodes, is_known)) return {};
  return fail(device.name + ": its nodes do not fit profile " + profile.name);
}

}  // namespace

// A caller that repeats the entry's replies. Where the entry has none, it supplies zeros at any
// address, and an eventfd for any descriptor.
class Replayer::ReplayCaller final : public gate::Caller {
 public:
  ReplayCaller(Replayer& replayer, const Entry& entry, Playback& reply_log)
      : replayer_(replayer), entry_(entry), reply_log_(reply_log) {}

  const Checked<Rule>& verdict() const { return verdict_; }

  Checked<pid_t> process() override {
    if (!process_) {
      const Reply* reply = TRY(recall({Topic::kProcess}, rules::kUnavailable));
      process_ = reply == nullptr ? entry_.file.opener : low_int(reply->value);
    }
    return *process_;
  }

  Checked<gate::ClientLiveness> liveness() override {
    const Reply* reply = TRY(recall({Topic::kLiveness}, rules::kUnavailable));
    return replayer_.liveness_of({TRY(process()), reply == nullptr ? 0 : reply->value});
  }

  Checked<> read(uint64_t address, std::span<std::byte> to) override {
    const Reply* reply = TRY(recall({Topic::kRead, address, to.size()}, rules::kBadAddress));
    std::ranges::fill(to, std::byte{0});
    if (reply != nullptr && reply->bytes.size() == to.size())
      std::ranges::copy(text_bytes(reply->bytes), to.begin());
    return {};
  }

  Checked<> probe(uint64_t address) override {
    TRY(recall({Topic::kProbe, address}, rules::kBadAddress));
    return {};
  }

  Checked<drivers::DmaMemory> share(Extent range, Access /*access*/) override {
    TRY(recall({Topic::kShare, range.start, range.length()}, rules::kBadAddress));
    return drivers::DmaMemory{range.start};
  }

  Checked<os::UniqueFd> dup_fd(int number, policy::DescriptorIn::Type /*type*/) override {
    TRY(recall({Topic::kDupFd, as_register(number)}, rules::kBadDescriptor));
    return gate::or_refuse(os::make_eventfd(), rules::kUnavailable, "eventfd");
  }

  Checked<gate::FileRef> find_file(int number) override {
    const Reply* reply =
        TRY(recall({Topic::kFindFile, as_register(number)}, rules::kBadDescriptor));
    if (const auto info =
            decode_file_info(reply == nullptr ? "" : std::string_view(reply->bytes))) {
      if (auto file = replayer_.file_of(*info)) return std::move(*file);
    }
    return refuse(rules::kBadDescriptor, "fd=" + std::to_string(number));
  }

  SysResult<int64_t> receive(gate::FileRef file) override {
    if (entry_.made != 0) replayer_.files_[entry_.made] = std::move(file);
    return 0;
  }

  Checked<int64_t> receive(const gate::MapRequest& /*request*/, gate::MappingPlan plan) override {
    return gate::from_driver(receive(0, {std::move(plan.handle), {}}));
  }

  SysResult<int64_t> receive(uint64_t /*bytes*/, gate::Allowance allowance) override {
    if (entry_.made != 0) replayer_.handles_[entry_.made] = std::move(allowance);
    return 0;
  }

  // The request is forwarded only if that changes the state of the gate or a guard. A request that
  // was refused in the trace changed nothing.
  bool on_allowed(const Rule& rule) override {
    verdict_ = rule;
    reply_log_.pass_verdict();
    return !entry_.refused && has_effects();
  }

  void on_refused(const Refusal& refusal) override { verdict_ = tl::unexpected(refusal); }

  std::chrono::steady_clock::time_point now() override {
    return std::chrono::steady_clock::time_point(std::chrono::nanoseconds(entry_.nanoseconds));
  }

  Checked<> write(uint64_t /*address*/, std::span<const std::byte> /*from*/) override { return {}; }

  SysResult<int64_t> wait_for(const std::function<SysResult<int64_t>()>& call) override {
    return call();
  }

 private:
  Checked<const Reply*> recall(const Query& query, const Rule& if_it_failed) {
    const Reply* reply = reply_log_.recall(query);
    if (reply == nullptr || reply->error == 0) return reply;
    return refuse(if_it_failed.with(reply->error), entry_.detail);
  }

  bool has_effects() const {
    if (entry_.made != 0 || std::holds_alternative<gate::OpenRequest>(entry_.request)) return true;
    const gate::GrantedDevice& device = *replayer_.device_of(entry_);
    if (const auto* asked = std::get_if<gate::IoctlRequest>(&entry_.request)) {
      return !device.policy().profile.find_ioctl(entry_.file.kind, asked->request)->buffers;
    }
    const auto is_guarded = [](const policy::Region& region) {
      return region.io == policy::Region::Io::kGuard;
    };
    return std::holds_alternative<gate::TransferRequest>(entry_.request) &&
           std::ranges::any_of(device.policy().profile.regions, is_guarded);
  }

  Replayer& replayer_;
  const Entry& entry_;
  Playback& reply_log_;
  std::optional<pid_t> process_;
  Checked<Rule> verdict_;
};

Replayer::Replayer(os::UniqueFd nowhere)
    : model_host_(backend::make_model_host()),
      audit_(std::move(nowhere), "", counters_),
      gate_(audit_, &make_executor, "", nullptr) {}

Result<std::unique_ptr<Replayer>> Replayer::make(const ipc::SandboxRecord& sandbox,
                                                 const policy::Catalog& catalog, Devices devices) {
  os::UniqueFd nowhere = TRY(explain(os::open_file("/dev/null", O_WRONLY), "/dev/null"));
  std::unique_ptr<Replayer> replayer(new Replayer(std::move(nowhere)));
  for (const drivers::Device& device : sandbox.devices) {
    const policy::Policy* policy = catalog.find(device.profile);
    if (policy == nullptr)
      return fail("no profile " + device.profile + "; name its directory with --profiles");
    const policy::Profile& profile = policy->profile;
    TRY(check_nodes(device, profile));
    drivers::Device with_every_kind = device;
    for (size_t kind = 0; kind < profile.descriptors.size(); ++kind)
      with_every_kind.nodes.push_back(any_node(kind));
    std::unique_ptr<drivers::Backend> backend = make_null_backend();
    if (devices == Devices::kModels && !device.model.empty() && !profile.executor)
      backend = TRY(backend::make_backend(device, *replayer->model_host_));
    TRY(replayer->gate_.grant(device, *policy,
                              with_reply_log(std::move(backend), profile, with_every_kind)));
  }
  replayer->backlogs_.resize(sandbox.devices.size() + 1);
  return replayer;
}

gate::ClientLiveness Replayer::liveness_of(Client client) {
  Ended& ended = clients_[client];
  if (!ended) ended = std::make_shared<std::atomic<bool>>();
  return {client.process, ended.get(), [ended] { return ended->load(); }};
}

// The file may have been opened before the trace began, or the replay may have refused its open.
Result<gate::FileRef> Replayer::file_of(const FileInfo& info) {
  if (info.device >= gate_.devices().size()) return fail("it names no device of its sandbox");
  gate::GrantedDevice& device = *gate_.devices()[info.device];
  if (const auto found = files_.find(info.id); found != files_.end()) {
    const gate::FileRef& file = found->second;
    if (&file->device() == &device && file->kind() == info.kind) return file;
    return fail("its file is not the one that was opened");
  }
  if (info.kind >= device.policy().profile.descriptors.size() || files_.size() >= kMaxFiles)
    return fail("its file does not fit the profile");

  std::shared_ptr<gate::Executor> executor;
  if (device.executors() != nullptr) {
    const auto found = device.executors()->executor_of(liveness_of({info.opener}), kMaxFiles);
    if (!found) return fail(found.error().detail);
    executor = *found;
  }
  const auto& nodes = device.description().nodes;
  const auto node = std::ranges::find(nodes, info.kind, &drivers::DeviceNode::descriptor);
  const auto lock = device.lock();
  gate::FileRef file = TRY(
      explain(device.open(node == nodes.end() ? any_node(info.kind) : *node,
                          {.access = info.access, .process = info.opener, .executor = executor}),
              "opening its file"));
  return files_[info.id] = std::move(file);
}

const gate::GrantedDevice* Replayer::device_of(const Entry& entry) const {
  if (std::holds_alternative<gate::OpenRequest>(entry.request))
    return gate::find_node(gate_.devices(), entry.path).device;
  return gate_.devices()[entry.file.device].get();
}

Result<Verdict> Replayer::replay(const Entry& entry) {
  gate::Request request = entry.request;
  const bool opens = std::holds_alternative<gate::OpenRequest>(request);
  const gate::FileRef file = opens ? nullptr : TRY(file_of(entry.file));
  std::visit(
      [&]<class Asked>(Asked& asked) {
        if constexpr (std::is_same_v<Asked, gate::OpenRequest>) {
          asked.path = entry.path;
        } else {
          asked.file = file;
        }
      },
      request);

  Playback reply_log(entry, opens ? backlogs_.back() : backlogs_[entry.file.device]);
  ReplayCaller caller(*this, entry, reply_log);
  std::ignore = gate_.submit(request, caller);
  if (!caller.verdict()) reply_log.put_unused_in_backlog();
  return Verdict{caller.verdict(), reply_log.lacked_a_reply()};
}

void Replayer::follow(const Entry& entry) {
  if (entry.kind == Entry::Kind::kClose && files_.erase(entry.file.id) == 0)
    handles_.erase(entry.file.id);
  if (entry.kind != Entry::Kind::kExit) return;
  if (const auto client = clients_.extract(entry.client)) *client.mapped() = true;
  for (const auto& device : gate_.devices()) {
    if (device->executors() != nullptr) device->executors()->sweep();
  }
}

}  // namespace devgate::trace
