// A policy's `guard` rules for a rank. docs/devices/upmem.md says what each checks.
#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "drivers/upmem/guard/chip.h"
#include "drivers/upmem/guard/command.h"
#include "policy/rules/policy.h"

namespace devgate::drivers::upmem::guard {

enum class Memory : uint8_t { kMram, kWram, kIram };

// A set of DPUs has bit ci * 8 + dpu, like the SDK's `disabledMask`.
struct MemoryRule {
  Rule rule;
  Memory memory = Memory::kMram;
  Extent within;  // in bytes, words or instructions
  uint64_t readable = ~uint64_t{0};
  uint64_t writable = ~uint64_t{0};
};

struct ThreadRule {
  Rule rule;
  uint64_t threads = 0;
  uint64_t notify_bits = 0;
};

struct TargetRule {
  Rule rule;
  std::vector<Operation> selections;
};

struct PinnedValues {
  Rule rule;
  std::vector<uint64_t> values;
};

// An operation, and the register's number if the operation is kDmaRegister.
using Setting = std::pair<Operation, uint8_t>;

std::string name_of(Setting setting);

struct Rules {
  std::vector<MemoryRule> memories;
  std::vector<ThreadRule> threads;
  std::vector<TargetRule> targets;
  std::map<Setting, PinnedValues> settings;
};

Result<Rules> read_rules(const ChipSpec& chip, const policy::Policy& policy);

}  // namespace devgate::drivers::upmem::guard
