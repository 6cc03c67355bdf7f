#include "tests/programs/workloads/replay_script.h"

#include <iomanip>

namespace devgate::replay {
namespace {

size_t read_count(std::istream& text) {
  size_t count = 0;
  text >> count;
  return count;
}

// A size, and then the bytes in hex, less trailing zeros.
Bytes read_bytes(std::istream& text) {
  Bytes bytes(read_count(text));
  std::string hex;
  text >> std::quoted(hex);
  for (size_t at = 0; at < hex.size(); at += 2)
    bytes.at(at / 2) = static_cast<std::byte>(std::stoi(hex.substr(at, 2), nullptr, 16));
  return bytes;
}

Extent read_extent(std::istream& text) {
  Extent extent;
  text >> extent.start >> extent.end;
  return extent;
}

Buffer read_buffer(std::istream& text) {
  Buffer buffer{read_bytes(text), read_bytes(text)};
  buffer.slots.resize(read_count(text));
  for (Slot& slot : buffer.slots) {
    char kind = 0;
    text >> kind >> slot.offset >> slot.width >> slot.target;
    slot.kind = static_cast<Slot::Kind>(kind);
  }
  return buffer;
}

Call read_call(std::istream& text) {
  Call call;
  text >> std::quoted(call.name) >> call.file >> call.node >> call.marker >> call.request;
  call.mapped = read_extent(text);
  call.buffers.resize(read_count(text));
  for (Buffer& buffer : call.buffers) buffer = read_buffer(text);
  return call;
}

}  // namespace

std::optional<Script> read_script(std::istream& text) {
  Script script{read_extent(text), read_extent(text), read_bytes(text)};
  script.calls.resize(read_count(text));
  for (Call& call : script.calls) call = read_call(text);
  if (!text) return std::nullopt;
  return script;
}

}  // namespace devgate::replay
