#include "proxy/worker/adoption/fetch_userfaultfd.h"

#include "proxy/os/socket.h"

namespace devgate::adoption {
namespace {

using tracer::Op;

// A message of one byte that carries a descriptor, as it lies at `address` in the sandbox.
struct DescriptorMessage {
  msghdr header;
  iovec data;
  std::array<std::byte, CMSG_LEN(0)> rights;
  int descriptor;
};

SysResult<> send_from_helper(task::PtraceSession& session, StubThread& thread, int socket,
                             int number) {
  const uint64_t address = TRY(thread.put(DescriptorMessage{}));
  const auto at = [&](size_t offset) { return address + offset; };
  const DescriptorMessage message{
      {.msg_iov = pointer_to<iovec>(at(offsetof(DescriptorMessage, data))),
       .msg_iovlen = 1,
       .msg_control = pointer_to(at(offsetof(DescriptorMessage, rights))),
       .msg_controllen = CMSG_LEN(sizeof(int))},
      {pointer_to(address), 1},
      std::bit_cast<std::array<std::byte, CMSG_LEN(0)>>(
          std::array<uint32_t, 4>{CMSG_LEN(sizeof(int)), 0, SOL_SOCKET, SCM_RIGHTS}),
      number};
  TRY(thread.store(address, message));
  TRY(session.inject_fd(socket));
  TRY(session.ask(Op::kSendMessage, {address}));
  return {};
}

// Only a task of the process can create its userfaultfd. A userfaultfd that handles kernel faults
// helps to exploit the kernel, so a helper thread creates it: no tenant can reach its descriptors.
SysResult<os::Userfaultfd> make_in_helper(RemoteProcess& process, task::PtraceSession& session) {
  const os::SocketPair channel = TRY(os::make_channel());
  TRY(session.inject_fd(process.spaces().userfaultfd_device()));
  const int number = low_int(TRY(session.ask(Op::kMakeUserfaultfd)));
  TRY(send_from_helper(session, process.thread(), channel.far.get(), number));
  ::shutdown(channel.near.get(), SHUT_RD);  // the sandbox's own filter can fake the send
  std::byte unused{};
  return os::Userfaultfd::from(TRY(os::receive_message(channel.near.get(), unused)).descriptor);
}

SysResult<std::shared_ptr<const Discards::Source>> make_source(RemoteProcess& process,
                                                               task::PtraceSession& session) {
  const Installation& stub = process.installation();
  auto source = std::make_shared<const Discards::Source>(
      Discards::Source{TRY(make_in_helper(process, session)), process.space().memory->process,
                       stub.code, stub.pages});
  TRY(process.spaces().discards().add(source));
  return source;
}

}  // namespace

SysResult<const os::Userfaultfd*> fetch_userfaultfd(RemoteProcess& process) {
  if (process.spaces().userfaultfd_device() < 0) return fail(ENOSYS);
  auto& made = process.space().userfaultfd;
  if (!made) {
    TRY(process.with_seized_thread(
        [&](task::PtraceSession& session) { made = make_source(process, session); }));
  }
  if (!made || !*made) return fail(ENOSYS);
  return &(**made)->userfaultfd;
}

void report_discards(RemoteProcess& process, Extent piece) {
  if (process.is_traced()) return;  // the tracer sees every call
  if (const auto userfaultfd = fetch_userfaultfd(process)) {
    std::ignore = (*userfaultfd)->report_discards(piece);
  }
}

}  // namespace devgate::adoption
