// Connects to the gate, and exposes its list of devices.
#include <unistd.h>

#include <cstdlib>

#include "client/core/boundary.h"

using namespace devgate::library;

namespace {

std::string socket_path(const char* given) {
  if (given) return given;
  const char* set = ::secure_getenv("DEVGATE_GATE_SOCKET");
  if (set && *set != '\0') return set;
  // A container's /run may be a volume of its own.
  const char* in_container = "/dev/devgate/gate.sock";
  return ::access(in_container, F_OK) == 0 ? in_container : "/run/devgate/gate.sock";
}

Status connect_transport(const std::string& socket, int wanted, Connection& connection) {
  if (wanted < DEVGATE_TRANSPORT_AUTO || wanted > DEVGATE_TRANSPORT_GRPC) {
    return bad_argument("The transport is unknown.");
  }
  if (wanted != DEVGATE_TRANSPORT_GRPC) {
    connection.kind = DEVGATE_TRANSPORT_RING;
    Status failed = connect_ring(socket, connection.transport);
    if (!failed || wanted == DEVGATE_TRANSPORT_RING) return failed;
  }
  connection.kind = DEVGATE_TRANSPORT_GRPC;
  return connect_grpc(socket, connection.transport);
}

template <class T>
const T* item(const std::vector<T>& items, size_t index) {
  return index < items.size() ? &items[index] : nullptr;
}

}  // namespace

const char* devgate_version() { return DEVGATE_VERSION; }

devgate_status* devgate_platform_connect(const char* socket, int transport,
                                         devgate_platform** platform) {
  return enter([&]() -> Status {
    if (!platform) return bad_argument("The output pointer is null.");
    *platform = nullptr;
    auto connection = std::make_shared<Connection>();
    RETURN_IF_FAILED(connection->fork_mark.set());
    RETURN_IF_FAILED(connect_transport(socket_path(socket), transport, *connection));
    RETURN_IF_FAILED(connection->transport->list_devices(connection->devices));
    *platform = new devgate_platform{std::move(connection)};
    return nullptr;
  });
}

void devgate_platform_destroy(devgate_platform* platform) { destroy(platform); }

int devgate_platform_transport(const devgate_platform* platform) {
  return platform->connection->kind;
}

size_t devgate_platform_device_count(const devgate_platform* platform) {
  return platform->connection->devices.size();
}

const devgate_info* devgate_platform_device_info(const devgate_platform* platform, size_t index) {
  return item(platform->connection->devices, index);
}

const char* devgate_info_name(const devgate_info* info) { return info->name.c_str(); }
const char* devgate_info_profile(const devgate_info* info) { return info->profile.c_str(); }
int devgate_info_is_model(const devgate_info* info) { return info->is_model ? 1 : 0; }
const char* devgate_info_pci_address(const devgate_info* info) { return info->pci_address.c_str(); }
const char* devgate_info_pci_id(const devgate_info* info) { return info->pci_id.c_str(); }
int devgate_info_numa_node(const devgate_info* info) { return info->numa_node; }
size_t devgate_info_node_count(const devgate_info* info) { return info->nodes.size(); }
size_t devgate_info_region_count(const devgate_info* info) { return info->regions.size(); }

const char* devgate_info_node(const devgate_info* info, size_t index) {
  const auto* node = item(info->nodes, index);
  return node ? node->c_str() : nullptr;
}

const char* devgate_info_region_name(const devgate_info* info, size_t index) {
  const auto* region = item(info->regions, index);
  return region ? region->name.c_str() : nullptr;
}

const char* devgate_info_region_kind(const devgate_info* info, size_t index) {
  const auto* region = item(info->regions, index);
  return region ? region->kind.c_str() : nullptr;
}

uint64_t devgate_info_region_offset(const devgate_info* info, size_t index) {
  const auto* region = item(info->regions, index);
  return region ? region->offset : 0;
}

uint64_t devgate_info_region_size(const devgate_info* info, size_t index) {
  const auto* region = item(info->regions, index);
  return region ? region->size : 0;
}

const devgate_agent* devgate_info_agent(const devgate_info* info) {
  return info->agent ? &*info->agent : nullptr;
}

const char* devgate_info_agent_type(const devgate_info* info) { return info->agent_type.c_str(); }
const char* devgate_info_agent_name(const devgate_info* info) { return info->agent_name.c_str(); }
const char* devgate_info_agent_gfxip(const devgate_info* info) { return info->agent_gfxip.c_str(); }
