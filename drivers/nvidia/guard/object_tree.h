// The sandbox's clients and their objects, as the driver has them.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "drivers/backend.h"

namespace devgate::nvidia::guard {

// Memory is counted until the last copy of this goes.
using Charge = std::shared_ptr<const void>;
using Pin = Charge;

struct Object {
  uint32_t parent = 0;
  uint32_t object_class = 0;
  uint32_t device = 0;           // the handle of the device that it is, or is under
  uint32_t device_instance = 0;  // by which the driver knows that device's GPU
  Charge vram;                   // if it is VRAM
  Pin pin;                       // if it is pinned memory
  std::vector<Pin> uses;         // pinned memory that it was made with

  bool holds_pins() const { return pin || !uses.empty(); }
};

struct Client {
  const DriverFile* file = nullptr;  // with which it goes
  pid_t process = 0;                 // as the sandbox numbers it; 0 if unknown
  std::unordered_map<uint32_t, Object> objects;
  std::set<std::pair<uint32_t, uint32_t>> children;  // parent, then child
};

// The driver also frees an object when one that it depends on goes. Such an object stays here until
// its parent goes or its handle is used again, so this errs towards charging too much.
class ObjectTree {
 public:
  const std::map<uint32_t, Client>& clients() const { return clients_; }
  size_t size() const { return clients_.size() + object_count_; }

  // Null if there is none.
  const Object* find(uint32_t client, uint32_t handle) const;

  void add_client(uint32_t handle, const DriverFile& file, pid_t process);
  // It takes its device from its parent, unless it is one.
  void add(uint32_t client, uint32_t handle, Object object);
  // With all that is under it. A client is named by its own handle.
  void remove(uint32_t client, uint32_t handle);

 private:
  std::map<uint32_t, Client> clients_;
  size_t object_count_ = 0;
};

}  // namespace devgate::nvidia::guard
