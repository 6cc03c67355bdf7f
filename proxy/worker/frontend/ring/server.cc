#include "proxy/worker/frontend/ring/server.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "policy/base/cast.h"
#include "proto/ring_sync.h"
#include "proxy/os/process.h"
#include "proxy/worker/frontend/ring/copy_once.h"

namespace devgate::frontend {
namespace {

using ring::Op;
using ring::shared;

const policy::Ioctl* ioctl_in_header(const gate::OpenFile& file, const ring::Header& header) {
  return file.policy().profile.find_ioctl(file.kind(), header.request);
}

bool may_take_long(const policy::Ioctl& ioctl) {
  return ioctl.blocking != policy::Blocking::kNever || ioctl.changes_state();
}

// The client can still change `argument`, but that decides only which thread serves it.
bool needs_own_thread(const policy::Ioctl& ioctl, std::span<const std::byte> argument) {
  constexpr uint64_t kQuickBufferBytes = 16 << 10;
  if (ioctl.buffers && ioctl.size <= argument.size())
    return ioctl.buffers->length.load(argument) > kQuickBufferBytes;
  return may_take_long(ioctl);
}

enum class Route : uint8_t { kTrap, kFlat, kInParts };

Route route_of(const policy::Ioctl& ioctl) {
  if (may_take_long(ioctl) || ioctl.argument == policy::Argument::kDeviceName || ioctl.argsz ||
      !ioctl.tails.empty() || ioctl.output || ioctl.buffers) {
    return Route::kTrap;
  }
  if (ioctl.descriptors.empty() && ioctl.pointers.empty() && !ioctl.status) return Route::kFlat;
  return policy::copies_in(ioctl.argument) ? Route::kInParts : Route::kTrap;
}

// Predicts the parts that a call needs, so that the usual call takes one exchange. The client is
// asked for any part that this misses.
void foresee_parts(const policy::Profile& profile, const policy::Ioctl& described,
                   uint64_t selected, ring::Layout& layout) {
  const policy::Ioctl* ioctl = &described;
  if (const auto& select = described.select; select && select->width == sizeof(uint32_t)) {
    layout.select_at = low_word(select->offset);
    if (!described.cases.contains(selected)) return;
    ioctl = &profile.ioctls[described.cases.at(selected)];
  }
  for (const auto& [field, kind] : ioctl->descriptors) {
    if (field.offset + sizeof(int) <= layout.size) layout.descriptor_at = low_word(field.offset);
  }
  for (const policy::Pointer& pointer : ioctl->pointers) {
    if (pointer.count || pointer.element_size <= layout.pointee_size ||
        pointer.address.offset + sizeof(uint64_t) > layout.size)
      continue;
    layout.pointer_at = low_word(pointer.address.offset);
    layout.pointee_size = low_word(pointer.element_size);
  }
}

ring::Layout layout_of(const gate::OpenFile& file, const ring::Header& header) {
  const policy::Ioctl* ioctl = ioctl_in_header(file, header);
  if (ioctl == nullptr) return {};
  const auto flag = [](bool set) { return static_cast<uint8_t>(set); };
  const Route route = route_of(*ioctl);
  ring::Layout layout{flag(route == Route::kFlat),
                      flag(policy::copies_in(ioctl->argument)),
                      flag(policy::copies_out(ioctl->argument)),
                      flag(ioctl->blocking != policy::Blocking::kNever),
                      low_word(file.traits().size_given(*ioctl, header.request)),
                      flag(route == Route::kInParts)};
  foresee_parts(file.policy().profile, *ioctl, header.value, layout);
  return layout;
}

bool has_checked_part(const gate::OpenFile& file, const ring::Header& header) {
  const auto offsets = Extent::of(header.value, header.request * kPageSize);
  if (!offsets) return false;
  const auto parts = file.policy().windows[file.kind()].decide_mapping(*offsets, kRead);
  return parts && std::ranges::count(*parts, policy::Mode::kChecked, &policy::Window::mode) > 0;
}

Checked<> add_buffers(std::span<std::byte> data, size_t nested, MessageCaller& caller) {
  if (nested * sizeof(ring::Nested) > data.size()) return refuse(rules::kMalformed, "nested");
  std::span<std::byte> rest = data.subspan(nested * sizeof(ring::Nested));
  for (size_t i = 0; i < nested; ++i) {
    const auto buffer = copy_once<ring::Nested>(&data[i * sizeof(ring::Nested)]);
    if (buffer.length > rest.size()) return refuse(rules::kMalformed, "nested length");
    caller.add_memory(buffer.address, rest.first(buffer.length));
    rest = rest.subspan(buffer.length);
  }
  caller.add_memory(MessageCaller::kMainAddress, rest);
  return {};
}

void answer(ring::Slot& slot, const gate::Outcome& outcome) {
  if (!outcome) write_error(outcome.error(), slot.error);
  slot.result = outcome ? low_int(as_register(*outcome)) : -outcome.error().rule.error;
  if (shared(slot.state).exchange(ring::kAnswered) == ring::kAskedAndAsleep) {
    ring::futex_wake(slot.state);
  }
}

}  // namespace

void write_error(const Refusal& refusal, ring::ErrorText& text) {
  const std::string parts = fmt::format("{:.120}{}{:.400}{}{:.400}", refusal.rule.id, '\0',
                                        refusal.rule.reason, '\0', refusal.detail);
  text.at(parts.copy(text.data(), text.size() - 1)) = '\0';
}

RingServer::RingServer(gate::Gate& gate, const FindProxyFd& find_proxy_fd,
                       std::shared_ptr<Connection> connection, os::Mapping memory, Charge charge)
    : gate_(gate),
      find_proxy_fd_(find_proxy_fd),
      connection_(std::move(connection)),
      memory_(std::move(memory)),
      charge_(std::move(charge)) {}

ring::Ring& RingServer::ring() const { return *pointer_to<ring::Ring>(memory_.address()); }

SysResult<> RingServer::start() {
  return os::start_thread([self = shared_from_this()] { self->run(); });
}

void RingServer::stop() {
  stopping_ = true;
  shared(ring().worker_asleep).store(0);
  ring::futex_wake(ring().worker_asleep);
}

// The order of the loads matters: a slot's own thread answers before it clears its flag.
inline bool RingServer::is_asked(size_t index) const {
  return !elsewhere_[index].load() && shared(ring().slots[index].state).load() != ring::kAnswered;
}

inline bool RingServer::any_asked() const {
  for (size_t index = 0; index < ring::kSlots; ++index) {
    if (is_asked(index)) return true;
  }
  return false;
}

void RingServer::run() {
  MessageCaller caller(*connection_, [this] { return stopping_.load(); });
  ring::Ring& memory = ring();
  for (int own_cpu = -1; !stopping_;) {
    if (const int cpu = ::sched_getcpu(); std::exchange(own_cpu, cpu) != cpu) {
      shared(memory.worker_cpu).store(cpu, std::memory_order_relaxed);
    }
    for (size_t index = 0; index < ring::kSlots; ++index) {
      if (is_asked(index)) dispatch(index, caller);
    }
    if (ring::poll_briefly(client_cpu_, ring::rounds_for(last_op_), [&] { return any_asked(); }))
      continue;
    shared(memory.worker_asleep).store(1);
    if (!any_asked() && !stopping_) ring::futex_wait(memory.worker_asleep, 1);
    shared(memory.worker_asleep).store(0);
  }
}

Checked<gate::FileRef> RingServer::file_of(const ring::Header& header) const {
  gate::FileRef file = header.names_proxy_fd != 0
                           ? find_proxy_fd_(header.file)
                           : connection_->find<gate::OpenFile>(low_int(header.file));
  if (!file) return refuse(rules::kBadDescriptor, fmt::format("file={}", header.file));
  return file;
}

void RingServer::dispatch(size_t index, MessageCaller& caller) {
  ring::Slot& slot = ring().slots[index];
  const auto header = copy_once<ring::Header>(&slot.header);
  client_cpu_ = header.cpu;
  last_op_ = header.op;
  Checked<gate::FileRef> file = file_of(header);
  if (!file) {
    answer(slot, tl::unexpected(file.error()));
    return;
  }
  const policy::Ioctl* ioctl = header.op == Op::kIoctl ? ioctl_in_header(**file, header) : nullptr;
  if (ioctl == nullptr || !needs_own_thread(*ioctl, slot.data)) {
    const gate::Outcome outcome = serve(slot, header, std::move(*file), caller);
    answer(slot, outcome);
    return;
  }
  elsewhere_[index] = true;
  const auto started = os::start_thread(
      [self = shared_from_this(), &slot, index, header, owned = std::move(*file)]() mutable {
        MessageCaller own_caller(*self->connection_, [&] { return self->stopping_.load(); });
        const gate::Outcome outcome = self->serve(slot, header, std::move(owned), own_caller);
        answer(slot, outcome);
        self->elsewhere_[index] = false;
        // The client may have asked again while the slot was still being skipped.
        shared(self->ring().worker_asleep).store(0);
        ring::futex_wake(self->ring().worker_asleep);
      });
  if (started) return;
  answer(slot, refuse(rules::kUnavailable, "starting a thread"));
  elsewhere_[index] = false;
}

gate::Outcome RingServer::serve_in_parts(ring::Slot& slot, const ring::Header& header,
                                         gate::FileRef file) {
  const policy::Ioctl* ioctl = ioctl_in_header(*file, header);
  if (ioctl == nullptr || route_of(*ioctl) != Route::kInParts) return ring::kNeedsTrap;
  TRY(parts_.take_parts(slot, header));
  gate::IoctlRequest request{std::move(file), header.request, header.value, true};
  if (const auto more = parts_.ask_for_missing(*ioctl, request)) return *more;
  return gate_.submit(std::move(request), parts_);
}

gate::Outcome RingServer::serve(ring::Slot& slot, const ring::Header& header, gate::FileRef file,
                                MessageCaller& caller) {
  if (header.op == Op::kIoctlInParts) return serve_in_parts(slot, header, std::move(file));
  if (header.length > slot.data.size()) {
    return refuse(rules::kMalformed, fmt::format("length={:#x}", header.length));
  }
  caller.forget_memory();
  TRY(add_buffers(std::span(slot.data).first(header.length), header.nested, caller));
  constexpr uint64_t kData = MessageCaller::kMainAddress;
  switch (header.op) {
    case Op::kIoctl: {
      const bool is_buffer = header.is_buffer != 0;
      return gate_.submit(gate::IoctlRequest{std::move(file), header.request,
                                             is_buffer ? kData : header.value, is_buffer},
                          caller);
    }
    case Op::kRead:
    case Op::kWrite:
      return gate_.submit(gate::TransferRequest{std::move(file), header.op == Op::kWrite,
                                                header.value, header.length, kData},
                          caller);
    case Op::kUndecodable:
      return gate_.submit(
          gate::TransferRequest{.file = std::move(file),
                                .offset = header.value,
                                .origin = gate::TransferRequest::Origin::kUndecodable},
          caller);
    case Op::kDescribe: {
      const ring::Layout layout = layout_of(*file, header);
      std::memcpy(slot.data.data(), &layout, sizeof(layout));
      return 0;
    }
    case Op::kIsChecked:
      return has_checked_part(*file, header) ? 1 : 0;
    case Op::kIoctlInParts:
      break;
  }
  return refuse(rules::kMalformed, "op");
}

}  // namespace devgate::frontend
