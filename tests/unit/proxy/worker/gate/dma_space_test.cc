#include "proxy/worker/gate/dma_space.h"

#include <array>
#include <set>

#include "tests/unit/support/property.h"

namespace devgate::test {
namespace {

constexpr uint64_t kPages = 16;

TEST_CASE("DMA: the ledger agrees with a model of each page", "[dma][property]") {
  check_property(200, [] {
    std::atomic<uint64_t> bytes = 0;
    std::atomic<uint64_t> mappings = 0;
    gate::DmaSpace space(nullptr);
    std::array<int, kPages> mapped_by{};  // the step that mapped each page, or zero

    for (int step = 1; step <= 30; ++step) {
      const uint64_t first = pick(0, kPages);
      const auto pages = std::span(mapped_by).subspan(first, pick(1, kPages - first + 1));
      const Extent range{first * kPageSize, (first + pages.size()) * kPageSize};
      RC_ASSERT(space.covers(range) == (std::ranges::count(pages, 0) == 0));

      if (pick(0, 2) == 0) {
        bytes += range.length();
        ++mappings;
        space.add(range, {Charge(bytes, range.length()), Charge(mappings, 1), {}}, nullptr);
        std::ranges::fill(pages, step);
      } else {
        space.forget_pages(range);
        std::ranges::fill(pages, 0);
      }

      std::multiset<int> live(mapped_by.begin(), mapped_by.end());
      live.erase(0);
      RC_ASSERT(bytes.load() == live.size() * kPageSize);
      RC_ASSERT(mappings.load() == std::set<int>(live.begin(), live.end()).size());
    }
    space.forget_all();
    RC_ASSERT(bytes.load() + mappings.load() == 0U);
  });
}

}  // namespace
}  // namespace devgate::test
