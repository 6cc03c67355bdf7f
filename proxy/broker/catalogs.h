// A cache of the most recently used catalogs. Compiling is most of the cost of listing the devices,
// and each lease lists them several times.
#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "policy/catalog.h"

namespace devgate {

// The few that were used last.
class Catalogs {
 public:
  Result<std::shared_ptr<const Catalog>> compiled_from(const Sources& sources);

 private:
  struct Entry {
    Sources sources;
    std::shared_ptr<const Catalog> catalog;
  };

  std::mutex mutex_;
  std::list<Entry> latest_first_;
};

}  // namespace devgate
