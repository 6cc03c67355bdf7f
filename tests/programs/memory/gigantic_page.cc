// Maps a private 1 GiB huge page for DMA, and checks the bytes both ways. It samples the page,
// because a pass over all of it takes too long under emulation.
//
// usage: gigantic_page PAGES
//
// It reserves that many pages and uses the first, so the caller decides whether any are left.
#include <linux/mman.h>

#include <array>

#include "tests/programs/memory/pinning.h"

using namespace pinning;
using tpu_client::IsAll;

namespace {

constexpr size_t kSample = 2 * kPage;

// Both ends, and across the borders of 2 MiB pages.
constexpr std::array<size_t, 4> kOffsets = {0, (size_t{2} << 20) - kPage, (kGiB / 2) - kPage,
                                            kGiB - kSample};

char ValueAt(size_t offset, char first) {
  return static_cast<char>(first + (std::ranges::find(kOffsets, offset) - kOffsets.begin()));
}

void Store(std::span<char> page, char first) {
  for (const size_t at : kOffsets) std::ranges::fill(page.subspan(at, kSample), ValueAt(at, first));
}

bool Holds(std::span<char> page, char first) {
  return std::ranges::all_of(
      kOffsets, [&](size_t at) { return IsAll(page.subspan(at, kSample), ValueAt(at, first)); });
}

bool DeviceSees(Device& device, const Pin& pin, char first) {
  return std::ranges::all_of(
      kOffsets, [&](size_t at) { return device.Sees(pin, at, kSample, ValueAt(at, first)); });
}

void MapForDma(size_t reserved) {
  Device device;
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_HUGE_1GB;
  const auto page = Map(reserved * kGiB, PROT_READ | PROT_WRITE, kFlags).first(kGiB);
  Store(page, 'a');
  const Pin whole = device.PinMemory(page);
  Expect(Holds(page, 'a'), "mapping changed the program's bytes");
  Expect(DeviceSees(device, whole, 'a'), "the device missed what was stored before");
  Expect(device.Sees(whole, kGiB / 4, kSample, 0), "an untouched part is not zero");
  Store(page, 'i');
  Expect(DeviceSees(device, whole, 'i'), "the device missed what was stored afterwards");
  for (const size_t at : kOffsets) device.Fill(whole, at, kSample, ValueAt(at, 'q'));
  Expect(Holds(page, 'q'), "the program missed the device's stores");

  const Pin part = device.PinMemory(page.last(kSample));
  device.Unpin(whole);
  Expect(Holds(page, 'q'), "unmapping changed the program's bytes");
  device.Fill(part, 0, kSample, 'z');
  device.Unpin(part);
  Expect(IsAll(page.last(kSample), 'z'), "the program missed a store to a part of the page");
  Check(munmap(page.data(), page.size()), "munmap");
  std::puts("ok");
}

}  // namespace

int main(int count, char** words) {
  return Report([&] {
    Expect(count == 2, "usage: gigantic_page PAGES");
    MapForDma(std::stoul(words[1]));
  });
}
