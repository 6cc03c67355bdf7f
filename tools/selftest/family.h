// What can be tried on the devices of one profile, and of those that extend it.
#pragma once

#include <string>
#include <vector>

#include "tools/selftest/bench.h"
#include "tools/selftest/memory.h"

namespace devgate::selftest {

struct Case {
  std::string name;
  Finding (*run)(Bench&) = nullptr;
};

// A call that the shipped policy's tables refuse. It must be harmless even if the gate is faulty.
struct RefusedCall {
  std::string name;
  std::vector<std::string> words;  // as for `devgate policy explain`
};

struct Family {
  std::string profile;
  Outcome<> (*open)(Bench&) = nullptr;
  std::vector<Case> cases;
  std::vector<RefusedCall> refused_calls;
  FoundMemory (*memory)(Bench&) = nullptr;  // for the marker
  bool has_plain_regions = false;           // in which an operator can name a place for it
};

Family amd_family();
Family gasket_family();
Family nvidia_family();
Family tenstorrent_family();
Family upmem_family();
Family vfio_family();

}  // namespace devgate::selftest
