// The requests that frontends submit to the gate, and the gate's view of their caller.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "drivers/api/backend.h"
#include "policy/base/rule.h"
#include "policy/profile/ioctl.h"
#include "policy/rules/windows.h"
#include "proxy/os/fd.h"
#include "proxy/worker/gate/meter.h"

namespace devgate::gate {

class OpenFile;
using FileRef = std::shared_ptr<OpenFile>;

// The most that one read or write moves. A longer one is cut short.
inline constexpr uint64_t kMaxTransferBytes = uint64_t{1} << 20;

struct OpenRequest {
  std::string_view path;
  Access access;
  int flags = 0;  // as open takes them
};

struct IoctlRequest {
  FileRef file;
  uint32_t request = 0;
  uint64_t argument = 0;   // a value, or an address in the caller's memory
  bool is_buffer = false;  // the frontend knows that `argument` is an address
};

struct TransferRequest {
  // Traces store these numbers.
  enum class Origin : uint8_t {
    kAccess,       // a checked access, which can reach any region
    kUndecodable,  // an instruction of which only the offset is known
    kPread,        // pread or pwrite, which reach only what the driver's own would
    kRead,         // read or write, likewise; they move the file's position
  };

  FileRef file;
  bool write = false;
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t address = 0;  // of the caller's buffer
  // The range and rights of the mapping that the access goes through. `offset` is relative to it.
  Extent mapped{0, ~uint64_t{0}};
  Access mapped_for = kReadWrite;
  Origin origin = Origin::kAccess;

  bool is_undecodable() const { return origin == Origin::kUndecodable; }
};

struct MapRequest {
  FileRef file;
  uint64_t offset = 0;
  uint64_t length = 0;
  Access access;
  bool executable = false;
  bool direct = false;    // the caller gets the pages, not a handle for checked access
  bool emulated = false;  // the caller also turns faults on the checked parts into requests
  bool shared = true;
};

// Asks the worker to allocate a buffer or an event, for a caller that cannot share its own.
struct AllocateRequest {
  FileRef file;  // its device's quota is charged
  uint64_t bytes = 0;
};

// The calls that reach a driver but move no data. Only fsync depends on the policy.
struct FileRequest {
  enum class Op : uint8_t { kSeek, kSync, kSetFlags };

  FileRef file;
  Op op = Op::kSeek;
  uint64_t value = 0;  // the offset, or the flags
  uint32_t whence = 0;

  std::string_view name() const {
    constexpr std::array<std::string_view, 3> kNames{"lseek", "fsync", "fcntl"};
    return kNames.at(static_cast<size_t>(op));
  }
};

using Request = std::variant<OpenRequest, IoctlRequest, TransferRequest, MapRequest,
                             AllocateRequest, FileRequest>;

struct MappingPlan {
  Extent offsets;
  std::vector<policy::Window> windows;  // the parts that the policy allows
  std::vector<drivers::Pages> pages;    // for a direct request: by the caller's offsets
  Charge handle;                        // for a request that is not direct
};

struct Allowance {
  Charge handle;
  Charge bytes;
};

// Identifies a client, which is an address space or a connection. Its executor ends when it does.
struct ClientLiveness {
  pid_t process = 0;
  const void* connection = nullptr;
  std::function<bool()> has_ended;
};

// A frontend's view of the client that made a request. Nothing that it returns is trusted.
class Caller : public drivers::Interface {
 public:
  virtual Checked<pid_t> process() = 0;
  virtual Checked<ClientLiveness> liveness() = 0;
  // The caller's pid in the sandbox's pid namespace, or 0 if that is unknown.
  virtual pid_t inner_pid() { return 0; }

  virtual Checked<> read(uint64_t address, std::span<std::byte> to) = 0;
  virtual Checked<> write(uint64_t address, std::span<const std::byte> from) = 0;
  // Checks that the byte at `address` can be read.
  virtual Checked<> probe(uint64_t address) {
    std::byte unused{};
    return read(address, {&unused, 1});
  }
  virtual Checked<drivers::DmaMemory> share(Extent range, Access access) = 0;
  // The worker's existing mapping of `range`, if it has one.
  virtual std::optional<drivers::DmaMemory> already_shared(Extent /*range*/) {
    return std::nullopt;
  }

  // Duplicates the caller's eventfd or regular file into the worker.
  virtual Checked<os::UniqueFd> dup_fd(int number, policy::DescriptorIn::Type type) = 0;
  virtual Checked<FileRef> find_file(int number) = 0;

  // Each overload passes what a request produced to the caller, and returns the request's result.
  virtual SysResult<int64_t> receive(FileRef file) = 0;
  virtual Checked<int64_t> receive(const MapRequest& request, MappingPlan plan) = 0;
  virtual SysResult<int64_t> receive(uint64_t bytes, Allowance allowance) = 0;
  // Passes a file to the caller before the request ends, and returns the caller's number for it.
  virtual SysResult<int64_t> install(FileRef file) { return receive(std::move(file)); }

  // Runs a driver call that may sleep, and interrupts it if the caller is signalled or goes away.
  virtual SysResult<int64_t> wait_for(const std::function<SysResult<int64_t>()>& call) = 0;

  // These report the verdict before the gate acts on it. Return false to skip the driver call.
  virtual bool on_allowed(const Rule& /*rule*/) { return true; }
  virtual void on_refused(const Refusal& /*refusal*/) {}

  // The clock for rate limits.
  virtual std::chrono::steady_clock::time_point now() { return std::chrono::steady_clock::now(); }
};

// Turns a failed system call into a refusal by `rule`, for failures that no policy caused.
template <class T>
Checked<T> or_refuse(SysResult<T> result, Rule rule, std::string_view step) {
  if (!result) return refuse(rule, std::string(step) + ": " + describe(result.error()));
  return detail::succeed<Refusal>(result);
}

}  // namespace devgate::gate
