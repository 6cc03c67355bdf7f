// libdrm on vgem: identifies the node, maps a buffer, and exports and imports it.
#include <fcntl.h>
#include <sys/mman.h>
#include <xf86drm.h>

#include <cstdio>
#include <cstring>
#include <memory>

#include "tests/programs/workloads/workload.h"

using namespace workload;

namespace {

constexpr size_t kBytes = size_t{16} * 1024 * 4;

void PrintName(const char* label, char* name) {
  const std::unique_ptr<char, decltype(&free)> owned(name, &free);
  printf("%s %s\n", label, name == nullptr ? "none" : name);
}

void Identify(int card) {
  drmVersion* version = drmGetVersion(card);
  Expect(version != nullptr, "drmGetVersion");
  printf("driver %s\n", version->name);
  drmFreeVersion(version);
  printf("type %d\n", drmGetNodeTypeFromFd(card));
  PrintName("node", drmGetDeviceNameFromFd2(card));
  PrintName("primary", drmGetPrimaryDeviceNameFromFd(card));
  PrintName("render", drmGetRenderDeviceNameFromFd(card));
  drmDevice* device = nullptr;
  Expect(drmGetDevice2(card, 0, &device) == 0, "drmGetDevice2");
  printf("bus %d, with the primary node %s\n", device->bustype, device->nodes[DRM_NODE_PRIMARY]);
  drmFreeDevice(&device);
}

char* MapBuffer(int file, uint64_t offset) {
  return Map(kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset).data();
}

char* MapHandle(int card, uint32_t handle) {
  drm_mode_map_dumb map{.handle = handle};
  Check(drmIoctl(card, DRM_IOCTL_MODE_MAP_DUMB, &map), "MAP_DUMB");
  return MapBuffer(card, map.offset);
}

void ShareBuffer(int card, int other_card) {
  drm_mode_create_dumb create{.height = 16, .width = 1024, .bpp = 32};
  Check(drmIoctl(card, DRM_IOCTL_MODE_CREATE_DUMB, &create), "CREATE_DUMB");
  char* const drawn = MapHandle(card, create.handle);
  memset(drawn, 'a', kBytes);

  int exported = -1;
  Check(drmPrimeHandleToFD(card, create.handle, DRM_CLOEXEC | DRM_RDWR, &exported), "export");
  printf("exported %ld bytes\n", lseek(exported, 0, SEEK_END));
  *MapBuffer(exported, 0) = 'b';

  uint32_t handle = 0;
  Check(drmPrimeFDToHandle(card, exported, &handle), "import");
  Expect(handle == create.handle, "a file's own buffer came back under another handle");
  Check(drmPrimeFDToHandle(other_card, exported, &handle), "import into another file");
  Check(close(exported), "close");
  Check(drmCloseBufferHandle(card, create.handle), "GEM_CLOSE");
  printf("imported %.3s, drawn %.3s\n", MapHandle(other_card, handle), drawn);
}

}  // namespace

int main(int count, char** words) {
  return Report([&] {
    Expect(count == 2, "usage: drm_client NODE");
    const Fd card = Open(words[1]);
    const Fd other_card = Open(words[1]);
    Identify(card.get());
    ShareBuffer(card.get(), other_card.get());
  });
}
