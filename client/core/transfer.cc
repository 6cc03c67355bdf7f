#include "client/core/transfer.h"

#include "client/core/boundary.h"
#include "client/core/memory.h"

using namespace devgate::library;

namespace {

Status copy_between(const Memory& to, uint64_t to_offset, const Memory& from, uint64_t from_offset,
                    uint64_t size) {
  if (to.data()) return from.read(from_offset, {to.data() + to_offset, size});
  if (from.data()) return to.write(to_offset, {from.data() + from_offset, size});
  std::vector<std::byte> bounce(std::min(size, kMaxBytes));
  for (uint64_t done = 0; done < size; done += bounce.size()) {
    bounce.resize(std::min(size - done, kMaxBytes));
    RETURN_IF_FAILED(from.read(from_offset + done, bounce));
    RETURN_IF_FAILED(to.write(to_offset + done, bounce));
  }
  return nullptr;
}

}  // namespace

void Transfer::add(Copy copy) {
  const std::scoped_lock lock(mutex_);
  copies_.push_back(std::move(copy));
}

Transfer::Copy Transfer::snapshot() {
  const std::scoped_lock lock(mutex_);
  return [copies = copies_]() -> Status {
    for (const Copy& copy : copies) RETURN_IF_FAILED(copy());
    return nullptr;
  };
}

devgate_status* devgate_transfer_create(devgate_platform* platform, devgate_transfer** transfer) {
  return create(platform, transfer, [](devgate_transfer& made) -> Status {
    made.state = std::make_shared<Transfer>();
    return nullptr;
  });
}

void devgate_transfer_destroy(devgate_transfer* transfer) { destroy(transfer); }

devgate_status* devgate_transfer_add_read(devgate_transfer* transfer, devgate_memory* memory,
                                          uint64_t offset, void* to, size_t size) {
  const auto work = [&]() -> Status {
    RETURN_IF_FAILED(memory->state->check(offset, to, size));
    transfer->state->add(
        [=, from = memory->state] { return from->read(offset, bytes_at(to, size)); });
    return nullptr;
  };
  return enter(work, transfer, memory);
}

devgate_status* devgate_transfer_add_write(devgate_transfer* transfer, devgate_memory* memory,
                                           uint64_t offset, const void* from, size_t size) {
  const auto work = [&]() -> Status {
    RETURN_IF_FAILED(memory->state->check(offset, from, size));
    transfer->state->add(
        [=, to = memory->state] { return to->write(offset, bytes_at(from, size)); });
    return nullptr;
  };
  return enter(work, transfer, memory);
}

devgate_status* devgate_transfer_add_copy(devgate_transfer* transfer, devgate_memory* to,
                                          uint64_t to_offset, devgate_memory* from,
                                          uint64_t from_offset, uint64_t size) {
  const auto work = [&]() -> Status {
    RETURN_IF_FAILED(to->state->check(to_offset, size));
    RETURN_IF_FAILED(from->state->check(from_offset, size));
    transfer->state->add([=, target = to->state, source = from->state] {
      return copy_between(*target, to_offset, *source, from_offset, size);
    });
    return nullptr;
  };
  return enter(work, transfer, to, from);
}

devgate_status* devgate_transfer_run(devgate_transfer* transfer) {
  return enter([&] { return transfer->state->snapshot()(); }, transfer);
}
