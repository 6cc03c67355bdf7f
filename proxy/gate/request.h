// What every door hands to the gate.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "drivers/backend.h"
#include "policy/ioctl.h"
#include "policy/rule.h"
#include "policy/windows.h"
#include "proxy/gate/meter.h"
#include "proxy/os/fd.h"

namespace devgate {

class OpenFile;
using FileRef = std::shared_ptr<OpenFile>;

// The most that one read or write moves. A longer one is cut short.
inline constexpr uint64_t kMaxTransferBytes = uint64_t{1} << 20;

struct OpenRequest {
  std::string_view path;
  Access access;
};

struct IoctlRequest {
  FileRef file;
  uint32_t request = 0;
  uint64_t argument = 0;   // a value, or an address of the caller's
  bool is_buffer = false;  // the door knows that it is an address
};

struct TransferRequest {
  FileRef file;
  bool write = false;
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t address = 0;  // of the caller's buffer
  // What a mapping that it goes through shows and allows. `offset` counts from its start.
  Extent mapped{0, ~uint64_t{0}};
  Access mapped_for = kReadWrite;
  bool undecodable = false;  // an instruction of which only the offset is known
};

struct MapRequest {
  FileRef file;
  uint64_t offset = 0;
  uint64_t length = 0;
  Access access;
  bool executable = false;
  bool direct = false;    // the caller is to get the pages, not just a right to ask
  bool emulated = false;  // and it turns faults on the checked parts into requests
  bool shared = true;
};

// A buffer or an event that the worker is to keep for a caller that cannot share its own.
struct AllocateRequest {
  FileRef file;  // whose quota pays
  uint64_t bytes = 0;
};

using Request =
    std::variant<OpenRequest, IoctlRequest, TransferRequest, MapRequest, AllocateRequest>;

struct MappingPlan {
  Extent offsets;
  std::vector<Window> windows;  // the parts that the policy allows
  std::vector<Pages> pages;     // for a direct request: by the caller's offsets
  Charge handle;                // for any other
};

struct Allowance {
  Charge handle;
  Charge bytes;
};

// What an executor lasts as long as: an address space, or a connection.
struct Presence {
  pid_t process = 0;
  const void* connection = nullptr;
  std::function<bool()> has_ended;
};

// A door's view of whoever made a request. Nothing that it yields is trusted.
class Caller : public Interface {
 public:
  virtual Checked<pid_t> process() = 0;
  virtual Checked<Presence> presence() = 0;
  // Its pid as the sandbox sees it, or 0 if that is unknown.
  virtual pid_t inner_pid() { return 0; }

  virtual Checked<> read(uint64_t address, std::span<std::byte> to) = 0;
  virtual Checked<> write(uint64_t address, std::span<const std::byte> from) = 0;
  // Only to learn whether it has that byte.
  virtual Checked<> probe(uint64_t address) {
    std::byte unused{};
    return read(address, {&unused, 1});
  }
  virtual Checked<DmaMemory> share(Extent range, Access access) = 0;
  // If the worker has that memory mapped anyway.
  virtual std::optional<DmaMemory> already_shared(Extent /*range*/) { return std::nullopt; }

  // A descriptor of the worker's for the caller's eventfd or regular file.
  virtual Checked<UniqueFd> borrow(int number, DescriptorIn::Type type) = 0;
  virtual Checked<FileRef> find_file(int number) = 0;

  // Each hands over what a request produced, and gives the result of that request.
  virtual SysResult<int64_t> receive(FileRef file) = 0;
  virtual Checked<int64_t> receive(const MapRequest& request, MappingPlan plan) = 0;
  virtual SysResult<int64_t> receive(uint64_t bytes, Allowance allowance) = 0;
  // Hands over a file before the request ends, and gives the number by which the caller knows it.
  virtual SysResult<int64_t> install(FileRef file) { return receive(std::move(file)); }

  // Runs a driver call that may sleep, and interrupts it if the caller is signalled or goes away.
  virtual SysResult<int64_t> wait_for(const std::function<SysResult<int64_t>()>& call) = 0;

  // The verdict, before anything comes of it. A caller that wants no more than that returns false.
  virtual bool hear_allowed(const Rule& /*rule*/) { return true; }
  virtual void hear_refused(const Refusal& /*refusal*/) {}

  // For rates.
  virtual std::chrono::steady_clock::time_point now() { return std::chrono::steady_clock::now(); }
};

// For a step that fails through no fault of the policy's.
template <class T>
Checked<T> or_refuse(SysResult<T> result, Rule rule, std::string_view step) {
  if (!result) return refuse(rule, std::string(step) + ": " + describe(result.error()));
  return detail::succeed<Refusal>(result);
}

}  // namespace devgate
