// What the ring and gRPC have in common. Handles are those of gate.proto.
#pragma once

#include <poll.h>

#include <optional>
#include <span>
#include <vector>

#include "client/core/os.h"

struct devgate_info {  // NOLINT(readability-identifier-naming)
  struct Region {
    std::string name;
    std::string kind;
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  std::string name;
  std::string profile;
  bool is_model = false;
  std::string pci_address;
  std::string pci_id;
  int numa_node = -1;
  std::vector<std::string> nodes;
  std::vector<Region> regions;
  std::string agent_type;
  std::string agent_name;
  std::string agent_gfxip;
  std::optional<devgate_agent> agent;
};

namespace devgate::library {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

inline Bytes bytes_at(void* data, size_t size) { return {static_cast<std::byte*>(data), size}; }
inline ConstBytes bytes_at(const void* data, size_t size) {
  return {static_cast<const std::byte*>(data), size};
}

// The size limit for one read or write, and for all of an ioctl's buffers together.
inline constexpr size_t kMaxBytes = size_t{1} << 20;
inline constexpr size_t kMaxNested = 255;

struct Ioctl {
  uint32_t request = 0;
  bool is_buffer = false;
  uint64_t value = 0;
  Bytes data;
  std::span<const devgate_nested> nested;
};

struct Allocation {
  int32_t handle = 0;
  uint64_t address = 0;
  Fd memfd;  // none over gRPC
};

// Where one event's interrupts arrive.
class Interrupts {
 public:
  virtual ~Interrupts() = default;

  // A non-blocking eventfd.
  virtual int counter() const = 0;
  // This becomes ready once no more interrupts can arrive. Call why_ended() only then.
  virtual pollfd end() const = 0;
  virtual Status why_ended() const = 0;
};

// A Transport is thread-safe, and must outlive its Interrupts.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual Status list_devices(std::vector<devgate_info>& devices) = 0;
  virtual Status open(const std::string& node, bool writable, int32_t& file) = 0;
  virtual Status close(int32_t handle) = 0;
  virtual Status ioctl(int32_t file, const Ioctl& call, int64_t& result) = 0;
  // `read` and `write` may transfer fewer bytes than requested.
  virtual Status read(int32_t handle, uint64_t offset, Bytes to, size_t& moved) = 0;
  virtual Status write(int32_t handle, uint64_t offset, ConstBytes from, size_t& moved) = 0;
  // Like `read` and `write`, but these may make several requests, in order, if that is faster.
  virtual Status read_bulk(int32_t handle, uint64_t offset, Bytes to, size_t& moved) {
    return read(handle, offset, to, moved);
  }
  virtual Status write_bulk(int32_t handle, uint64_t offset, ConstBytes from, size_t& moved) {
    return write(handle, offset, from, moved);
  }
  // Like `read` and `write`, but these accept a span of any length.
  virtual Status read_span(int32_t handle, uint64_t offset, Bytes to, size_t& moved) {
    return read(handle, offset, to.first(std::min(to.size(), kMaxBytes)), moved);
  }
  virtual Status write_span(int32_t handle, uint64_t offset, ConstBytes from, size_t& moved) {
    return write(handle, offset, from.first(std::min(from.size(), kMaxBytes)), moved);
  }
  virtual Status allocate(int32_t file, uint64_t size, Allocation& made) = 0;
  virtual Status create_event(int32_t file, int32_t& event,
                              std::unique_ptr<Interrupts>& interrupts) = 0;
  // Runs small ioctls in order, and stops at the first failure. `done` counts the successes.
  virtual Status ioctl_batch(int32_t file, std::span<const Ioctl> calls, size_t& done) {
    for (done = 0; done < calls.size(); ++done) {
      int64_t result = 0;
      RETURN_IF_FAILED(ioctl(file, calls[done], result));
    }
    return nullptr;
  }
};

Status connect_ring(const std::string& gate_socket, std::unique_ptr<Transport>& made);
Status connect_grpc(const std::string& gate_socket, std::unique_ptr<Transport>& made);

// The gRPC module's only symbol. The types here are not a stable interface, so it returns null to a
// library of any other release.
using Connect = Status (*)(const std::string& gate_socket, std::unique_ptr<Transport>& made);
extern "C" [[gnu::visibility("default")]] Connect devgate_grpc_module(const char* release);

}  // namespace devgate::library
