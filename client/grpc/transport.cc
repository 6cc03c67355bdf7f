// The transport over gRPC. The field numbers are those of gate.proto, where they never change.
#include "client/core/transport.h"

#include <algorithm>

#include "client/grpc/call.h"
#include "client/grpc/watch.h"
#include "client/grpc/wire.h"

namespace devgate::library {
namespace {

using wire::Reader;
using wire::Writer;

struct Response {
  std::string text;
  Reader fields;  // a view of the text
};

void read_agent(const Reader& agent, devgate_info& info) {
  info.agent_type = agent.string(2);
  info.agent_name = agent.string(3);
  info.agent_gfxip = agent.string(4);
  info.agent = devgate_agent{.index = agent.number<uint32_t>(1),
                             .max_wave_size = agent.number<uint32_t>(5),
                             .max_queue_size = agent.number<uint32_t>(6),
                             .cu_num = agent.number<uint32_t>(7),
                             .simds_per_cu = agent.number<uint32_t>(8),
                             .se_num = agent.number<uint32_t>(9),
                             .shader_arrays_per_se = agent.number<uint32_t>(10),
                             .waves_per_cu = agent.number<uint32_t>(11),
                             .compute_units_per_sh = agent.number<uint32_t>(12),
                             .wave_slots_per_simd = agent.number<uint32_t>(13),
                             .pci_domain = agent.number<uint32_t>(14),
                             .pci_location_id = agent.number<uint32_t>(15),
                             .gpu_id = agent.number<uint32_t>(16),
                             .vram_bytes = agent.number(17),
                             .gtt_bytes = agent.number(18),
                             .queues = agent.number<uint32_t>(19),
                             .max_priority = agent.number<uint32_t>(20)};
}

devgate_info read_device(const Reader& device) {
  devgate_info info{.name = device.string(1),
                    .profile = device.string(2),
                    .is_model = device.number(3) != 0,
                    .pci_address = device.string(4),
                    .pci_id = device.string(5),
                    .numa_node = device.number<int>(8)};
  for (const std::string_view node : device.repeated(6)) info.nodes.emplace_back(node);
  for (const std::string_view text : device.repeated(7)) {
    const Reader region(text);
    info.regions.push_back(
        {region.string(1), region.string(2), region.number(3), region.number(4)});
  }
  for (const std::string_view text : device.repeated(10)) read_agent(Reader(text), info);
  return info;
}

size_t copy_out(std::string_view from, Bytes to) {
  const size_t size = std::min(from.size(), to.size());
  std::copy_n(bytes_at(from.data(), size).data(), size, to.data());
  return size;
}

constexpr size_t kLongestBatch = 1024;

Writer request_for(int32_t file, const Ioctl& call) {
  Writer request;
  request.number(1, file).number(2, call.request);
  if (call.is_buffer) {
    request.bytes(4, call.data.data(), call.data.size());
  } else {
    request.number(3, call.value);
  }
  for (const devgate_nested& nested : call.nested) {
    request.bytes(
        5, Writer().number(1, address_of(nested.data)).bytes(2, nested.data, nested.size).text());
  }
  return request;
}

Status copy_back(const Reader& response, const Ioctl& call) {
  for (const std::string_view text : response.repeated(4)) {
    const Reader returned(text);
    const auto nested = std::ranges::find_if(call.nested, [&](const devgate_nested& given) {
      return address_of(given.data) == returned.number(1);
    });
    if (nested == call.nested.end()) return bad_answer("an unknown nested buffer");
    copy_out(returned.bytes(2), bytes_at(nested->data, nested->size));
  }
  copy_out(response.bytes(3), call.data);
  return nullptr;
}

// Returns the failure in a response whose field 1 is an Error.
Status error_in(const Reader& response) {
  if (response.bytes(1).empty()) return nullptr;
  const Reader error(response.bytes(1));
  return failure(error.number<int>(1), error.string(2), error.string(3), error.string(4));
}

class GrpcTransport final : public Transport {
 public:
  Status connect(const std::string& socket) { return channel_.connect(socket); }

  Status list_devices(std::vector<devgate_info>& devices) override {
    Response response;
    RETURN_IF_FAILED(exchange("ListDevices", Writer(), response));
    for (const std::string_view device : response.fields.repeated(1)) {
      devices.push_back(read_device(Reader(device)));
    }
    return nullptr;
  }

  Status open(const std::string& node, bool writable, int32_t& file) override {
    Response response;
    RETURN_IF_FAILED(ask("Open", Writer().bytes(1, node).number(2, writable ? 2 : 1), response));
    file = response.fields.number<int32_t>(2);
    return nullptr;
  }

  Status close(int32_t handle) override {
    Response response;
    return ask("Close", Writer().number(1, handle), response);
  }

  Status ioctl(int32_t file, const Ioctl& call, int64_t& result) override {
    Response response;
    RETURN_IF_FAILED(ask("Ioctl", request_for(file, call), response));
    result = response.fields.number<int64_t>(2);
    return copy_back(response.fields, call);
  }

  Status ioctl_batch(int32_t file, std::span<const Ioctl> calls, size_t& done) override {
    for (done = 0; done < calls.size();) {
      const auto part = calls.subspan(done, std::min(calls.size() - done, kLongestBatch));
      Writer request;
      for (const Ioctl& call : part) request.bytes(1, request_for(file, call).text());
      Response response;
      RETURN_IF_FAILED(exchange("IoctlBatch", request, response));
      const std::vector<std::string_view> results = response.fields.repeated(1);
      for (size_t index = 0; index < part.size(); ++index, ++done) {
        if (index == results.size()) return bad_answer("too few results");
        const Reader result(results[index]);
        RETURN_IF_FAILED(error_in(result));
        RETURN_IF_FAILED(copy_back(result, part[index]));
      }
    }
    return nullptr;
  }

  Status read(int32_t handle, uint64_t offset, Bytes to, size_t& moved) override {
    Response response;
    RETURN_IF_FAILED(
        ask("Read", Writer().number(1, handle).number(2, offset).number(3, to.size()), response));
    moved = copy_out(response.fields.bytes(2), to);
    return nullptr;
  }

  Status write(int32_t handle, uint64_t offset, ConstBytes from, size_t& moved) override {
    Writer request;
    request.number(1, handle).number(2, offset).bytes(3, from.data(), from.size());
    Response response;
    RETURN_IF_FAILED(ask("Write", request, response));
    moved = std::min(from.size(), response.fields.number(2));
    return nullptr;
  }

  // Long spans use a stream, which keeps both sides busy at once but costs more to start.
  Status read_span(int32_t handle, uint64_t offset, Bytes to, size_t& moved) override {
    if (to.size() <= kMaxBytes) return Transport::read_span(handle, offset, to, moved);
    Call call(channel_, "ReadStream");
    call.send(Writer().number(1, handle).number(2, offset).number(3, to.size()).text());
    Status failed;
    for (moved = 0; const auto text = call.receive();) {
      const Reader piece(*text);
      if (!failed) failed = piece.valid() ? error_in(piece) : bad_answer("a malformed message");
      if (!failed) moved += copy_out(piece.bytes(2), to.subspan(moved));
    }
    Status ended = call.finish();
    return failed ? std::move(failed) : std::move(ended);
  }

  Status write_span(int32_t handle, uint64_t offset, ConstBytes from, size_t& moved) override {
    if (from.size() <= kMaxBytes) return Transport::write_span(handle, offset, from, moved);
    Call call(channel_, "WriteStream");
    for (size_t sent = 0; sent < from.size(); sent += kMaxBytes) {
      const ConstBytes piece = from.subspan(sent, std::min(from.size() - sent, kMaxBytes));
      const Writer head = Writer().number(1, handle).number(2, offset + sent).head(3, piece.size());
      if (!call.send_part(head.text(), piece)) break;
    }
    std::string text;
    RETURN_IF_FAILED(call.conclude(text));
    const Reader response(text);
    moved = std::min(from.size(), response.number(2));
    return response.valid() ? error_in(response) : bad_answer("a malformed message");
  }

  Status allocate(int32_t file, uint64_t size, Allocation& made) override {
    Response response;
    RETURN_IF_FAILED(ask("AllocateBuffer", Writer().number(1, file).number(2, size), response));
    made.handle = response.fields.number<int32_t>(2);
    made.address = response.fields.number(3);
    return nullptr;
  }

  Status create_event(int32_t file, int32_t& event,
                      std::unique_ptr<Interrupts>& interrupts) override {
    Response response;
    RETURN_IF_FAILED(ask("CreateEvent", Writer().number(1, file), response));
    event = response.fields.number<int32_t>(2);
    auto watch = std::make_unique<Watch>(channel_, watches_);
    RETURN_IF_FAILED(watch->start(event));
    interrupts = std::move(watch);
    return nullptr;
  }

 private:
  Status exchange(const char* method, const Writer& request, Response& response) const {
    RETURN_IF_FAILED(Call(channel_, method).exchange(request.text(), response.text));
    response.fields = Reader(response.text);
    return response.fields.valid() ? nullptr : bad_answer("a malformed message");
  }

  // Calls a method whose response has an Error as field 1.
  Status ask(const char* method, const Writer& request, Response& response) const {
    RETURN_IF_FAILED(exchange(method, request, response));
    return error_in(response.fields);
  }

  Channel channel_;
  std::atomic<int> watches_ = 0;
};

Status connect(const std::string& gate_socket, std::unique_ptr<Transport>& made) {
  auto transport = std::make_unique<GrpcTransport>();
  RETURN_IF_FAILED(transport->connect(gate_socket));
  made = std::move(transport);
  return nullptr;
}

}  // namespace

Connect devgate_grpc_module(const char* release) {
  return std::string_view(release) == DEVGATE_VERSION ? &connect : nullptr;
}

}  // namespace devgate::library
