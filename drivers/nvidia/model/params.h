// The driver's statuses, and the model's copy of an argument. Offsets are those of 580.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "drivers/api/bytes.h"
#include "drivers/api/model_host.h"

namespace devgate::drivers::nvidia::model {

enum class Status : uint32_t {
  NV_OK = 0,
  NV_ERR_ILLEGAL_ACTION = 0x16,
  NV_ERR_INSERT_DUPLICATE_NAME = 0x19,
  NV_ERR_INSUFFICIENT_PERMISSIONS = 0x1b,
  NV_ERR_INVALID_ADDRESS = 0x1e,
  NV_ERR_INVALID_ARGUMENT = 0x1f,
  NV_ERR_INVALID_CLASS = 0x22,
  NV_ERR_INVALID_CLIENT = 0x23,
  NV_ERR_INVALID_EVENT = 0x28,
  NV_ERR_INVALID_PARAMETER = 0x3b,
  NV_ERR_NO_MEMORY = 0x51,
  NV_ERR_NOT_SUPPORTED = 0x56,
  NV_ERR_OBJECT_NOT_FOUND = 0x57,
  NV_ERR_STATE_IN_USE = 0x63,
  NV_WARN_NOTHING_TO_DO = 0x10006,
};
using enum Status;

template <class T = void>
using RmResult = tl::expected<T, Status>;

inline tl::unexpected<Status> refuse(Status status) { return tl::unexpected(status); }

// Bytes past the end read as zero and are not written, so no offset needs a check.
struct Params {
  std::vector<std::byte> bytes;

  explicit Params(size_t size) : bytes(size) {}

  std::span<std::byte> from(size_t offset) {
    return std::span(bytes).subspan(std::min(offset, bytes.size()));
  }
  template <class T = uint32_t>
  T get(size_t offset) {
    return from(offset).empty() ? T{} : copy_as<T>(from(offset));
  }
  void write(size_t offset, std::span<const std::byte> data) {
    std::copy_n(data.begin(), std::min(data.size(), from(offset).size()), from(offset).begin());
  }
  template <class T>
  void set(size_t offset, T value) {
    write(offset, bytes_in(value));
  }
  void set_text(size_t offset, std::string_view text) {
    write(offset, std::as_bytes(std::span(text)));
    set(offset + text.size(), '\0');
  }
  void set_status(size_t offset, const RmResult<>& outcome) {
    set(offset, outcome ? NV_OK : outcome.error());
  }
};

// Runs `handler` on a copy of what an inner pointer points to, and copies it back on success.
template <class Handler>
RmResult<> with_params(ModelHost& host, uint64_t address, uint64_t size, const Handler& handler) {
  constexpr uint64_t kMostBytes = uint64_t{1} << 20;
  if (size > kMostBytes) return refuse(NV_ERR_INVALID_ARGUMENT);
  Params params(size);
  if (size == 0) return handler(params);
  if (!host.copy_from_user(params.bytes, address)) return refuse(NV_ERR_INVALID_ADDRESS);
  TRY(handler(params));
  if (!host.copy_to_user(address, params.bytes)) return refuse(NV_ERR_INVALID_ADDRESS);
  return {};
}

}  // namespace devgate::drivers::nvidia::model
