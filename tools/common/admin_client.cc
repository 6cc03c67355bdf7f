// The `Admin` that calls the daemon. It is a loadable module.
#include <grpcpp/create_channel_posix.h>

#include "devgate/v1/admin.grpc.pb.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"
#include "tools/common/admin.h"
#include "tools/common/admin_messages.h"

namespace devgate::common {
namespace {

using Stub = v1::Admin::Stub;
template <class Asked, class Response>
using Method = std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> (Stub::*)(
    grpc::ClientContext*, const Asked&, grpc::CompletionQueue*);

// This limit is for replies that take no work. systemd may have to start the daemon first.
constexpr std::chrono::seconds kAnswerTime{30};
constexpr std::chrono::seconds kBetweenProbes{5};

tl::unexpected<Error> no_answer(const std::string& socket, const std::string& cause) {
  return fail("devgated does not answer at " + socket + ": " + cause);
}

tl::unexpected<Error> timed_out(const std::string& socket) {
  return no_answer(socket, "it has been silent for " + std::to_string(kAnswerTime.count()) + " s");
}

template <class Messages>
auto from_messages(const Messages& messages) {
  std::vector<decltype(from_message(messages[0]))> values;
  values.reserve(static_cast<size_t>(messages.size()));
  for (const auto& message : messages) values.push_back(from_message(message));
  return values;
}

class DaemonClient final : public Admin {
 public:
  DaemonClient(std::string socket, os::UniqueFd connection)
      : socket_(std::move(socket)),
        stub_(grpc::CreateInsecureChannelFromFd("devgated", connection.release())) {}

  Result<broker::SandboxState> create(const broker::SandboxRequest& request) override {
    return from_message(TRY(call(&Stub::AsyncCreateSandbox, to_message(request))));
  }

  // The daemon hands the devices over by itself.
  Lines finish(const broker::SandboxState& /*sandbox*/,
               const broker::SandboxRequest& /*request*/) override {
    return {};
  }

  Result<std::vector<broker::SandboxState>> sandboxes() override {
    return from_messages(TRY(call(&Stub::AsyncListSandboxes, {})).sandboxes());
  }

  Result<Lines> revoke(const std::string& sandbox) override {
    v1::DestroySandboxRequest asked;
    asked.set_id(sandbox);
    const auto response = TRY(call(&Stub::AsyncDestroySandbox, asked));
    return Lines(response.problems().begin(), response.problems().end());
  }

  Result<std::vector<lease::DeviceStatus>> devices() override {
    return from_messages(TRY(call(&Stub::AsyncListInventory, {})).devices());
  }

  Result<Lines> reset(const std::string& spec, bool new_tenant) override {
    v1::ResetDeviceRequest asked;
    asked.set_device(spec);
    asked.set_new_tenant(new_tenant);
    const auto response = TRY(call(&Stub::AsyncResetDevice, asked));
    return Lines(response.devices().begin(), response.devices().end());
  }

  Result<lease::DrainProgress> drain(const std::string& spec, bool only_watch) override {
    v1::DrainRequest asked;
    asked.set_device(spec);
    asked.set_only_watch(only_watch);
    return from_message(TRY(call(&Stub::AsyncDrain, asked)));
  }

  Result<bool> resume(const std::string& spec) override {
    v1::ResumeRequest asked;
    asked.set_device(spec);
    return TRY(call(&Stub::AsyncResume, asked)).was_drained();
  }

  Result<Lines> quarantine(const std::string& spec, const std::string& reason) override {
    v1::QuarantineDeviceRequest asked;
    asked.set_device(spec);
    asked.set_reason(reason);
    const auto response = TRY(call(&Stub::AsyncQuarantineDevice, asked));
    return Lines(response.devices().begin(), response.devices().end());
  }

  Result<broker::ReloadResult> reload(bool dry_run) override {
    v1::ReloadRequest asked;
    asked.set_dry_run(dry_run);
    return from_message(TRY(call(&Stub::AsyncReload, asked)));
  }

  Result<std::string> audit_dir() override {
    return TRY(call(&Stub::AsyncGetSettings, {})).audit_dir();
  }

 private:
  bool is_alive() {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kAnswerTime);
    v1::GetSettingsResponse ignored;
    return stub_.GetSettings(&context, {}, &ignored).error_code() != grpc::DEADLINE_EXCEEDED;
  }

  // A hand-over can take an hour, so a call has no deadline while the daemon shows signs of life.
  template <class Asked, class Response>
  Result<Response> call(Method<Asked, Response> method, const Asked& asked) {
    grpc::CompletionQueue queue;
    grpc::ClientContext context;
    Response response;
    grpc::Status status;
    const auto reader = (stub_.*method)(&context, asked, &queue);
    void* tag = &context;
    reader->Finish(&response, &status, tag);
    bool given_up = false;
    for (bool ok = false;
         queue.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + kBetweenProbes) ==
         grpc::CompletionQueue::TIMEOUT;) {
      given_up = given_up || !is_alive();
      if (given_up) context.TryCancel();
    }
    if (given_up && !status.ok()) return timed_out(socket_);
    switch (status.error_code()) {
      case grpc::OK:
        return response;
      case grpc::FAILED_PRECONDITION:
      case grpc::NOT_FOUND:
      case grpc::PERMISSION_DENIED:
        return fail(status.error_message());
      case grpc::UNIMPLEMENTED:
        return fail("devgated at " + socket_ + " is of an older release; restart it");
      default:
        return fail("devgated at " + socket_ + ": " + status.error_message());
    }
  }

  std::string socket_;
  Stub stub_;
};

// The daemon closes a refused connection without saying why, so this names the likely causes.
tl::unexpected<Error> refused(const std::string& socket, const std::string& other_cause,
                              const std::string& how) {
  if (::geteuid() == 0) return no_answer(socket, how);
  return fail("devgated at " + socket + " does not admit uid " + std::to_string(::geteuid()) +
              ", which is not mapped to a tenant " + other_cause + ": " + how);
}

Result<std::unique_ptr<Admin>> connect(const std::string& socket) {
  auto connected = os::connect_to(socket, SOCK_STREAM | SOCK_NONBLOCK);
  if (!connected) {
    const std::string cause = describe(connected.error());
    if (connected.error() != Errno{EACCES}) return no_answer(socket, cause);
    return refused(socket, "or else no daemon is running", cause);
  }
  os::UniqueFd connection = std::move(*connected);
  // An HTTP/2 server speaks first.
  if (!os::wait_readable(connection.get(), kAnswerTime)) return timed_out(socket);
  if (char first = 0; ::recv(connection.get(), &first, 1, MSG_PEEK) != 1)
    return refused(socket, "or has too many connections", "it closed the connection");
  return std::make_unique<DaemonClient>(socket, std::move(connection));
}

}  // namespace

const ConnectToDaemon kConnectToDaemon = &connect;

}  // namespace devgate::common
