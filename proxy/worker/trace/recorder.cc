#include "proxy/worker/trace/recorder.h"

#include "proxy/os/socket.h"
#include "proxy/worker/gate/open_file.h"
#include "proxy/worker/trace/format.h"
#include "proxy/worker/trace/logged_driver.h"
#include "proxy/worker/trace/recording.h"

namespace devgate::trace {
namespace {

constexpr size_t kMaxReaders = 8;
constexpr std::chrono::seconds kLongestStall{5};

}  // namespace

Recorder::Recorder(const ipc::SandboxRecord& sandbox)
    : sandbox_{.id = sandbox.id,
               .devices = sandbox.devices,
               .tenant = sandbox.tenant,
               .container = sandbox.container,
               .policy_digest = sandbox.policy_digest,
               .caller = sandbox.caller} {}

SysResult<> Recorder::add_reader(os::UniqueFd socket) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(readers_, [](const os::UniqueFd& reader) { return os::has_hung_up(reader.get()); });
  if (readers_.size() == kMaxReaders) return fail(EBUSY);
  has_readers_ = true;  // first, so that a request is either recorded or has been seen
  const Header header{sandbox_, !has_seen_a_request_, os::time_now(),
                      as_register(std::chrono::steady_clock::now().time_since_epoch().count())};
  TRY(os::send_within(socket.get(), std::string(kSignature) + encode(header), kLongestStall));
  readers_.push_back(std::move(socket));
  return {};
}

void Recorder::write(const Entry& entry) {
  if (!has_readers_) return;
  const std::string frame = encode(entry);
  const std::scoped_lock lock(mutex_);
  std::erase_if(readers_, [&](const os::UniqueFd& reader) {
    return !os::send_within(reader.get(), frame, kLongestStall) || entry.kind == Entry::Kind::kEnd;
  });
  has_readers_ = !readers_.empty();
}

void Recorder::finish() { write({.kind = Entry::Kind::kEnd}); }

std::unique_ptr<gate::Caller> Recorder::observe(const gate::Request& request,
                                                gate::Caller& caller) {
  if (!has_seen_a_request_) has_seen_a_request_ = true;
  return has_readers_ ? record_request(request, caller, *this) : nullptr;
}

void Recorder::closing(const gate::OpenFile& file) {
  write({.kind = Entry::Kind::kClose, .file = {.id = file.id()}});
}

uint64_t Recorder::follow(Charge& charge) {
  const uint64_t id = ++last_handle_;
  charge.carry({this, [id](Recorder* self) {
                  self->write({.kind = Entry::Kind::kClose, .file = {.id = id}});
                }});
  return id;
}

Client Recorder::client_of(const gate::ClientLiveness& liveness) {
  if (liveness.connection == nullptr) return {liveness.process};
  const std::scoped_lock lock(mutex_);
  return {liveness.process,
          connections_.try_emplace(liveness.connection, connections_.size() + 1).first->second};
}

gate::MakeExecutor Recorder::watching(gate::MakeExecutor make) {
  return [this, make = std::move(make)](
             const policy::Profile& profile,
             const gate::ClientLiveness& liveness) -> SysResult<std::shared_ptr<gate::Executor>> {
    auto executor = TRY(make(profile, liveness));
    return with_reply_log(std::move(executor), profile, [this, client = client_of(liveness)] {
      write({.kind = Entry::Kind::kExit, .client = client});
    });
  };
}

}  // namespace devgate::trace
