// A cache of the most recently used catalogs. Compiling is most of the cost of listing the devices,
// and each lease lists them several times.
#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "policy/rules/catalog.h"

namespace devgate::broker {

// The few that were used last.
class CatalogCache {
 public:
  Result<std::shared_ptr<const policy::Catalog>> compiled_from(const policy::Sources& sources);

 private:
  struct Entry {
    policy::Sources sources;
    std::shared_ptr<const policy::Catalog> catalog;
  };

  std::mutex mutex_;
  std::list<Entry> latest_first_;
};

}  // namespace devgate::broker
