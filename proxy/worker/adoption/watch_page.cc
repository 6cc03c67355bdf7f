#include "proxy/worker/adoption/watch_page.h"

#include <algorithm>

#include "proxy/os/values.h"
#include "proxy/os/waiting.h"

namespace devgate::adoption {
namespace {

using stub::Watch;

Extent hull(Extent a, Extent b) { return {std::min(a.start, b.start), std::max(a.end, b.end)}; }

}  // namespace

template <class T>
void WatchPage::write(size_t offset, T value) const {
  std::ignore = os::write_value(space_->memory.get(), address_ + offset, value);
}

void WatchPage::publish(size_t slot) {
  const auto [range, users] = slots_.at(slot);
  write(offsetof(Watch, ranges) + (slot * sizeof(stub::PageRange)),
        users == 0 ? stub::PageRange{} : stub::PageRange::of(range.start, range.end));
  auto used = static_cast<uint32_t>(std::max<size_t>(slots_used_, slot + 1));
  while (used > 0 && slots_.at(used - 1).users == 0) --used;
  if (std::exchange(slots_used_, used) != used) write(offsetof(Watch, ranges_used), used);
}

// A slot in use only ever grows, so a reader misses nothing. Adjacent ranges share a slot.
size_t WatchPage::cover(Extent range) {
  const auto excess = [&](const Slot& slot) -> uint64_t {
    if (slot.users == 0) return 1;
    const uint64_t apart = slot.range.length() + range.length();
    return std::max(hull(slot.range, range).length(), apart) - apart;
  };
  auto* const best = std::ranges::min_element(slots_, {}, excess);
  best->range = best->users++ == 0 ? range : hull(best->range, range);
  const auto slot = static_cast<size_t>(best - slots_.begin());
  publish(slot);
  return slot;
}

void WatchPage::uncover(size_t slot) {
  if (--slots_.at(slot).users == 0) publish(slot);
}

SysResult<> WatchPage::want_forks(bool wanted) {
  if (std::exchange(wants_forks_, wanted) == wanted) return {};
  write(offsetof(Watch, wants_forks), uint32_t{wanted});
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (!wanted) return {};
  SysResult<uint32_t> forks;
  const bool in_time = os::poll_until(std::chrono::seconds(10), [&] {
    forks =
        os::read_value<uint32_t>(space_->memory.get(), address_ + offsetof(Watch, forks_under_way));
    return forks.value_or(0) == 0;
  });
  if (!in_time) return fail(ETIMEDOUT);
  TRY(forks);
  return {};
}

std::shared_ptr<const void> WatchPage::in_use() {
  if (!reports_idleness_) return nullptr;
  const std::scoped_lock lock(idleness_mutex_);
  if (tokens_++ == 0) write(offsetof(Watch, idle_since), uint32_t{0});
  return {nullptr, [page = shared_from_this()](const void*) {
            const std::scoped_lock held(page->idleness_mutex_);
            if (--page->tokens_ == 0) page->write(offsetof(Watch, idle_since), ++page->times_idle_);
          }};
}

void WatchPage::stop_reporting_idleness() {
  const std::scoped_lock lock(idleness_mutex_);
  write(offsetof(Watch, idle_since), uint32_t{0});
}

}  // namespace devgate::adoption
