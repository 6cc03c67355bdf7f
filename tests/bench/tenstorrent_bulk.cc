// Bulk transfers to and from the Blackhole model's DRAM, in turns with memcpy.

#include <cstring>

#include "devgate/tenstorrent_client.h"
#include "tests/bench/timing.h"
#include "tests/programs/library/rig.h"

namespace {

using namespace bench;
using namespace rig;

// Two banks, since the model keeps pages that were never mapped in another way.
constexpr tt::Place kChecked{0, 17, 12, 0};
constexpr tt::Place kDirect{0, 17, 15, 0};

using Bytes = std::span<std::byte>;

double TimeCopy(Bytes to, Bytes from) {
  return Time([&] { std::memcpy(to.data(), from.data(), from.size()); });
}

// Each way of copying gets bytes of its own, which must come back.
void Rounds(size_t size, size_t rounds) {
  const Platform platform = Must(Platform::connect(Transport::kRing));
  const tt::Card card = Must(tt::Card::open(platform, platform.devices().at(0).nodes.at(0)));
  const tt::Window window = Must(card.map(kDirect, size));
  const Bytes source = std::as_writable_bytes(Map(size));
  const Bytes target = std::as_writable_bytes(Map(size));

  uint8_t fill = 0;
  const auto renew = [&] { std::memset(source.data(), fill++ % 255 + 1, size); };
  const auto check = [&] {
    Expect(std::memcmp(source.data(), target.data(), size) == 0, "other bytes came back");
  };
  for (size_t round = 0; round <= rounds; ++round) {
    renew();
    const double copy = TimeCopy(target, source);
    check();

    renew();
    const double direct_write = TimeCopy(window.data(), source);
    const double direct_read = TimeCopy(target, window.data());
    check();

    renew();
    const double checked_write = Time([&] { Must(card.write(kChecked, source)); });
    const double checked_read = Time([&] { Must(card.read(kChecked, target)); });
    check();

    if (round == 0) continue;  // it paid for every page's first touch
    Tell({{"memcpy", copy},
          {"direct write", direct_write},
          {"direct read", direct_read},
          {"checked write", checked_write},
          {"checked read", checked_read}});
  }
  Must(card.read(kDirect, target));
  Expect(std::memcmp(window.data().data(), target.data(), size) == 0, "the window is not DRAM");
}

}  // namespace

int main(int count, char** words) {
  return Report([&] {
    Expect(count == 3, "arguments: BYTES ROUNDS");
    Rounds(std::stoul(words[1]), std::stoul(words[2]));
  });
}
