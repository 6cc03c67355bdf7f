#include "client/core/memory.h"

#include <cstring>

#include "client/core/boundary.h"
#include "client/core/device.h"

namespace devgate::library {
namespace {

template <class Span, class Move>
Status in_pieces(const Memory& memory, uint64_t offset, Span rest, Move move) {
  const Handle& handle = *memory.handle;
  while (!rest.empty()) {
    size_t moved = 0;
    RETURN_IF_FAILED(
        (handle.transport().*move)(handle.number(), memory.start + offset, rest, moved));
    if (moved == 0) {
      return failure(EIO, "client.short-transfer", "The device's region ends before the span does.",
                     "offset=" + std::to_string(offset));
    }
    offset += moved;
    rest = rest.subspan(moved);
  }
  return nullptr;
}

}  // namespace

Status Memory::check(uint64_t offset, uint64_t length) const {
  if (offset <= size && length <= size - offset) return nullptr;
  return failure(ERANGE, "client.out-of-range", "The span is not within the region or buffer.",
                 "offset=" + std::to_string(offset) + " size=" + std::to_string(length));
}

Status Memory::check(uint64_t offset, const void* host, size_t length) const {
  return !host && length > 0 ? bad_argument("A buffer is null.") : check(offset, length);
}

Status Memory::read(uint64_t offset, Bytes to) const {
  if (!data() || to.empty()) return in_pieces(*this, offset, to, &Transport::read_span);
  std::memmove(to.data(), data() + offset, to.size());
  return nullptr;
}

Status Memory::write(uint64_t offset, ConstBytes from) const {
  if (!data() || from.empty()) return in_pieces(*this, offset, from, &Transport::write_span);
  std::memmove(data() + offset, from.data(), from.size());
  return nullptr;
}

}  // namespace devgate::library

using namespace devgate::library;

devgate_status* devgate_memory_region(devgate_device* device, uint64_t offset, uint64_t size,
                                      devgate_memory** region) {
  return create(device, region, [&](devgate_memory& made) -> Status {
    if (size > UINT64_MAX - offset) return bad_argument("The region's end overflows.");
    made.state = std::make_shared<Memory>();
    made.state->handle = device->state;
    made.state->start = offset;
    made.state->size = size;
    return nullptr;
  });
}

devgate_status* devgate_memory_allocate(devgate_device* device, uint64_t size,
                                        devgate_memory** buffer) {
  return create(device, buffer, [&](devgate_memory& made) -> Status {
    made.state = std::make_shared<Memory>();
    Memory& memory = *made.state;
    memory.handle = std::make_shared<Handle>(made.connection);
    Allocation given;
    RETURN_IF_FAILED(made.connection->transport->allocate(device->state->number(), size, given));
    RETURN_IF_FAILED(memory.handle->own(given.handle));
    memory.size = size;
    memory.dma_address = given.address;
    return given.memfd.get() < 0 ? nullptr : memory.pages.map(size, MAP_SHARED, given.memfd.get());
  });
}

void devgate_memory_destroy(devgate_memory* memory) { destroy(memory); }

uint64_t devgate_memory_size(const devgate_memory* memory) { return memory->state->size; }

uint64_t devgate_memory_dma_address(const devgate_memory* memory) {
  return memory->state->dma_address;
}

void* devgate_memory_data(const devgate_memory* memory) {
  return memory->connection->inherited() ? nullptr : memory->state->data();
}

devgate_status* devgate_memory_read(devgate_memory* memory, uint64_t offset, void* to,
                                    size_t size) {
  const auto work = [&]() -> Status {
    RETURN_IF_FAILED(memory->state->check(offset, to, size));
    return memory->state->read(offset, bytes_at(to, size));
  };
  return enter(work, memory);
}

devgate_status* devgate_memory_write(devgate_memory* memory, uint64_t offset, const void* from,
                                     size_t size) {
  const auto work = [&]() -> Status {
    RETURN_IF_FAILED(memory->state->check(offset, from, size));
    return memory->state->write(offset, bytes_at(from, size));
  };
  return enter(work, memory);
}
