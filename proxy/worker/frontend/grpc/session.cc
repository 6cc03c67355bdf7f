#include "proxy/worker/frontend/grpc/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "policy/base/cast.h"
#include "proxy/ipc/grpc/describe_device.h"

namespace devgate::frontend {
namespace {

Access access_from(v1::Access access) {
  if (access == v1::ACCESS_READ_WRITE) return kReadWrite;
  return access == v1::ACCESS_READ ? kRead : Access{};
}

// The bytes of `buffer` at `offsets`, cut to the most that one call moves.
Checked<std::span<std::byte>> part_of(const DmaBuffer& buffer, Extent offsets) {
  const std::span<std::byte> bytes = buffer.memory.bytes();
  if (offsets.end > bytes.size()) {
    return refuse(rules::kBadAddress,
                  fmt::format("{} is past size={:#x}", describe(offsets), bytes.size()));
  }
  return bytes.subspan(offsets.start, std::min(offsets.length(), gate::kMaxTransferBytes));
}

}  // namespace

void Session::describe_error(const Refusal& refusal, v1::Error& error) {
  error.set_code(refusal.rule.error);
  error.set_rule(std::string(refusal.rule.id));
  error.set_reason(std::string(refusal.rule.reason));
  // The detail may quote the client's own bytes, and a protobuf string must be UTF-8.
  std::string detail = refusal.detail;
  std::ranges::replace_if(detail, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  error.set_detail(detail);
}

void Session::list_devices(v1::ListDevicesResponse& response) const {
  std::vector<const policy::Policy*> policies;
  for (const auto& device : gate_.devices()) {
    policies.push_back(&device->policy());
    v1::Device& listed = *response.add_devices();
    ipc::describe_device(device->description(), listed);
    const policy::Profile& profile = device->policy().profile;
    for (const policy::Region& region : profile.regions) {
      v1::Region& shown = *listed.add_regions();
      shown.set_name(region.name);
      shown.set_descriptor_kind(profile.descriptors[region.on].name);
      shown.set_offset(region.shown_at);
      shown.set_size(region.offsets.length());
    }
  }
  const policy::Environment environment = policy::environment_for(policies);
  response.mutable_environment()->insert(environment.begin(), environment.end());
}

Checked<gate::FileRef> Session::file(int32_t handle) const {
  gate::FileRef found = connection_.find<gate::OpenFile>(handle);
  if (!found) return bad_handle(handle);
  return found;
}

Checked<int32_t> Session::submit_for_handle(const gate::Request& request) {
  MessageCaller caller(connection_, cancelled_);
  return static_cast<int32_t>(TRY(gate_.submit(request, caller)));
}

Checked<> Session::serve(const v1::OpenRequest& request_proto, v1::OpenResponse& response) {
  response.set_handle(TRY(submit_for_handle(
      gate::OpenRequest{request_proto.path(), access_from(request_proto.access())})));
  return {};
}

Checked<> Session::serve(const v1::CloseRequest& request_proto, v1::CloseResponse& /*response*/) {
  if (!connection_.remove(request_proto.handle())) return bad_handle(request_proto.handle());
  return {};
}

// The response's buffers are the caller's memory, so the driver's output lands in them.
Checked<> Session::serve(const v1::IoctlRequest& request_proto, v1::IoctlResponse& response) {
  // An empty nested buffer takes two bytes to send, and a hundred to serve.
  constexpr int kMaxNested = 1024;
  if (request_proto.nested_size() > kMaxNested)
    return refuse(rules::kMalformed, fmt::format("more than {} nested buffers", kMaxNested));
  const bool has_data = request_proto.argument_case() == v1::IoctlRequest::kData;
  const gate::IoctlRequest request{TRY(file(request_proto.handle())), request_proto.request(),
                                   has_data ? MessageCaller::kMainAddress : request_proto.value(),
                                   has_data};
  MessageCaller caller(connection_, cancelled_);
  response.set_data(request_proto.data());
  caller.add_memory(MessageCaller::kMainAddress, writable_text_bytes(*response.mutable_data()));
  *response.mutable_nested() = request_proto.nested();
  for (v1::NestedBuffer& nested : *response.mutable_nested()) {
    caller.add_memory(nested.address(), writable_text_bytes(*nested.mutable_data()));
  }
  response.set_result(TRY(gate_.submit(request, caller)));
  return {};
}

gate::Outcome Session::transfer(int32_t handle, bool write, Extent offsets,
                                std::span<std::byte> data) {
  gate::TransferRequest request{nullptr, write, offsets.start, offsets.length(),
                                MessageCaller::kMainAddress};
  if (const auto mapping = connection_.find<CheckedMapping>(handle)) {
    request.file = mapping->file;
    request.mapped = mapping->offsets;
    request.mapped_for = mapping->access;
  } else {
    request.file = TRY(file(handle));
  }
  MessageCaller caller(connection_, cancelled_);
  caller.add_memory(MessageCaller::kMainAddress, data);
  return gate_.submit(request, caller);
}

Checked<> Session::serve(const v1::ReadRequest& request_proto, v1::ReadResponse& response) {
  const Extent offsets = TRY(gate::offsets_of(request_proto.offset(), request_proto.length()));
  if (const auto buffer = connection_.find<DmaBuffer>(request_proto.handle())) {
    const auto bytes = TRY(part_of(*buffer, offsets));
    response.mutable_data()->assign(text_in(bytes));
    return {};
  }
  std::string data(std::min(request_proto.length(), gate::kMaxTransferBytes), '\0');
  data.resize(as_register(
      TRY(transfer(request_proto.handle(), false, offsets, writable_text_bytes(data)))));
  response.set_data(std::move(data));
  return {};
}

Checked<> Session::serve(const v1::WriteRequest& request_proto, v1::WriteResponse& response) {
  const Extent offsets = TRY(gate::offsets_of(request_proto.offset(), request_proto.data().size()));
  if (const auto buffer = connection_.find<DmaBuffer>(request_proto.handle())) {
    const auto bytes = TRY(part_of(*buffer, offsets));
    std::memcpy(bytes.data(), request_proto.data().data(), bytes.size());
    response.set_written(bytes.size());
    return {};
  }
  std::string data = request_proto.data().substr(0, gate::kMaxTransferBytes);
  response.set_written(
      as_register(TRY(transfer(request_proto.handle(), true, offsets, writable_text_bytes(data)))));
  return {};
}

Checked<> Session::serve(const v1::MapRequest& request_proto, v1::MapResponse& response) {
  const gate::MapRequest request{TRY(file(request_proto.handle())), request_proto.offset(),
                                 request_proto.length(), access_from(request_proto.access())};
  if (!request.access.read) return refuse(rules::kMalformed, "access is not set");
  MessageCaller caller(connection_, cancelled_);
  response.set_handle(static_cast<int32_t>(TRY(gate_.submit(request, caller))));
  for (const policy::Window& window : caller.windows()) {
    v1::Window& part = *response.add_windows();
    part.set_offset(window.offsets.start - request_proto.offset());
    part.set_length(window.offsets.length());
  }
  return {};
}

Checked<> Session::serve(const v1::UnmapRequest& request_proto, v1::UnmapResponse& /*response*/) {
  if (!connection_.find<CheckedMapping>(request_proto.handle()) ||
      !connection_.remove(request_proto.handle())) {
    return bad_handle(request_proto.handle());
  }
  return {};
}

Checked<> Session::serve(const v1::AllocateBufferRequest& request_proto,
                         v1::AllocateBufferResponse& response) {
  if (request_proto.size() == 0) return refuse(rules::kMalformed, "size=0");
  const gate::AllocateRequest request{TRY(file(request_proto.handle())), request_proto.size()};
  response.set_handle(TRY(submit_for_handle(request)));
  const auto buffer = connection_.find<DmaBuffer>(response.handle());
  if (!buffer) return bad_handle(response.handle());
  response.set_address(buffer->address);
  return {};
}

Checked<> Session::serve(const v1::CreateEventRequest& request_proto,
                         v1::CreateEventResponse& response) {
  const gate::AllocateRequest request{TRY(file(request_proto.handle())), 0};
  response.set_handle(TRY(submit_for_handle(request)));
  return {};
}

}  // namespace devgate::frontend
