// All of the model's state, and the requests that change it. Callers hold `mutex`.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "drivers/nvidia/model/model.h"
#include "drivers/nvidia/model/params.h"

namespace devgate::drivers::nvidia::model {

inline constexpr uint32_t kMemorySystem = 0x3e;
inline constexpr uint32_t kMemoryLocalUser = 0x40;
inline constexpr uint32_t kRootClient = 0x41;
inline constexpr uint32_t kOsDescriptor = 0x71;
inline constexpr uint32_t kOsEvent = 0x79;
inline constexpr uint32_t kDevice = 0x80;
inline constexpr uint32_t kSharedData = 0xde;
inline constexpr uint32_t kMemoryVirtual = 0x50a0;
inline constexpr uint32_t kUsermode = 0xc661;

// An object's duplicates share this.
struct Memory {
  uint64_t size = 0;
  std::shared_ptr<DeviceMemory> pages{};  // made when it is first mapped
};

struct Object {
  uint32_t parent = 0;
  uint32_t type = 0;
  Gpu gpu{};
  std::shared_ptr<Memory> memory{};
  uint32_t event = 0;  // the key of its OS event
};

struct Client {
  int file = 0;
  std::map<uint32_t, Object> objects{};  // includes the client itself
  std::map<uint32_t, int> os_events{};   // by key, the file that each was made on

  RmResult<Object*> object(uint32_t handle);
  // Chooses a handle if `handle` is 0.
  RmResult<uint32_t> add(uint32_t handle, Object added);
};

enum class Node { kControl, kGpu, kUvm };

using ExportInfo = std::array<std::byte, 66>;  // maxObjects and metadata

struct File {
  int number = 0;
  Node node = Node::kControl;
  int control = 0;  // the file that it is registered to
  int holders = 1;  // its opener, and the files registered to it
  std::unique_ptr<InterruptLine> wait_queue{};
  std::optional<Pages> armed{};
  std::map<uint32_t, Object> exported{};
  ExportInfo export_info{};
  std::optional<uint64_t> uvm_flags{};
};

struct Machine {
  ModelHost& host;
  std::vector<Gpu> gpus{kForeignGpu};
  std::mutex mutex{};
  std::map<int, File> files{};
  std::map<uint32_t, Client> clients{};
  int last_file = 0;
  uint32_t next_client = kFirstClient;
  std::shared_ptr<int> backings = std::make_shared<int>();  // each DeviceMemory holds a reference

  RmResult<Client*> any_client(uint32_t handle);
  RmResult<Client*> own_client(const File& file, uint32_t handle);
  RmResult<File*> named_file(uint32_t number);
  RmResult<Gpu> find_gpu(uint32_t Gpu::* key, uint32_t value) const;
  SysResult<std::shared_ptr<DeviceMemory>> make_pages(uint64_t size);

  RmResult<> rm_alloc(const File& file, Params& args);
  RmResult<> rm_alloc_memory(const File& file, Params& args);
  RmResult<> rm_vid_heap_control(const File& file, Params& args);
  RmResult<> rm_free(const File& file, Params& args);
  RmResult<> rm_dup_object(const File& file, Params& args);
  RmResult<> rm_map_memory(const File& file, Params& args);
  RmResult<> rm_control(const File& file, Params& args);
  RmResult<> alloc_os_event(const File& file, Params& args);
  RmResult<> free_os_event(Params& args);
  SysResult<> uvm_ioctl(File& file, uint32_t request, uint64_t argument);
};

}  // namespace devgate::drivers::nvidia::model
