#include "proxy/trace/format.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "proxy/os/cast.h"

namespace devgate::trace {
namespace {

constexpr uint64_t kMaxErrno = 4095;
constexpr uint64_t kMaxNanoseconds = uint64_t{1} << 61;  // so that no sum of times overflows

// Numbers take 7 bits in each byte, the lowest first. A text is its length and its bytes.
struct Writer {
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
  void choice(const Request& request) { number(request.index()); }
};

// Once `good` is false, every value reads as zero.
struct Reader {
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
  void choice(Request& request) {
    static const std::array<Request, std::variant_size_v<Request>> kBlanks{
        OpenRequest{}, IoctlRequest{}, TransferRequest{}, MapRequest{}, AllocateRequest{}};
    request = kBlanks.at(next(kBlanks.size() - 1));
  }
};

// The format is stated once: each of these reads with a Reader, and writes with a Writer.

void pass_access(auto& io, auto& access) {
  io.number(access.read);
  io.number(access.write);
}

void pass_facts(auto& io, auto& file) {
  io.number(file.id);
  io.number(file.device);
  io.number(file.kind);
  pass_access(io, file.access);
  io.number(file.opener);
}

template <class Asked>
void pass_request(auto& io, Asked& asked) {
  using Type = std::remove_const_t<Asked>;
  if constexpr (std::is_same_v<Type, OpenRequest>) {
    pass_access(io, asked.access);
  } else if constexpr (std::is_same_v<Type, IoctlRequest>) {
    io.number(asked.request);
    io.number(asked.argument);
    io.number(asked.is_buffer);
  } else if constexpr (std::is_same_v<Type, TransferRequest>) {
    for (auto* value :
         {&asked.offset, &asked.length, &asked.address, &asked.mapped.start, &asked.mapped.end})
      io.number(*value);
    for (auto* flag : {&asked.write, &asked.undecodable}) io.number(*flag);
    pass_access(io, asked.mapped_for);
  } else if constexpr (std::is_same_v<Type, MapRequest>) {
    for (auto* value : {&asked.offset, &asked.length}) io.number(*value);
    for (auto* flag : {&asked.executable, &asked.direct, &asked.emulated, &asked.shared})
      io.number(*flag);
    pass_access(io, asked.access);
  } else {
    io.number(asked.bytes);
  }
}

void pass_exchange(auto& io, auto& exchange) {
  io.number(exchange.question.topic, static_cast<uint64_t>(Topic::kLast));
  io.number(exchange.question.first);
  io.number(exchange.question.second);
  io.number(exchange.answer.error, kMaxErrno);
  io.number(exchange.answer.value);
  io.text(exchange.answer.bytes);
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
  pass_facts(io, entry.file);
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

Writer begin_frame() { return {std::string(kLengthBytes, '\0')}; }

std::string end_frame(Writer writer) {
  const auto length = static_cast<uint32_t>(writer.bytes.size() - kLengthBytes);
  std::memcpy(writer.bytes.data(), &length, kLengthBytes);
  return std::move(writer.bytes);
}

}  // namespace

std::string encode(const Header& header) {
  Writer writer = begin_frame();
  writer.text(devgate::encode(header.sandbox));
  writer.number(header.whole);
  writer.number(header.time.time_since_epoch().count());
  writer.number(header.nanoseconds);
  return end_frame(std::move(writer));
}

Result<Header> decode_header(std::string_view bytes) {
  Reader reader{bytes};
  Header header{TRY(decode_record(reader.view()))};
  reader.number(header.whole);
  header.time = Time(std::chrono::microseconds(reader.next(kMaxNanoseconds / 1000)));
  reader.number(header.nanoseconds, kMaxNanoseconds);
  if (!reader.good || header.sandbox.devices.size() > kMaxDevices) return fail("it is damaged");
  return header;
}

std::string encode(const Entry& entry) {
  Writer writer = begin_frame();
  pass_entry(writer, entry);
  return end_frame(std::move(writer));
}

bool decode(std::string_view bytes, Entry& entry) {
  Reader reader{bytes};
  pass_entry(reader, entry);
  const auto* transfer = std::get_if<TransferRequest>(&entry.request);
  return reader.good && reader.rest.empty() &&
         (transfer == nullptr || transfer->mapped.start <= transfer->mapped.end);
}

std::string encode(const FileFacts& facts) {
  Writer writer;
  pass_facts(writer, facts);
  return std::move(writer.bytes);
}

std::optional<FileFacts> decode_facts(std::string_view bytes) {
  Reader reader{bytes};
  FileFacts facts;
  pass_facts(reader, facts);
  return reader.good ? std::optional(facts) : std::nullopt;
}

// The encoding is a list of runs, each an offset and a text. An empty run ends it.
std::string changes_between(std::string_view before, std::span<const std::byte> after) {
  const std::string_view now = text_in(after);
  Writer writer;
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
  Reader reader{changes};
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
