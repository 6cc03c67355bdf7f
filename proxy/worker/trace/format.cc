#include "proxy/worker/trace/format.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "policy/base/cast.h"

namespace devgate::trace {
namespace {

constexpr uint64_t kMaxErrno = 4095;
constexpr uint64_t kMaxNanoseconds = uint64_t{1} << 61;  // so that no sum of times overflows

// Numbers take 7 bits in each byte, the lowest first. A text is its length and its bytes.
struct Encoder {
  std::string bytes;

  template <class T>
  void number(const T& value, uint64_t /*most*/ = 0) {
    auto left = static_cast<uint64_t>(value);
    for (; left >= 0x80; left >>= 7U) bytes += static_cast<char>(left | 0x80U);
    bytes += static_cast<char>(left);
  }
  void text(std::string_view value) {
    number(value.size());
    bytes += value;
  }
  template <class T>
  void count(const std::vector<T>& items) {
    number(items.size());
  }
  void choice(const gate::Request& request) { number(request.index()); }
};

// Once `good` is false, every value reads as zero.
struct Decoder {
  std::string_view rest;
  bool good = true;

  uint64_t next(uint64_t most) {
    uint64_t value = 0;
    for (unsigned shift = 0; good && shift < 64 && !rest.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest.front());
      rest.remove_prefix(1);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte >= 0x80) continue;
      if (value <= most) return value;
      break;
    }
    good = false;
    return 0;
  }

  template <class T>
  void number(T& value, uint64_t most = std::numeric_limits<T>::max()) {
    value = static_cast<T>(next(most));
  }
  std::string_view view() {
    const uint64_t length = next(rest.size());
    good &= length <= rest.size();
    const std::string_view value = rest.substr(0, length);
    rest.remove_prefix(value.size());
    return value;
  }
  void text(std::string& value) { value = view(); }
  template <class T>
  void count(std::vector<T>& items) {
    constexpr size_t kShortestItem = 8;
    items.resize(next(rest.size() / kShortestItem));
  }
  void choice(gate::Request& request) {
    static const std::array<gate::Request, std::variant_size_v<gate::Request>> kBlanks{
        gate::OpenRequest{}, gate::IoctlRequest{},    gate::TransferRequest{},
        gate::MapRequest{},  gate::AllocateRequest{}, gate::FileRequest{}};
    request = kBlanks.at(next(kBlanks.size() - 1));
  }
};

// The format is stated once: each of these reads with a Decoder, and writes with an Encoder.

void pass_access(auto& io, auto& access) {
  io.number(access.read);
  io.number(access.write);
}

void pass_file_info(auto& io, auto& file) {
  io.number(file.id);
  io.number(file.device);
  io.number(file.kind);
  pass_access(io, file.access);
  io.number(file.opener);
}

template <class Asked>
void pass_request(auto& io, Asked& asked) {
  using Type = std::remove_const_t<Asked>;
  if constexpr (std::is_same_v<Type, gate::OpenRequest>) {
    pass_access(io, asked.access);
  } else if constexpr (std::is_same_v<Type, gate::IoctlRequest>) {
    io.number(asked.request);
    io.number(asked.argument);
    io.number(asked.is_buffer);
  } else if constexpr (std::is_same_v<Type, gate::TransferRequest>) {
    for (auto* value :
         {&asked.offset, &asked.length, &asked.address, &asked.mapped.start, &asked.mapped.end})
      io.number(*value);
    io.number(asked.write);
    io.number(asked.origin, static_cast<uint64_t>(Type::Origin::kRead));
    pass_access(io, asked.mapped_for);
  } else if constexpr (std::is_same_v<Type, gate::MapRequest>) {
    for (auto* value : {&asked.offset, &asked.length}) io.number(*value);
    for (auto* flag : {&asked.executable, &asked.direct, &asked.emulated, &asked.shared})
      io.number(*flag);
    pass_access(io, asked.access);
  } else if constexpr (std::is_same_v<Type, gate::FileRequest>) {
    io.number(asked.op, static_cast<uint64_t>(Type::Op::kSetFlags));
    io.number(asked.value);
    io.number(asked.whence);
  } else {
    io.number(asked.bytes);
  }
}

void pass_exchange(auto& io, auto& exchange) {
  io.number(exchange.query.topic, static_cast<uint64_t>(Topic::kLast));
  io.number(exchange.query.first);
  io.number(exchange.query.second);
  io.number(exchange.reply.error, kMaxErrno);
  io.number(exchange.reply.value);
  io.text(exchange.reply.bytes);
  io.number(exchange.after_verdict);
  io.number(exchange.times);
}

void pass_entry(auto& io, auto& entry) {
  io.number(entry.kind, static_cast<uint64_t>(Entry::Kind::kLast));
  if (entry.kind == Entry::Kind::kClose) io.number(entry.file.id);
  if (entry.kind == Entry::Kind::kExit) {
    io.number(entry.client.process);
    io.number(entry.client.connection);
  }
  if (entry.kind != Entry::Kind::kRequest) return;
  io.number(entry.nanoseconds, kMaxNanoseconds);
  pass_file_info(io, entry.file);
  io.choice(entry.request);
  std::visit([&](auto& asked) { pass_request(io, asked); }, entry.request);
  io.text(entry.path);
  io.number(entry.made);
  io.number(entry.refused);
  io.text(entry.rule);
  io.text(entry.detail);
  io.count(entry.exchanges);
  for (auto& exchange : entry.exchanges) pass_exchange(io, exchange);
}

Encoder begin_frame() { return {std::string(kLengthBytes, '\0')}; }

std::string end_frame(Encoder writer) {
  const auto length = static_cast<uint32_t>(writer.bytes.size() - kLengthBytes);
  std::memcpy(writer.bytes.data(), &length, kLengthBytes);
  return std::move(writer.bytes);
}

}  // namespace

std::string encode(const Header& header) {
  Encoder writer = begin_frame();
  writer.text(ipc::encode(header.sandbox));
  writer.number(header.whole);
  writer.number(header.time.time_since_epoch().count());
  writer.number(header.nanoseconds);
  return end_frame(std::move(writer));
}

Result<Header> decode_header(std::string_view bytes) {
  Decoder reader{bytes};
  Header header{TRY(ipc::decode_record(reader.view()))};
  reader.number(header.whole);
  header.time = os::Time(std::chrono::microseconds(reader.next(kMaxNanoseconds / 1000)));
  reader.number(header.nanoseconds, kMaxNanoseconds);
  if (!reader.good || header.sandbox.devices.size() > policy::kMaxDevices)
    return fail("it is damaged");
  return header;
}

std::string encode(const Entry& entry) {
  Encoder writer = begin_frame();
  pass_entry(writer, entry);
  return end_frame(std::move(writer));
}

bool decode(std::string_view bytes, Entry& entry) {
  Decoder reader{bytes};
  pass_entry(reader, entry);
  const auto* transfer = std::get_if<gate::TransferRequest>(&entry.request);
  return reader.good && reader.rest.empty() &&
         (transfer == nullptr || transfer->mapped.start <= transfer->mapped.end);
}

std::string encode(const FileInfo& info) {
  Encoder writer;
  pass_file_info(writer, info);
  return std::move(writer.bytes);
}

std::optional<FileInfo> decode_file_info(std::string_view bytes) {
  Decoder reader{bytes};
  FileInfo info;
  pass_file_info(reader, info);
  return reader.good ? std::optional(info) : std::nullopt;
}

// The encoding is a list of runs, each an offset and a text. An empty run ends it.
std::string changes_between(std::string_view before, std::span<const std::byte> after) {
  const std::string_view now = text_in(after);
  Encoder writer;
  for (size_t start = 0, end = 0; start < now.size(); start = end + 1) {
    for (end = start; end < now.size() && now[end] != before[end];) ++end;
    if (end == start) continue;
    writer.number(start);
    writer.text(now.substr(start, end - start));
  }
  writer.number(0);
  writer.text("");
  return std::move(writer.bytes);
}

void apply_changes(std::string_view& changes, std::span<std::byte> bytes) {
  Decoder reader{changes};
  for (;;) {
    const uint64_t start = reader.next(bytes.size());
    const std::string_view run = reader.view();
    if (run.empty()) break;
    std::ranges::copy(text_bytes(run.substr(0, bytes.size() - start)),
                      bytes.subspan(start).begin());
  }
  changes = reader.rest;
}

}  // namespace devgate::trace
