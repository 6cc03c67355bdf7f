#include "proxy/grpc/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "proxy/grpc/describe_device.h"
#include "proxy/os/cast.h"

namespace devgate {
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
  return bytes.subspan(offsets.start, std::min(offsets.length(), kMaxTransferBytes));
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
  std::vector<const Policy*> policies;
  for (const auto& device : gate_.devices()) {
    policies.push_back(&device->policy());
    v1::Device& listed = *response.add_devices();
    describe_device(device->description(), listed);
    const Profile& profile = device->policy().profile;
    for (const Region& region : profile.regions) {
      v1::Region& shown = *listed.add_regions();
      shown.set_name(region.name);
      shown.set_descriptor_kind(profile.descriptors[region.on].name);
      shown.set_offset(region.shown_at);
      shown.set_size(region.offsets.length());
    }
  }
  const Environment environment = environment_for(policies);
  response.mutable_environment()->insert(environment.begin(), environment.end());
}

Checked<FileRef> Session::file(int32_t handle) const {
  FileRef found = connection_.find<OpenFile>(handle);
  if (!found) return bad_handle(handle);
  return found;
}

Checked<int32_t> Session::submit_for_handle(const Request& request) {
  MessageCaller caller(connection_, cancelled_);
  return static_cast<int32_t>(TRY(gate_.submit(request, caller)));
}

Checked<> Session::serve(const v1::OpenRequest& asked, v1::OpenResponse& response) {
  response.set_handle(
      TRY(submit_for_handle(OpenRequest{asked.path(), access_from(asked.access())})));
  return {};
}

Checked<> Session::serve(const v1::CloseRequest& asked, v1::CloseResponse& /*response*/) {
  if (!connection_.remove(asked.handle())) return bad_handle(asked.handle());
  return {};
}

// The response's buffers are the caller's memory, so the driver's output lands in them.
Checked<> Session::serve(const v1::IoctlRequest& asked, v1::IoctlResponse& response) {
  // An empty nested buffer takes two bytes to send, and a hundred to serve.
  constexpr int kMaxNested = 1024;
  if (asked.nested_size() > kMaxNested)
    return refuse(rules::kMalformed, fmt::format("more than {} nested buffers", kMaxNested));
  const bool has_data = asked.argument_case() == v1::IoctlRequest::kData;
  const IoctlRequest request{TRY(file(asked.handle())), asked.request(),
                             has_data ? MessageCaller::kMainAddress : asked.value(), has_data};
  MessageCaller caller(connection_, cancelled_);
  response.set_data(asked.data());
  caller.add_memory(MessageCaller::kMainAddress, writable_text_bytes(*response.mutable_data()));
  *response.mutable_nested() = asked.nested();
  for (v1::NestedBuffer& nested : *response.mutable_nested()) {
    caller.add_memory(nested.address(), writable_text_bytes(*nested.mutable_data()));
  }
  response.set_result(TRY(gate_.submit(request, caller)));
  return {};
}

Outcome Session::transfer(int32_t handle, bool write, Extent offsets, std::span<std::byte> data) {
  TransferRequest request{nullptr, write, offsets.start, offsets.length(),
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

Checked<> Session::serve(const v1::ReadRequest& asked, v1::ReadResponse& response) {
  const Extent offsets = TRY(offsets_of(asked.offset(), asked.length()));
  if (const auto buffer = connection_.find<DmaBuffer>(asked.handle())) {
    const auto bytes = TRY(part_of(*buffer, offsets));
    response.mutable_data()->assign(text_in(bytes));
    return {};
  }
  std::string data(std::min(asked.length(), kMaxTransferBytes), '\0');
  data.resize(
      as_register(TRY(transfer(asked.handle(), false, offsets, writable_text_bytes(data)))));
  response.set_data(std::move(data));
  return {};
}

Checked<> Session::serve(const v1::WriteRequest& asked, v1::WriteResponse& response) {
  const Extent offsets = TRY(offsets_of(asked.offset(), asked.data().size()));
  if (const auto buffer = connection_.find<DmaBuffer>(asked.handle())) {
    const auto bytes = TRY(part_of(*buffer, offsets));
    std::memcpy(bytes.data(), asked.data().data(), bytes.size());
    response.set_written(bytes.size());
    return {};
  }
  std::string data = asked.data().substr(0, kMaxTransferBytes);
  response.set_written(
      as_register(TRY(transfer(asked.handle(), true, offsets, writable_text_bytes(data)))));
  return {};
}

Checked<> Session::serve(const v1::MapRequest& asked, v1::MapResponse& response) {
  const MapRequest request{TRY(file(asked.handle())), asked.offset(), asked.length(),
                           access_from(asked.access())};
  if (!request.access.read) return refuse(rules::kMalformed, "access is not set");
  MessageCaller caller(connection_, cancelled_);
  response.set_handle(static_cast<int32_t>(TRY(gate_.submit(request, caller))));
  for (const Window& window : caller.windows()) {
    v1::Window& part = *response.add_windows();
    part.set_offset(window.offsets.start - asked.offset());
    part.set_length(window.offsets.length());
  }
  return {};
}

Checked<> Session::serve(const v1::UnmapRequest& asked, v1::UnmapResponse& /*response*/) {
  if (!connection_.find<CheckedMapping>(asked.handle()) || !connection_.remove(asked.handle())) {
    return bad_handle(asked.handle());
  }
  return {};
}

Checked<> Session::serve(const v1::AllocateBufferRequest& asked,
                         v1::AllocateBufferResponse& response) {
  if (asked.size() == 0) return refuse(rules::kMalformed, "size=0");
  const AllocateRequest request{TRY(file(asked.handle())), asked.size()};
  response.set_handle(TRY(submit_for_handle(request)));
  const auto buffer = connection_.find<DmaBuffer>(response.handle());
  if (!buffer) return bad_handle(response.handle());
  response.set_address(buffer->address);
  return {};
}

Checked<> Session::serve(const v1::CreateEventRequest& asked, v1::CreateEventResponse& response) {
  const AllocateRequest request{TRY(file(asked.handle())), 0};
  response.set_handle(TRY(submit_for_handle(request)));
  return {};
}

}  // namespace devgate
