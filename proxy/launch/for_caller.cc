#include "proxy/launch/for_caller.h"

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "proxy/escort/protocol.h"
#include "proxy/launch/start.h"
#include "proxy/launch/surroundings.h"
#include "proxy/os/waiting.h"

namespace devgate {
namespace {

constexpr std::chrono::seconds kPatience{10};
constexpr size_t kLongestOptions = size_t{8} << 20;

// The broker sends this, along with the launch socket.
struct Assignment {
  uid_t caller = 0;
  std::array<char, PATH_MAX> folder{};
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
    const Received received = TRY(explain(receive_message(connection, part), what));
    TRY(explain(sys(::dup2(received.descriptor.get(), stream)), what));
  }
  const Received received = TRY(explain(receive_message(connection, part), what));
  ::umask(part.umask);
  return decode_launch_options(
      TRY(explain(read_all(received.descriptor.get(), kLongestOptions), what)));
}

Result<Launched> launch_for(const SandboxFolder& folder, int connection, const Peer& peer) {
  Started started =
      TRY(start_init(folder, {.user = peer.user,
                              .descriptors = {connection},
                              .patience = kPatience,
                              .prepare = [&](const EnterUserNamespace& enter) -> Result<Prepared> {
                                Root root = TRY(Root::of(folder));
                                TRY(take_on_surroundings(peer));
                                TRY(enter(peer.user));
                                return Prepared{std::move(root), TRY(receive_options(connection))};
                              }}));
  // We connect only now, since the supervisor waits for as long as root's launcher is silent.
  UniqueFd escort = TRY(connect_to_escort(folder));
  TRY(attach_and_run(started, escort.get()));
  return Launched{std::move(escort), std::move(started.channel)};
}

// Under systemd, a unit of its own keeps the daemon's restrictions from the user's program.
Result<UniqueFd> reach_launcher() {
  if (const char* socket = ::secure_getenv("DEVGATE_LAUNCH_SOCKET"))
    return explain(connect_to(socket, SOCK_SEQPACKET), socket);
  const std::string program = TRY(find_program("devgate-launch"));
  SocketPair channel = TRY(explain(make_channel(), "socketpair"));
  TRY(explain(spawn(program, std::array{channel.far.get()}), program));
  return std::move(channel.near);
}

}  // namespace

Result<> start_launcher(const SandboxFolder& folder, uid_t caller) {
  if (::geteuid() != 0) return fail("only a daemon that is root can run another user's command");
  const UniqueFd socket = TRY(explain(listen_at(folder.launch_socket(), SOCK_SEQPACKET, 0666),
                                      folder.launch_socket().native()));
  Assignment assignment{caller};
  copy_text(folder.path.native(), assignment.folder);
  return explain(send_message(TRY(reach_launcher()).get(), assignment, socket.get()),
                 "connecting to devgate-launch");
}

Result<Launched> ask_to_launch(const SandboxFolder& folder, const LaunchOptions& options) {
  const char* what = "connecting to devgate-launch";
  const UniqueFd launcher = TRY(explain(connect_to(folder.launch_socket(), SOCK_SEQPACKET), what));
  const UniqueFd encoded = TRY(explain(memfd_holding(encode(options)), "memfd"));
  const Part part{::umask(0)};
  ::umask(part.umask);
  // Errors are ignored here: if the launcher has given up, its reply says why.
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, encoded.get()})
    std::ignore = send_message(launcher.get(), part, descriptor);
  Launched launched;
  for (UniqueFd* wanted : {&launched.escort, &launched.init}) {
    Outcome outcome;
    *wanted = TRY(explain(receive_past_reset(launcher.get(), outcome), what)).descriptor;
    if (!*wanted) return fail(text_of(outcome.cause));
  }
  return launched;
}

Result<> launch_for_caller(int broker) {
  Assignment assignment;
  UniqueFd socket =
      TRY(explain(receive_message(UniqueFd(broker).get(), assignment), "the broker")).descriptor;
  if (!wait_readable(socket.get(), kPatience)) return {};
  const UniqueFd connection = TRY(explain(accept_from(socket.get()), "accept"));
  socket = {};
  const Peer peer = TRY(explain(peer_at(connection.get()), "SO_PEERCRED"));
  if (peer.user.uid != assignment.caller) return fail("the sandbox belongs to another user");
  const Result<Launched> launched =
      launch_for({text_of(assignment.folder)}, connection.get(), peer);
  Outcome outcome;
  if (!launched) {
    copy_text(launched.error().message, outcome.cause);
    return explain(send_message(connection.get(), outcome), "answering the user");
  }
  for (const int descriptor : {launched->escort.get(), launched->init.get()})
    TRY(explain(send_message(connection.get(), outcome, descriptor), "answering the user"));
  return {};
}

}  // namespace devgate
