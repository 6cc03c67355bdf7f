// A mirror of the driver's tree of the sandbox's clients and their objects.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "drivers/api/backend.h"

namespace devgate::drivers::nvidia::guard {

// Memory counts towards its quota until the last copy of its Charge is destroyed.
using Charge = std::shared_ptr<const void>;
using Pin = Charge;

struct Object {
  uint32_t parent = 0;
  uint32_t object_class = 0;
  uint32_t device = 0;           // the handle of this device, or of the device above it
  uint32_t device_instance = 0;  // the driver's number for that device's GPU
  Charge vram;                   // set if the object is VRAM
  Pin pin;                       // set if the object is pinned memory
  std::vector<Pin> uses;         // pinned memory that the object was created with

  bool holds_pins() const { return pin || !uses.empty(); }
};

struct Client {
  const DriverFile* file = nullptr;  // closing this file frees the client
  pid_t process = 0;                 // as the sandbox numbers it; 0 if unknown
  std::unordered_map<uint32_t, Object> objects;
  std::set<std::pair<uint32_t, uint32_t>> children;  // parent, then child
};

// The driver also frees an object when one that it depends on is freed. Such an object stays in
// this tree until its parent is freed or its handle is reused, so it may be overcharged.
class ObjectTree {
 public:
  const std::map<uint32_t, Client>& clients() const { return clients_; }
  size_t size() const { return clients_.size() + object_count_; }

  // Null if there is none.
  const Object* find(uint32_t client, uint32_t handle) const;

  void add_client(uint32_t handle, const DriverFile& file, pid_t process);
  // The object inherits its parent's device, unless it is a device itself.
  void add(uint32_t client, uint32_t handle, Object object);
  // Removes the object and its descendants. To remove a client, pass its handle as both arguments.
  void remove(uint32_t client, uint32_t handle);

 private:
  std::map<uint32_t, Client> clients_;
  size_t object_count_ = 0;
};

}  // namespace devgate::drivers::nvidia::guard
