// libdevgate for C++20: move-only owners over devgate.h, whose comments apply here too.
#pragma once

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "devgate/devgate.h"

namespace devgate::client {

// Null once moved from. Calls then fail, and accessors must not be used.
template <class T, void (*Destroy)(T*)>
class Owner {
 public:
  using Raw = T;

  explicit Owner(T* owned = nullptr) : owned_(owned) {}
  T* get() const { return owned_.get(); }

 private:
  struct Free {
    void operator()(T* owned) const { Destroy(owned); }
  };
  std::unique_ptr<T, Free> owned_;
};

class [[nodiscard]] Status : public Owner<devgate_status, devgate_status_destroy> {
 public:
  using Owner::Owner;

  bool ok() const { return get() == nullptr; }
  int code() const { return devgate_status_code(get()); }
  std::string rule() const { return devgate_status_rule(get()); }
  std::string reason() const { return devgate_status_reason(get()); }
  std::string detail() const { return devgate_status_detail(get()); }
  std::string message() const { return devgate_status_message(get()); }
};

// A value, or why there is none. Taking the value of a failure aborts.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(Status status, T value) : status_(std::move(status)), value_(std::move(value)) {}

  bool ok() const { return status_.ok(); }
  const Status& status() const& { return status_; }
  Status status() && { return std::move(status_); }

  T& operator*() & { return checked(*this); }
  const T& operator*() const& { return checked(*this); }
  T operator*() && { return std::move(checked(*this)); }
  T* operator->() { return &checked(*this); }
  const T* operator->() const { return &checked(*this); }

 private:
  template <class Self>
  static auto& checked(Self& self) {
    if (!self.ok()) std::abort();
    return self.value_;
  }

  Status status_;
  T value_;
};

namespace detail {

// Calls a C function whose last parameter receives a `Raw`, and wraps that as a T.
// NOLINTNEXTLINE(readability-redundant-typename): Clang needs it before version 16
template <class T, class Raw = typename T::Raw*, class Function, class... Arguments>
Result<T> receive(Function function, Arguments... arguments) {
  Raw raw{};
  Status status(function(arguments..., &raw));
  return {std::move(status), T(raw)};
}

}  // namespace detail

enum class Transport {
  kAuto = DEVGATE_TRANSPORT_AUTO,
  kRing = DEVGATE_TRANSPORT_RING,
  kGrpc = DEVGATE_TRANSPORT_GRPC,
};

enum class Access { kRead = DEVGATE_ACCESS_READ, kReadWrite = DEVGATE_ACCESS_READ_WRITE };

using Nested = devgate_nested;

inline constexpr std::chrono::nanoseconds kForever{DEVGATE_FOREVER};

// The bytes of a driver's struct, or of a register's value.
template <class T>
  requires(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>)
auto bytes_of(T& object) {
  if constexpr (std::is_const_v<T>) {
    return std::as_bytes(std::span(&object, 1));
  } else {
    return std::as_writable_bytes(std::span(&object, 1));
  }
}

struct RegionInfo {
  std::string name;
  std::string kind;
  uint64_t offset = 0;
  uint64_t size = 0;
};

struct Topology {
  std::string pci_address;
  int numa_node = -1;
};

struct DeviceInfo {
  explicit DeviceInfo(const devgate_info* info)
      : name(devgate_info_name(info)),
        profile(devgate_info_profile(info)),
        is_model(devgate_info_is_model(info) != 0),
        pci_id(devgate_info_pci_id(info)),
        topology{devgate_info_pci_address(info), devgate_info_numa_node(info)} {
    for (size_t i = 0; i < devgate_info_node_count(info); ++i) {
      nodes.emplace_back(devgate_info_node(info, i));
    }
    for (size_t i = 0; i < devgate_info_region_count(info); ++i) {
      regions.push_back({devgate_info_region_name(info, i), devgate_info_region_kind(info, i),
                         devgate_info_region_offset(info, i), devgate_info_region_size(info, i)});
    }
  }

  std::optional<RegionInfo> region(std::string_view wanted) const {
    for (const RegionInfo& each : regions) {
      if (each.name == wanted) return each;
    }
    return std::nullopt;
  }

  std::string name;
  std::string profile;
  bool is_model;
  std::string pci_id;
  Topology topology;
  std::vector<std::string> nodes;
  std::vector<RegionInfo> regions;
};

struct AgentInfo : devgate_agent {
  std::string type;
  std::string name;
  std::string gfxip;
};

class Memory : public Owner<devgate_memory, devgate_memory_destroy> {
 public:
  using Owner::Owner;

  uint64_t size() const { return devgate_memory_size(get()); }
  Status read(uint64_t offset, std::span<std::byte> to) const {
    return Status(devgate_memory_read(get(), offset, to.data(), to.size()));
  }
  Status write(uint64_t offset, std::span<const std::byte> from) const {
    return Status(devgate_memory_write(get(), offset, from.data(), from.size()));
  }

  template <class T>
  Result<T> load(uint64_t offset) const {
    T value{};
    Status status = read(offset, bytes_of(value));
    return {std::move(status), value};
  }
  // The width is spelled out, since a register cares: store<uint64_t>(offset, 1).
  template <class T>
  Status store(uint64_t offset, const std::type_identity_t<T>& value) const {
    return write(offset, bytes_of(value));
  }
};

class Region : public Memory {
 public:
  using Memory::Memory;
};

class Buffer : public Memory {
 public:
  using Memory::Memory;

  uint64_t dma_address() const { return devgate_memory_dma_address(get()); }
  // Empty over gRPC.
  std::span<std::byte> data() const {
    auto* start = static_cast<std::byte*>(devgate_memory_data(get()));
    return {start, start ? size() : 0};
  }
};

class Event : public Owner<devgate_event, devgate_event_destroy> {
 public:
  using Owner::Owner;

  int32_t number() const { return devgate_event_number(get()); }
  int fd() const { return devgate_event_fd(get()); }
  Result<uint64_t> wait(std::chrono::nanoseconds timeout = kForever) const {
    return detail::receive<uint64_t, uint64_t>(devgate_event_wait, get(), timeout.count());
  }
};

class Device : public Owner<devgate_device, devgate_device_destroy> {
 public:
  using Owner::Owner;

  int32_t number() const { return devgate_device_number(get()); }

  Result<int64_t> ioctl(uint32_t request, uint64_t value = 0) const {
    return detail::receive<int64_t, int64_t>(devgate_device_ioctl_value, get(), request, value);
  }
  Result<int64_t> ioctl(uint32_t request, std::span<std::byte> data,
                        std::span<const Nested> nested = {}) const {
    return detail::receive<int64_t, int64_t>(devgate_device_ioctl, get(), request, data.data(),
                                             data.size(), nested.data(), nested.size());
  }
  // As ioctl, for a request that returns a descriptor.
  template <class... Argument>
  Result<Device> open_by_ioctl(uint32_t request, const Argument&... argument) const {
    Result<int64_t> file = ioctl(request, argument...);
    if (!file.ok()) return {std::move(file).status(), Device()};
    return detail::receive<Device>(devgate_device_adopt, get(), *file);
  }

  Result<Region> region(uint64_t offset, uint64_t size) const {
    return detail::receive<Region>(devgate_memory_region, get(), offset, size);
  }
  Result<Region> region(const RegionInfo& info) const { return region(info.offset, info.size); }
  Result<Buffer> allocate(uint64_t size) const {
    return detail::receive<Buffer>(devgate_memory_allocate, get(), size);
  }
  Result<Event> create_event() const { return detail::receive<Event>(devgate_event_create, get()); }
};

class Transfer : public Owner<devgate_transfer, devgate_transfer_destroy> {
 public:
  using Owner::Owner;

  Status add_read(const Memory& memory, uint64_t offset, std::span<std::byte> to) const {
    return Status(devgate_transfer_add_read(get(), memory.get(), offset, to.data(), to.size()));
  }
  Status add_write(const Memory& memory, uint64_t offset, std::span<const std::byte> from) const {
    return Status(
        devgate_transfer_add_write(get(), memory.get(), offset, from.data(), from.size()));
  }
  Status add_copy(const Memory& to, uint64_t to_offset, const Memory& from, uint64_t from_offset,
                  uint64_t size) const {
    return Status(
        devgate_transfer_add_copy(get(), to.get(), to_offset, from.get(), from_offset, size));
  }
  Status run() const { return Status(devgate_transfer_run(get())); }
};

class Timer : public Owner<devgate_timer, devgate_timer_destroy> {
 public:
  using Owner::Owner;

  Result<std::chrono::nanoseconds> elapsed() const {
    return detail::receive<std::chrono::nanoseconds, int64_t>(devgate_timer_elapsed, get());
  }
};

class Stream : public Owner<devgate_stream, devgate_stream_destroy> {
 public:
  using Owner::Owner;

  Status ioctl(const Device& device, uint32_t request, uint64_t value = 0,
               int64_t* result = nullptr) const {
    return Status(devgate_stream_ioctl_value(get(), device.get(), request, value, result));
  }
  Status ioctl(const Device& device, uint32_t request, std::span<std::byte> data,
               std::span<const Nested> nested = {}, int64_t* result = nullptr) const {
    return Status(devgate_stream_ioctl(get(), device.get(), request, data.data(), data.size(),
                                       nested.data(), nested.size(), result));
  }
  Status transfer(const Transfer& copies) const {
    return Status(devgate_stream_transfer(get(), copies.get()));
  }
  Status wait(const Event& event, std::chrono::nanoseconds timeout = kForever,
              uint64_t* count = nullptr) const {
    return Status(devgate_stream_wait_event(get(), event.get(), timeout.count(), count));
  }
  Status wait(const Stream& other) const {
    return Status(devgate_stream_wait_stream(get(), other.get()));
  }
  Status start(const Timer& timer) const {
    return Status(devgate_stream_start_timer(get(), timer.get()));
  }
  Status stop(const Timer& timer) const {
    return Status(devgate_stream_stop_timer(get(), timer.get()));
  }
  Status synchronize() const { return Status(devgate_stream_synchronize(get())); }

  // `work` returns nothing, or 0 or an errno. It is skipped if the stream has failed, and an
  // exception from it fails the stream with ECANCELED.
  template <class Work>
  Status callback(Work work) const {
    auto* held = new Work(std::move(work));
    Status status(devgate_stream_callback(get(), &call<Work>, held));
    if (!status.ok()) delete held;
    return status;
  }

 private:
  template <class Work>
  static int call(void* context, const devgate_status* failure) noexcept {
    const std::unique_ptr<Work> work(static_cast<Work*>(context));
    if (failure) return 0;
#ifdef __cpp_exceptions
    try {
      return code_of(*work);
    } catch (...) {
      return ECANCELED;
    }
#else
    return code_of(*work);
#endif
  }

  template <class Work>
  static int code_of(Work& work) {
    if constexpr (std::is_void_v<decltype(work())>) {
      work();
      return 0;
    } else {
      return work();
    }
  }
};

class Platform : public Owner<devgate_platform, devgate_platform_destroy> {
 public:
  using Owner::Owner;

  static Result<Platform> connect(Transport transport = Transport::kAuto,
                                  const char* socket = nullptr) {
    return detail::receive<Platform>(devgate_platform_connect, socket, static_cast<int>(transport));
  }

  Transport transport() const { return static_cast<Transport>(devgate_platform_transport(get())); }
  std::vector<DeviceInfo> devices() const {
    std::vector<DeviceInfo> all;
    while (const devgate_info* info = devgate_platform_device_info(get(), all.size())) {
      all.emplace_back(info);
    }
    return all;
  }
  // Of the device at this index in devices(). Empty unless that is a GPU.
  std::optional<AgentInfo> agent(size_t device) const {
    const devgate_info* info = devgate_platform_device_info(get(), device);
    if (info == nullptr || devgate_info_agent(info) == nullptr) return std::nullopt;
    return AgentInfo{*devgate_info_agent(info), devgate_info_agent_type(info),
                     devgate_info_agent_name(info), devgate_info_agent_gfxip(info)};
  }

  Result<Device> open(const std::string& node, Access access = Access::kReadWrite) const {
    return detail::receive<Device>(devgate_device_open, get(), node.c_str(),
                                   static_cast<int>(access));
  }
  Result<Stream> create_stream() const {
    return detail::receive<Stream>(devgate_stream_create, get());
  }
  Result<Timer> create_timer() const { return detail::receive<Timer>(devgate_timer_create, get()); }
  Result<Transfer> create_transfer() const {
    return detail::receive<Transfer>(devgate_transfer_create, get());
  }
};

}  // namespace devgate::client
