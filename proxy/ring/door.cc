#include "proxy/ring/door.h"

#include <fmt/format.h>

#include <chrono>
#include <cstring>
#include <thread>

#include "proxy/os/files.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"
#include "proxy/ring/device_list.h"

namespace devgate {

using ring::Ask;

Checked<RingDoor::NewRing> RingDoor::make_ring(std::shared_ptr<Connection> connection,
                                               uint64_t version) {
  if (version != ring::kVersion) {
    return refuse(rules::kMalformed.with(EPROTO), fmt::format("ring version {}", version));
  }
  Charge charge = TRY(rings_.take(1));
  const auto make = [&]() -> SysResult<NewRing> {
    UniqueFd memfd = TRY(make_memfd("devgate-ring", sizeof(ring::Ring)));
    Mapping memory = TRY(Mapping::shared(memfd.get(), 0, sizeof(ring::Ring), kReadWrite));
    auto server = std::make_shared<RingServer>(gate_, find_stand_in_, std::move(connection),
                                               std::move(memory), std::move(charge));
    TRY(server->start());
    return NewRing{std::move(server), std::move(memfd)};
  };
  return or_refuse(make(), rules::kUnavailable, "making a ring");
}

// Nothing reports when such a process exits or execs, so each call removes the stale rings.
SysResult<UniqueFd> RingDoor::open_for(pid_t process, pid_t inner_pid, uint64_t version) {
  if (version != ring::kVersion) return fail(EPROTO);  // clients also use this as a liveness check
  const std::scoped_lock lock(mutex_);
  std::erase_if(of_processes_, [&](const auto& entry) {
    if (entry.first != process && same_address_space(entry.first, entry.first)) return false;
    entry.second->stop();
    return true;
  });
  auto made = make_ring(Connection::without_handles(process, inner_pid), version);
  if (!made) return fail(made.error().rule.error);
  of_processes_[process] = made->server;
  return std::move(made->memfd);
}

Checked<UniqueFd> RingDoor::allocate(const ring::Question& question, ring::Answer& answer,
                                     Connection& connection) {
  const FileRef file = connection.find<OpenFile>(question.handle);
  if (!file) return bad_handle(question.handle);
  const uint64_t bytes = question.ask == Ask::kBuffer ? question.value : 0;
  if (question.ask == Ask::kBuffer && bytes == 0) return refuse(rules::kMalformed, "size=0");
  MessageCaller caller(connection, nullptr);
  answer.result = TRY(gate_.submit(AllocateRequest{file, bytes}, caller));
  const auto handle = static_cast<int32_t>(answer.result);
  if (const auto buffer = connection.find<DmaBuffer>(handle)) {
    answer.address = buffer->address;
    return caller.take_memfd();
  }
  const auto event = connection.find<EventFile>(handle);
  if (!event) return bad_handle(handle);
  return or_refuse(duplicate(event->eventfd.get()), rules::kUnavailable, "dup");
}

Checked<UniqueFd> RingDoor::serve_question(const ring::Question& question, UniqueFd carried,
                                           ring::Answer& answer, Client& client) {
  Connection& connection = *client.connection;
  switch (question.ask) {
    case Ask::kRing: {
      if (client.server) return refuse(rules::kMalformed, "the connection has its ring");
      NewRing made = TRY(make_ring(client.connection, question.value));
      client.server = std::move(made.server);
      return std::move(made.memfd);
    }
    case Ask::kListDevices:
      return or_refuse(memfd_holding(list_devices(gate_.devices())), rules::kUnavailable, "memfd");
    case Ask::kOpen: {
      const std::string_view path(question.path.data(),
                                  ::strnlen(question.path.data(), question.path.size()));
      MessageCaller caller(connection, nullptr);
      answer.result = TRY(gate_.submit(OpenRequest{path, {true, question.value != 0}}, caller));
      return UniqueFd();
    }
    case Ask::kClose:
      if (!connection.remove(question.handle)) return bad_handle(question.handle);
      return UniqueFd();
    case Ask::kBuffer:
    case Ask::kEvent:
      return allocate(question, answer, connection);
    case Ask::kListener:
      TRY(take_listener_(std::move(carried)));
      return UniqueFd();
  }
  return refuse(rules::kMalformed, "an unknown question");
}

void RingDoor::serve_client(int socket, pid_t process) {
  auto ticket = gate_.pending_closes().watch_client(socket).value_or(nullptr);
  Client client{std::make_shared<Connection>(process, std::move(ticket)), nullptr};
  for (;;) {
    ring::Question question;
    ring::Answer answer;
    auto received = receive_message(socket, question);
    if (!received && received.error() != Errno{EBADMSG}) break;
    if (has_hung_up(socket)) break;  // or its open would wait for its own pending close
    const Checked<UniqueFd> served =
        received ? serve_question(question, std::move(received->descriptor), answer, client)
                 : refuse(rules::kMalformed, "a message's size");
    if (!served) {
      answer.result = -served.error().rule.error;
      write_error(served.error(), answer.error);
    }
    if (!send_message(socket, answer, served ? served->get() : -1)) break;
  }
  if (client.server) client.server->stop();
  client.connection->close();
}

void RingDoor::serve_side_channel(int listener, TakeListener take_listener) {
  take_listener_ = std::move(take_listener);
  const auto accept = [&]() -> SysResult<> {
    UniqueFd socket = TRY(accept_from(listener));
    const pid_t process = TRY(peer_of(socket.get())).pid;
    auto charge = clients_.take(1);
    if (!charge) return {};
    return start_thread([this, process, owned = std::move(socket), held = std::move(*charge)] {
      serve_client(owned.get(), process);
    });
  };
  for (;;) {
    // Accepting fails while the worker is out of descriptors.
    if (!accept()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace devgate
