// The hand-over's own access to a rank.
#pragma once

#include <initializer_list>

#include "drivers/api/bytes.h"
#include "drivers/api/routine.h"
#include "drivers/upmem/common/abi.h"
#include "drivers/upmem/guard/words.h"

namespace devgate::drivers::upmem::hand_over {

guard::Pair write_dma_register(uint64_t dma_register, uint64_t value);

// Sends each word to all eight control interfaces.
class Rank {
 public:
  explicit Rank(DriverFile& file) : file_(file) {}

  Result<> soft_reset(uint64_t division);
  Result<> send(uint64_t word, bool first_after_reset = false);
  Result<> send(std::initializer_list<guard::Pair> pairs);

  // Checks the answer to the last word that was sent.
  Result<> expect(uint64_t mask, uint64_t value, std::string_view otherwise);

  template <class T>
  Result<T> call(uint32_t request, const T& argument) {
    return at_step(call_driver(file_, request, argument), "a request to the driver");
  }

 private:
  Result<Commands> results() { return call(DPU_RANK_IOCTL_UPDATE_COMMANDS, Commands{}); }

  DriverFile& file_;
  uint64_t structure_ = 0;
};

}  // namespace devgate::drivers::upmem::hand_over
