// One chip: eight DPUs, and the interface that takes a word at a time for them.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "drivers/upmem/common/abi.h"
#include "drivers/upmem/model/dpu.h"
#include "drivers/upmem/model/journal.h"
#include "drivers/upmem/model/spec.h"

namespace devgate::drivers::upmem::model {

class ControlInterface {
 public:
  ControlInterface(const Spec& spec, Journal& journal) : spec_(spec), journal_(journal) {}

  void send(uint64_t word);
  uint64_t result() const { return result_; }

  void ignore_words(uint64_t count) { words_to_ignore_ = count; }
  Dpu& dpu(size_t id) { return dpus_.at(id); }

 private:
  // The low half of a result. Empty for a word that means nothing.
  using Answer = std::optional<uint32_t>;

  void soft_reset(uint8_t clock);
  Answer execute(uint64_t word);
  Answer configure(uint64_t word);

  // These are defined in frames.cc. Most of them serve the frames of one structure.
  Answer run_frame(uint64_t frame);
  Answer address(uint64_t frame);
  Answer set_or_clear(uint8_t opcode);
  Answer read_byte(uint8_t opcode);
  Answer inject(uint64_t frame);
  Answer change_run_bit(uint64_t frame);
  Answer control_dma(uint64_t frame);
  Answer read_iram(uint64_t frame);
  Answer write_iram(uint64_t frame);
  Answer read_wram(uint64_t frame);
  Answer write_wram(uint64_t frame);
  Answer set_pc_mode(uint64_t frame);

  // The usual answer, after recording `harm` if the word was not `harmless`.
  uint32_t acknowledge(bool harmless, Harm harm) {
    journal_.record_unless(harmless, harm);
    return selected_;
  }

  template <class Act>
  uint32_t for_selected(Act act) {
    for (unsigned rest = selected_; rest != 0; rest &= rest - 1) {
      act(dpus_[static_cast<size_t>(std::countr_zero(rest))]);
    }
    return selected_;
  }

  // DPUs that answer together share the bus.
  template <class Read>
  uint32_t value_of_selected(Read read) {
    uint32_t value = 0;
    for_selected([&](Dpu& each) { value |= read(each); });
    return value;
  }

  template <class Test>
  uint8_t mask_where(uint8_t among, Test test) {
    unsigned mask = 0;
    for (size_t id = 0; id < kDpusPerCi; ++id) {
      if ((among >> id & 1) != 0 && test(dpus_[id])) mask |= 1U << id;
    }
    return static_cast<uint8_t>(mask);
  }

  const Spec& spec_;
  Journal& journal_;
  uint64_t structure_ = 0;
  uint64_t result_ = 0;
  uint64_t words_to_ignore_ = 0;
  uint8_t next_colour_ = 0;
  uint8_t selected_ = 0;
  std::array<Dpu, kDpusPerCi> dpus_;
};

}  // namespace devgate::drivers::upmem::model
