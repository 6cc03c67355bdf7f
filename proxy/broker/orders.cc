#include "proxy/broker/orders.h"

#include "proxy/events/event_log.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate {
namespace {

constexpr std::chrono::seconds kAnswerTime{10};

Result<> expect_success(int error) {
  if (error == EACCES) return fail("only root can record a device that sandboxes can share");
  if (error != 0) return fail("the sandbox's worker refused: " + describe(Errno{error}));
  return {};
}

}  // namespace

Result<int> give_order(const std::filesystem::path& socket, Order order, int descriptor) {
  const UniqueFd worker = TRY(explain(connect_to(socket, SOCK_SEQPACKET | SOCK_NONBLOCK),
                                      "connecting to the sandbox's worker"));
  TRY(explain(send_message(worker.get(), order, descriptor), "connecting to the sandbox's worker"));
  OrderAnswer answer;
  if (!wait_readable(worker.get(), kAnswerTime) || !receive_message(worker.get(), answer)) {
    return fail("the sandbox's worker does not answer; try again");
  }
  return answer.error;
}

Result<UniqueFd> ask_for_trace(const SandboxFolder& folder) {
  SocketPair stream = TRY(explain(make_stream(), "socketpair"));
  const bool is_brokers = ::access(folder.order_socket().c_str(), W_OK) == 0;
  TRY(give_order(is_brokers ? folder.order_socket() : folder.trace_socket(), Order::kTrace,
                 stream.far.get())
          .and_then(&expect_success));
  return std::move(stream.near);
}

Result<UniqueFd> open_audit_log(const SandboxRecord& sandbox) {
  const std::string& path = sandbox.audit_log;
  if (!path.starts_with('/')) return fail(path + ": not an absolute path");
  const mode_t mode =
      sandbox.own_audit_log ? mode_of_logs_in(std::filesystem::path(path).parent_path()) : 0600;
  auto file = open_without_links(path, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_NONBLOCK, mode);
  if (!file && file.error() == Errno{ELOOP}) {
    return fail(path + ": the audit log's path may hold no symbolic link");
  }
  if (file) std::ignore = end_torn_line(file->get());  // the disk may be full
  return explain(std::move(file), path);
}

Result<> reopen_audit_log(const SandboxFolder& folder) {
  const UniqueFd log = TRY(open_audit_log(TRY(read_record(folder))));
  return give_order(folder.order_socket(), Order::kMoveLog, log.get()).and_then(&expect_success);
}

}  // namespace devgate
