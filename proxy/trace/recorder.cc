#include "proxy/trace/recorder.h"

#include "proxy/gate/open_file.h"
#include "proxy/os/socket.h"
#include "proxy/trace/format.h"
#include "proxy/trace/recording.h"
#include "proxy/trace/taped_driver.h"

namespace devgate::trace {
namespace {

constexpr size_t kMaxReaders = 8;
constexpr std::chrono::seconds kLongestStall{5};

}  // namespace

Recorder::Recorder(const SandboxRecord& sandbox)
    : sandbox_{.id = sandbox.id,
               .devices = sandbox.devices,
               .tenant = sandbox.tenant,
               .container = sandbox.container,
               .policy_digest = sandbox.policy_digest,
               .caller = sandbox.caller} {}

SysResult<> Recorder::add_reader(UniqueFd socket) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(readers_, [](const UniqueFd& reader) { return has_hung_up(reader.get()); });
  if (readers_.size() == kMaxReaders) return fail(EBUSY);
  has_readers_ = true;  // first, so that a request is either recorded or has been seen
  const Header header{sandbox_, !has_seen_a_request_, time_now(),
                      as_register(std::chrono::steady_clock::now().time_since_epoch().count())};
  TRY(send_within(socket.get(), std::string(kSignature) + encode(header), kLongestStall));
  readers_.push_back(std::move(socket));
  return {};
}

void Recorder::write(const Entry& entry) {
  if (!has_readers_) return;
  const std::string frame = encode(entry);
  const std::scoped_lock lock(mutex_);
  std::erase_if(readers_, [&](const UniqueFd& reader) {
    return !send_within(reader.get(), frame, kLongestStall) || entry.kind == Entry::Kind::kEnd;
  });
  has_readers_ = !readers_.empty();
}

void Recorder::finish() { write({.kind = Entry::Kind::kEnd}); }

std::unique_ptr<Caller> Recorder::attend(const Request& request, Caller& caller) {
  if (!has_seen_a_request_) has_seen_a_request_ = true;
  return has_readers_ ? record_request(request, caller, *this) : nullptr;
}

void Recorder::closing(const OpenFile& file) {
  write({.kind = Entry::Kind::kClose, .file = {.id = file.id()}});
}

uint64_t Recorder::follow(Charge& charge) {
  const uint64_t id = ++last_handle_;
  charge.carry({this, [id](Recorder* self) {
                  self->write({.kind = Entry::Kind::kClose, .file = {.id = id}});
                }});
  return id;
}

Client Recorder::client_of(const Presence& presence) {
  if (presence.connection == nullptr) return {presence.process};
  const std::scoped_lock lock(mutex_);
  return {presence.process,
          connections_.try_emplace(presence.connection, connections_.size() + 1).first->second};
}

MakeExecutor Recorder::watching(MakeExecutor make) {
  return [this, make = std::move(make)](
             const Profile& profile,
             const Presence& presence) -> SysResult<std::shared_ptr<Executor>> {
    auto executor = TRY(make(profile, presence));
    return taped(std::move(executor), profile, [this, client = client_of(presence)] {
      write({.kind = Entry::Kind::kExit, .client = client});
    });
  };
}

}  // namespace devgate::trace
