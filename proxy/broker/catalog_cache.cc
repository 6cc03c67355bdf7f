#include "proxy/broker/catalog_cache.h"

#include <algorithm>

#include "proxy/broker/lease/inventory.h"

namespace devgate::broker {
namespace {

constexpr size_t kMostKept = 4;

bool are_same(std::span<const Source> some, std::span<const Source> others) {
  return std::ranges::equal(some, others, [](const Source& one, const Source& other) {
    return one.name == other.name && one.text == other.text && one.shipped == other.shipped;
  });
}

}  // namespace

Result<std::shared_ptr<const policy::Catalog>> CatalogCache::compiled_from(
    const policy::Sources& sources) {
  std::unique_lock lock(mutex_);
  const auto kept = std::ranges::find_if(latest_first_, [&](const Entry& entry) {
    return are_same(entry.sources.policies, sources.policies) &&
           are_same(entry.sources.profiles, sources.profiles);
  });
  if (kept != latest_first_.end()) {
    latest_first_.splice(latest_first_.begin(), latest_first_, kept);
    return kept->catalog;
  }
  lock.unlock();  // one request's slow policy holds up no other
  auto catalog = TRY(lease::Inventory::compile(sources));
  lock.lock();
  latest_first_.push_front({sources, catalog});
  if (latest_first_.size() > kMostKept) latest_first_.pop_back();
  return catalog;
}

}  // namespace devgate::broker
