#include "proxy/launch/for_peer.h"

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "proxy/ipc/supervisor_protocol.h"
#include "proxy/launch/peer_context.h"
#include "proxy/launch/start.h"
#include "proxy/os/waiting.h"

namespace devgate::launch {
namespace {

constexpr std::chrono::seconds kTimeout{10};
constexpr size_t kLongestOptions = size_t{8} << 20;

// The broker sends this, along with the launch socket.
struct LaunchJob {
  uid_t peer_uid = 0;
  std::array<char, PATH_MAX> dir{};
};

// The user sends four of these: one for each standard stream, and one with the encoded options.
struct Part {
  mode_t umask = 0;
};

// The user gets two of these, with the supervisor's connection and init's channel, or one error.
struct Outcome {
  std::array<char, kPageSize> cause{};
};

template <size_t Size>
void copy_text(std::string_view text, std::array<char, Size>& room) {
  std::ranges::copy(text.substr(0, Size - 1), room.begin());
}

template <size_t Size>
std::string text_of(const std::array<char, Size>& room) {
  return {room.begin(), std::ranges::find(room, '\0')};
}

// This runs as the user, in the sandbox's user namespace.
Result<LaunchOptions> receive_options(int connection) {
  const char* what = "reading the request to launch";
  Part part;
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    const os::Received received = TRY(explain(os::receive_message(connection, part), what));
    TRY(explain(sys(::dup2(received.descriptor.get(), stream)), what));
  }
  const os::Received received = TRY(explain(os::receive_message(connection, part), what));
  ::umask(part.umask);
  return decode_launch_options(
      TRY(explain(os::read_all(received.descriptor.get(), kLongestOptions), what)));
}

Result<Launched> launch_for(const ipc::SandboxDir& dir, int connection, const Peer& peer) {
  Started started =
      TRY(start_init(dir, {.user = peer.user,
                           .descriptors = {connection},
                           .timeout = kTimeout,
                           .prepare = [&](const EnterUserNamespace& enter) -> Result<Prepared> {
                             Root root = TRY(Root::of(dir));
                             TRY(inherit_peer_context(peer));
                             TRY(enter(peer.user));
                             return Prepared{std::move(root), TRY(receive_options(connection))};
                           }}));
  // We connect only now, since the supervisor waits for as long as root's launcher is silent.
  os::UniqueFd supervisor = TRY(ipc::connect_to_supervisor(dir));
  TRY(attach_and_run(started, supervisor.get()));
  return Launched{std::move(supervisor), std::move(started.channel)};
}

// Under systemd, a unit of its own keeps the daemon's restrictions from the user's program.
Result<os::UniqueFd> reach_launcher() {
  if (const char* socket = ::secure_getenv("DEVGATE_LAUNCH_SOCKET"))
    return explain(os::connect_to(socket, SOCK_SEQPACKET), socket);
  const std::string program = TRY(os::find_program("devgate-launch"));
  os::SocketPair channel = TRY(explain(os::make_channel(), "socketpair"));
  TRY(explain(os::spawn(program, std::array{channel.far.get()}), program));
  return std::move(channel.near);
}

}  // namespace

Result<> start_launcher(const ipc::SandboxDir& dir, uid_t peer_uid) {
  if (::geteuid() != 0) return fail("only a daemon that is root can run another user's command");
  const os::UniqueFd socket = TRY(explain(os::listen_at(dir.launch_socket(), SOCK_SEQPACKET, 0666),
                                          dir.launch_socket().native()));
  LaunchJob job{peer_uid};
  copy_text(dir.path.native(), job.dir);
  return explain(os::send_message(TRY(reach_launcher()).get(), job, socket.get()),
                 "connecting to devgate-launch");
}

Result<Launched> ask_to_launch(const ipc::SandboxDir& dir, const LaunchOptions& options) {
  const char* what = "connecting to devgate-launch";
  const os::UniqueFd launcher =
      TRY(explain(os::connect_to(dir.launch_socket(), SOCK_SEQPACKET), what));
  const os::UniqueFd encoded = TRY(explain(os::memfd_holding(encode(options)), "memfd"));
  const Part part{::umask(0)};
  ::umask(part.umask);
  // Errors are ignored here: if the launcher has given up, its reply says why.
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, encoded.get()})
    std::ignore = os::send_message(launcher.get(), part, descriptor);
  Launched launched;
  for (os::UniqueFd* wanted : {&launched.supervisor, &launched.init}) {
    Outcome outcome;
    *wanted = TRY(explain(receive_past_reset(launcher.get(), outcome), what)).descriptor;
    if (!*wanted) return fail(text_of(outcome.cause));
  }
  return launched;
}

Result<> launch_for_peer(int broker) {
  LaunchJob job;
  os::UniqueFd socket =
      TRY(explain(os::receive_message(os::UniqueFd(broker).get(), job), "the broker")).descriptor;
  if (!os::wait_readable(socket.get(), kTimeout)) return {};
  const os::UniqueFd connection = TRY(explain(os::accept_from(socket.get()), "accept"));
  socket = {};
  const Peer peer = TRY(explain(peer_at(connection.get()), "SO_PEERCRED"));
  if (peer.user.uid != job.peer_uid) return fail("the sandbox belongs to another user");
  const Result<Launched> launched = launch_for({text_of(job.dir)}, connection.get(), peer);
  Outcome outcome;
  if (!launched) {
    copy_text(launched.error().message, outcome.cause);
    return explain(os::send_message(connection.get(), outcome), "answering the user");
  }
  for (const int descriptor : {launched->supervisor.get(), launched->init.get()})
    TRY(explain(os::send_message(connection.get(), outcome, descriptor), "answering the user"));
  return {};
}

}  // namespace devgate::launch
