#include "proxy/worker/frontend/ring/frontend.h"

#include <fmt/format.h>

#include <chrono>
#include <cstring>
#include <thread>

#include "proxy/os/files.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"
#include "proxy/worker/frontend/ring/device_list.h"

namespace devgate::frontend {

using ring::ControlOp;

Checked<RingFrontend::NewRing> RingFrontend::make_ring(std::shared_ptr<Connection> connection,
                                                       uint64_t version) {
  if (version != ring::kVersion) {
    return refuse(rules::kMalformed.with(EPROTO), fmt::format("ring version {}", version));
  }
  Charge charge = TRY(rings_.take(1));
  const auto make = [&]() -> SysResult<NewRing> {
    os::UniqueFd memfd = TRY(os::make_memfd("devgate-ring", sizeof(ring::Ring)));
    os::Mapping memory = TRY(os::Mapping::shared(memfd.get(), 0, sizeof(ring::Ring), kReadWrite));
    auto server = std::make_shared<RingServer>(gate_, find_proxy_fd_, std::move(connection),
                                               std::move(memory), std::move(charge));
    TRY(server->start());
    return NewRing{std::move(server), std::move(memfd)};
  };
  return gate::or_refuse(make(), rules::kUnavailable, "making a ring");
}

// Nothing reports when such a process exits or execs, so each call removes the stale rings.
SysResult<os::UniqueFd> RingFrontend::open_for(pid_t process, pid_t inner_pid, uint64_t version) {
  if (version != ring::kVersion) return fail(EPROTO);  // clients also use this as a liveness check
  const std::scoped_lock lock(mutex_);
  std::erase_if(of_processes_, [&](const auto& entry) {
    if (entry.first != process && os::same_address_space(entry.first, entry.first)) return false;
    entry.second->stop();
    return true;
  });
  auto made = make_ring(Connection::without_handles(process, inner_pid), version);
  if (!made) return fail(made.error().rule.error);
  of_processes_[process] = made->server;
  return std::move(made->memfd);
}

Checked<os::UniqueFd> RingFrontend::allocate(const ring::RequestMessage& request,
                                             ring::ReplyMessage& answer, Connection& connection) {
  const gate::FileRef file = connection.find<gate::OpenFile>(request.handle);
  if (!file) return bad_handle(request.handle);
  const uint64_t bytes = request.op == ControlOp::kBuffer ? request.value : 0;
  if (request.op == ControlOp::kBuffer && bytes == 0) return refuse(rules::kMalformed, "size=0");
  MessageCaller caller(connection, nullptr);
  answer.result = TRY(gate_.submit(gate::AllocateRequest{file, bytes}, caller));
  const auto handle = static_cast<int32_t>(answer.result);
  if (const auto buffer = connection.find<DmaBuffer>(handle)) {
    answer.address = buffer->address;
    return caller.take_memfd();
  }
  const auto event = connection.find<EventFile>(handle);
  if (!event) return bad_handle(handle);
  return gate::or_refuse(os::duplicate(event->eventfd.get()), rules::kUnavailable, "dup");
}

Checked<os::UniqueFd> RingFrontend::serve_request(const ring::RequestMessage& request,
                                                  os::UniqueFd carried, ring::ReplyMessage& answer,
                                                  Client& client) {
  Connection& connection = *client.connection;
  switch (request.op) {
    case ControlOp::kRing: {
      if (client.server) return refuse(rules::kMalformed, "the connection has its ring");
      NewRing made = TRY(make_ring(client.connection, request.value));
      client.server = std::move(made.server);
      return std::move(made.memfd);
    }
    case ControlOp::kListDevices:
      return gate::or_refuse(os::memfd_holding(list_devices(gate_.devices())), rules::kUnavailable,
                             "memfd");
    case ControlOp::kOpen: {
      const std::string_view path(request.path.data(),
                                  ::strnlen(request.path.data(), request.path.size()));
      MessageCaller caller(connection, [&] { return os::has_hung_up(client.socket); });
      answer.result =
          TRY(gate_.submit(gate::OpenRequest{path, {true, request.value != 0}}, caller));
      return os::UniqueFd();
    }
    case ControlOp::kClose:
      if (!connection.remove(request.handle)) return bad_handle(request.handle);
      return os::UniqueFd();
    case ControlOp::kBuffer:
    case ControlOp::kEvent:
      return allocate(request, answer, connection);
    case ControlOp::kListener:
      TRY(take_listener_(std::move(carried)));
      return os::UniqueFd();
  }
  return refuse(rules::kMalformed, "an unknown question");
}

void RingFrontend::serve_client(int socket, pid_t process) {
  auto ticket = gate_.pending_closes().watch_client(socket).value_or(nullptr);
  Client client{socket, std::make_shared<Connection>(process, std::move(ticket)), nullptr};
  for (;;) {
    ring::RequestMessage request;
    ring::ReplyMessage answer;
    auto received = os::receive_message(socket, request);
    if (!received && received.error() != Errno{EBADMSG}) break;
    if (os::has_hung_up(socket)) break;  // or its open would wait for its own pending close
    const Checked<os::UniqueFd> served =
        received ? serve_request(request, std::move(received->descriptor), answer, client)
                 : refuse(rules::kMalformed, "a message's size");
    if (!served) {
      answer.result = -served.error().rule.error;
      write_error(served.error(), answer.error);
    }
    if (!os::send_message(socket, answer, served ? served->get() : -1)) break;
  }
  if (client.server) client.server->stop();
  client.connection->close();
}

void RingFrontend::serve_side_channel(int listener, TakeListener take_listener) {
  take_listener_ = std::move(take_listener);
  const auto accept = [&]() -> SysResult<> {
    os::UniqueFd socket = TRY(os::accept_from(listener));
    const pid_t process = TRY(os::peer_of(socket.get())).pid;
    auto charge = clients_.take(1);
    if (!charge) return {};
    return os::start_thread([this, process, owned = std::move(socket), held = std::move(*charge)] {
      serve_client(owned.get(), process);
    });
  };
  for (;;) {
    // Accepting fails while the worker is out of descriptors.
    if (!accept()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace devgate::frontend
