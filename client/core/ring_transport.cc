// The transport over shared memory.
#include <algorithm>

#include "client/core/side_channel.h"
#include "client/ring/ring_client.h"

namespace devgate::library {
namespace {

using ring::ControlOp;
using ring::Op;

static_assert(kMaxBytes <= ring::kMaxTransfer);
static_assert(kMaxBytes + kMaxNested * sizeof(ring::Nested) <= ring::kDataBytes);

// A piece is small enough to stay in cache, and for neither side to sleep while waiting for it.
constexpr size_t kBulkPiece = size_t{128} << 10;

template <class Span>
Span first_piece(Span rest) {
  return rest.first(std::min(rest.size(), kBulkPiece));
}

// This avoids ranges::copy, which in GCC 12 moves const bytes one at a time.
void fill(ring::Slot& slot, ConstBytes from) {
  std::copy_n(from.data(), from.size(), slot.data.data());
}
void drain(const ring::Slot& slot, Bytes to) {
  std::copy_n(slot.data.data(), to.size(), to.data());
}

struct Nothing {
  void operator()() const {}
};

// Holds a slot for the duration of one call.
class Claim {
 public:
  explicit Claim(ring::Client& client) : client_(client), index_(client.claim()) {
    // Polling here means that releasing a slot never has to look for a waiter.
    while (index_ == ring::kSlots) [[unlikely]] {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      index_ = client.claim();
    }
  }
  // This constructor may get no slot. A caller that waited for a second slot could deadlock.
  Claim(ring::Client& client, std::try_to_lock_t) : client_(client), index_(client.claim()) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    if (has_slot()) client_.release(index_);
  }

  bool has_slot() const { return index_ != ring::kSlots; }
  ring::Slot& slot() const { return client_.ring()->slots[index_]; }

 private:
  ring::Client& client_;
  size_t index_;
};

class RingInterrupts final : public Interrupts {
 public:
  RingInterrupts(Fd counter, pollfd hangup) : counter_(std::move(counter)), hangup_(hangup) {}

  int counter() const override { return counter_.get(); }
  pollfd end() const override { return hangup_; }
  Status why_ended() const override { return disconnected(); }

 private:
  Fd counter_;
  pollfd hangup_;
};

class RingTransport final : public Transport {
 public:
  explicit RingTransport(Fd socket) : channel_(std::move(socket)) {}

  Status attach() {
    SideChannel::Reply reply;
    RETURN_IF_FAILED(channel_.ask_for_descriptor({ControlOp::kRing, 0, ring::kVersion}, reply));
    RETURN_IF_FAILED(ring_.map(sizeof(ring::Ring), MAP_SHARED, reply.fd.get(), MADV_DONTFORK));
    client_.attach(ring_.as<ring::Ring>());
    return nullptr;
  }

  Status list_devices(std::vector<devgate_info>& devices) override {
    return channel_.list_devices(devices);
  }

  Status open(const std::string& node, bool writable, int32_t& file) override {
    ring::RequestMessage message{ControlOp::kOpen, 0, writable ? 1U : 0U};
    if (node.size() >= message.path.size()) {
      return bad_argument("The node's path is too long.", ENAMETOOLONG);
    }
    std::ranges::copy(node, message.path.begin());
    SideChannel::Reply reply;
    RETURN_IF_FAILED(channel_.ask(message, reply));
    file = static_cast<int32_t>(reply.answer.result);
    return nullptr;
  }

  Status close(int32_t handle) override {
    SideChannel::Reply reply;
    return channel_.ask({ControlOp::kClose, handle}, reply);
  }

  Status ioctl(int32_t file, const Ioctl& call, int64_t& result) override {
    const Claim claim(client_);
    std::byte* const start = claim.slot().data.data();
    std::byte* next = start;
    const auto put = [&](ConstBytes from) { next = std::copy_n(from.data(), from.size(), next); };
    for (const devgate_nested& nested : call.nested) {
      const ring::Nested entry{address_of(nested.data), nested.size};
      put(bytes_at(&entry, sizeof entry));
    }
    std::byte* const buffers = next;
    for (const devgate_nested& nested : call.nested) put(bytes_at(nested.data, nested.size));
    put(call.data);

    RETURN_IF_FAILED(send(claim.slot(),
                          {.op = Op::kIoctl,
                           .is_buffer = static_cast<uint8_t>(call.is_buffer),
                           .nested = static_cast<uint8_t>(call.nested.size()),
                           .request = call.request,
                           .length = static_cast<uint32_t>(next - start),
                           .file = static_cast<uint64_t>(file),
                           .value = call.value},
                          result));

    next = buffers;
    const auto get = [&](Bytes to) {
      std::copy_n(next, to.size(), to.data());
      next += to.size();
    };
    for (const devgate_nested& nested : call.nested) get(bytes_at(nested.data, nested.size));
    get(call.data);
    return nullptr;
  }

  Status read(int32_t handle, uint64_t offset, Bytes to, size_t& moved) override {
    const Claim claim(client_);
    RETURN_IF_FAILED(move(claim.slot(), Op::kRead, handle, offset, to.size(), moved));
    drain(claim.slot(), to.first(moved));
    return nullptr;
  }

  Status write(int32_t handle, uint64_t offset, ConstBytes from, size_t& moved) override {
    const Claim claim(client_);
    fill(claim.slot(), from);
    return move(claim.slot(), Op::kWrite, handle, offset, from.size(), moved);
  }

  // `read_bulk` and `write_bulk` copy through one slot while the gate serves another. Only one
  // request is outstanding at a time, so the pieces keep their order and none follows a failure.
  // Without a spare slot, only the first piece is transferred.
  Status read_bulk(int32_t handle, uint64_t offset, Bytes to, size_t& moved) override {
    if (to.size() <= kBulkPiece) return read(handle, offset, to, moved);
    const Claim claim(client_);
    const Claim spare(client_, std::try_to_lock);
    ring::Slot* asked = &claim.slot();
    ring::Slot* idle = spare.has_slot() ? &spare.slot() : asked;
    Bytes arrived;
    moved = 0;
    do {
      size_t count = 0;
      RETURN_IF_FAILED(move(*asked, Op::kRead, handle, offset + moved,
                            first_piece(to.subspan(moved)).size(), count,
                            [&] { drain(*idle, arrived); }));
      arrived = to.subspan(moved, count);
      moved += count;
      std::swap(asked, idle);
    } while (spare.has_slot() && arrived.size() == kBulkPiece && moved < to.size());
    drain(*idle, arrived);
    return nullptr;
  }

  Status write_bulk(int32_t handle, uint64_t offset, ConstBytes from, size_t& moved) override {
    if (from.size() <= kBulkPiece) return write(handle, offset, from, moved);
    const Claim claim(client_);
    const Claim spare(client_, std::try_to_lock);
    ring::Slot* asked = &claim.slot();
    ring::Slot* idle = spare.has_slot() ? &spare.slot() : asked;
    ConstBytes piece = first_piece(from);
    fill(*asked, piece);
    for (moved = 0; !piece.empty(); std::swap(asked, idle)) {
      const ConstBytes next =
          spare.has_slot() ? first_piece(from.subspan(moved + piece.size())) : ConstBytes();
      size_t count = 0;
      RETURN_IF_FAILED(move(*asked, Op::kWrite, handle, offset + moved, piece.size(), count,
                            [&] { fill(*idle, next); }));
      moved += count;
      piece = count == piece.size() ? next : ConstBytes();
    }
    return nullptr;
  }

  Status allocate(int32_t file, uint64_t size, Allocation& made) override {
    SideChannel::Reply reply;
    RETURN_IF_FAILED(channel_.ask_for_descriptor({ControlOp::kBuffer, file, size}, reply));
    made = {static_cast<int32_t>(reply.answer.result), reply.answer.address, std::move(reply.fd)};
    return nullptr;
  }

  Status create_event(int32_t file, int32_t& event,
                      std::unique_ptr<Interrupts>& interrupts) override {
    SideChannel::Reply reply;
    RETURN_IF_FAILED(channel_.ask_for_descriptor({ControlOp::kEvent, file}, reply));
    event = static_cast<int32_t>(reply.answer.result);
    interrupts = std::make_unique<RingInterrupts>(std::move(reply.fd), channel_.hangup());
    return nullptr;
  }

 private:
  template <class Work = Nothing>
  Status send(ring::Slot& slot, const ring::Header& header, int64_t& result,
              const Work& meanwhile = {}) {
    if (ended_.load(std::memory_order_relaxed)) return disconnected();
    client_.ask(slot, header);
    meanwhile();
    result = client_.await(slot, [this] {
      pollfd hangup = channel_.hangup();
      if (::poll(&hangup, 1, 0) > 0) ended_ = true;
      return !ended_;
    });
    if (result >= 0) [[likely]] {
      return nullptr;
    }
    return ended_ ? disconnected() : refusal(result, slot.error);
  }

  template <class Work = Nothing>
  Status move(ring::Slot& slot, Op op, int32_t handle, uint64_t offset, size_t size, size_t& moved,
              const Work& meanwhile = {}) {
    int64_t result = 0;
    RETURN_IF_FAILED(send(slot,
                          {.op = op,
                           .length = static_cast<uint32_t>(size),
                           .file = static_cast<uint64_t>(handle),
                           .value = offset},
                          result, meanwhile));
    moved = std::min(size, static_cast<size_t>(result));
    return nullptr;
  }

  ring::Client client_{};
  std::atomic<bool> ended_ = false;  // so that only the first call waits to learn of the end
  SideChannel channel_;
  Mapping ring_;
};

}  // namespace

Status connect_ring(const std::string& gate_socket, std::unique_ptr<Transport>& made) {
  const std::string dir = gate_socket.substr(0, gate_socket.rfind('/') + 1);
  Fd socket;
  RETURN_IF_FAILED(connect_to(dir + ring::kSocketName, SOCK_SEQPACKET, socket));
  auto transport = std::make_unique<RingTransport>(std::move(socket));
  RETURN_IF_FAILED(transport->attach());
  made = std::move(transport);
  return nullptr;
}

}  // namespace devgate::library
