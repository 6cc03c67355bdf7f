#include "drivers/nvidia/guard/object_tree.h"

namespace devgate::drivers::nvidia::guard {

const Object* ObjectTree::find(uint32_t client, uint32_t handle) const {
  const auto owner = clients_.find(client);
  if (owner == clients_.end()) return nullptr;
  const auto found = owner->second.objects.find(handle);
  return found == owner->second.objects.end() ? nullptr : &found->second;
}

void ObjectTree::add_client(uint32_t handle, const DriverFile& file, pid_t process) {
  remove(handle, handle);
  clients_[handle] = {&file, process};
}

void ObjectTree::add(uint32_t client, uint32_t handle, Object object) {
  const auto owner = clients_.find(client);
  if (owner == clients_.end() || handle == client) return;
  remove(client, handle);
  if (const Object* parent = find(client, object.parent); parent != nullptr && object.device == 0) {
    object.device = parent->device;
    object.device_instance = parent->device_instance;
  }
  owner->second.children.emplace(object.parent, handle);
  owner->second.objects.emplace(handle, std::move(object));
  ++object_count_;
}

void ObjectTree::remove(uint32_t client, uint32_t handle) {
  const auto found = clients_.find(client);
  if (found == clients_.end()) return;
  Client& owner = found->second;
  if (handle == client) {
    object_count_ -= owner.objects.size();
    clients_.erase(found);
    return;
  }
  for (std::vector<uint32_t> doomed{handle}; !doomed.empty();) {
    const auto object = owner.objects.extract(doomed.back());
    doomed.pop_back();
    if (!object) continue;
    --object_count_;
    owner.children.erase({object.mapped().parent, object.key()});
    for (auto child = owner.children.lower_bound({object.key(), 0});
         child != owner.children.end() && child->first == object.key(); ++child) {
      doomed.push_back(child->second);
    }
  }
}

}  // namespace devgate::drivers::nvidia::guard
