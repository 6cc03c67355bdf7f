#include "proxy/broker/worker_control.h"

#include "proxy/broker/events/event_log.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate::broker {
namespace {

constexpr std::chrono::seconds kAnswerTime{10};

Result<> expect_success(int error) {
  if (error == EACCES) return fail("only root can record a device that sandboxes can share");
  if (error != 0) return fail("the sandbox's worker refused: " + describe(Errno{error}));
  return {};
}

}  // namespace

Result<int> call_worker(const std::filesystem::path& socket, ipc::WorkerCommand message,
                        int descriptor) {
  const os::UniqueFd worker = TRY(explain(os::connect_to(socket, SOCK_SEQPACKET | SOCK_NONBLOCK),
                                          "connecting to the sandbox's worker"));
  TRY(explain(os::send_message(worker.get(), message, descriptor),
              "connecting to the sandbox's worker"));
  ipc::WorkerReply answer;
  if (!os::wait_readable(worker.get(), kAnswerTime) || !os::receive_message(worker.get(), answer)) {
    return fail("the sandbox's worker does not answer; try again");
  }
  return answer.error;
}

Result<os::UniqueFd> ask_for_trace(const ipc::SandboxDir& dir) {
  os::SocketPair stream = TRY(explain(os::make_stream(), "socketpair"));
  const bool is_brokers = ::access(dir.worker_socket().c_str(), W_OK) == 0;
  TRY(call_worker(is_brokers ? dir.worker_socket() : dir.trace_socket(), ipc::WorkerCommand::kTrace,
                  stream.far.get())
          .and_then(&expect_success));
  return std::move(stream.near);
}

Result<os::UniqueFd> open_audit_log(const ipc::SandboxRecord& sandbox) {
  const std::string& path = sandbox.audit_log;
  if (!path.starts_with('/')) return fail(path + ": not an absolute path");
  const mode_t mode = sandbox.own_audit_log
                          ? events::mode_of_logs_in(std::filesystem::path(path).parent_path())
                          : 0600;
  auto file =
      os::open_without_links(path, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_NONBLOCK, mode);
  if (!file && file.error() == Errno{ELOOP}) {
    return fail(path + ": the audit log's path may hold no symbolic link");
  }
  if (file) std::ignore = os::end_torn_line(file->get());  // the disk may be full
  return explain(std::move(file), path);
}

Result<> reopen_audit_log(const ipc::SandboxDir& dir) {
  const os::UniqueFd log = TRY(open_audit_log(TRY(ipc::read_record(dir))));
  return call_worker(dir.worker_socket(), ipc::WorkerCommand::kMoveLog, log.get())
      .and_then(&expect_success);
}

}  // namespace devgate::broker
