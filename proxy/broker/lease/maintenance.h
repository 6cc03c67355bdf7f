// Taking devices out of service by hand, and putting them back. An empty spec means the whole host.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "proxy/broker/lease/inventory.h"

namespace devgate::lease {

// admin.proto says what each field holds.
struct DrainProgress {
  std::vector<std::string> devices;
  std::vector<std::string> waiting;
  std::vector<std::string> holders;
  std::vector<std::string> remarks;
};

Result<> begin_drain(const std::string& spec, const Inventory& inventory);

// Starts the hand-overs that are due, so that none opens a node after `waiting` has become empty.
// `also` is as for `Inventory::list`. Fails if the drain has been undone.
Result<DrainProgress> advance_drain(const std::string& spec, const Inventory& inventory,
                                    std::span<const std::string> also);

// Gives whether anything was drained.
Result<bool> resume(const std::string& spec, const Inventory& inventory);

// Gives the devices' lease names. A leased device stays with its sandbox until that ends.
Result<std::vector<std::string>> quarantine(const std::string& spec, const std::string& reason,
                                            const Inventory& inventory);

}  // namespace devgate::lease
