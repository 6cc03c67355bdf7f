#include "drivers/tpu/model/interrupts.h"

#include <algorithm>
#include <cerrno>

#include "drivers/tpu/model/chip_tables.h"

namespace devgate::drivers::tpu {
namespace {

constexpr size_t kMsixVectors = 128;
constexpr uint32_t kSourceBar = 2;

}  // namespace

Interrupts::Interrupts(Chip chip, ModelHost& host, Journal& journal)
    : host_(host), journal_(journal), vectors_(kMsixVectors) {
  for (const uint64_t reg_offset : interrupt_sources(chip)) {
    sources_.emplace_back().reg_offset = reg_offset;
  }
}

SysResult<> Interrupts::register_interrupt(const gasket_interrupt_mapping& mapping) {
  // The driver looks at only the low half of every field but reg_offset.
  const auto number = static_cast<uint32_t>(mapping.interrupt);
  const auto index = find_source(mapping.reg_offset);
  if (number >= vectors_.size()) return fail(EINVAL);
  if (static_cast<uint32_t>(mapping.bar_index) != kSourceBar || !index) return fail(EINVAL);

  Source& source = sources_[*index];
  Vector& vector = vectors_[number];
  if (source.taken || vector.line) return fail(EINVAL);
  vector.line = TRY(host_.eventfd_ctx_fdget(static_cast<int>(mapping.event_fd)));
  vector.source = *index;
  source.taken = true;
  source.vector = number;
  return {};
}

SysResult<> Interrupts::unregister_interrupt(uint64_t interrupt) {
  const auto number = static_cast<uint32_t>(interrupt);
  if (number >= vectors_.size()) return fail(EINVAL);

  Vector& vector = vectors_[number];
  Source& source = sources_[vector.source];
  // The driver never asks whether the vector was in use, so it frees another vector's register.
  if (!vector.line && source.taken) journal_.count(journal::kHarmCount);
  source.taken = false;
  vector = {};
  return {};
}

void Interrupts::clear() {
  for (Vector& vector : vectors_) vector = {};
  for (Source& source : sources_) {
    source.taken = false;
    source.vector.reset();
  }
}

void Interrupts::fire(uint64_t reg_offset) {
  const auto index = find_source(reg_offset);
  if (!index) return;
  const auto number = sources_[*index].vector;
  if (number && vectors_[*number].line) vectors_[*number].line->signal();
}

std::optional<size_t> Interrupts::find_source(uint64_t reg_offset) const {
  const auto found = std::ranges::find(sources_, reg_offset, &Source::reg_offset);
  if (found == sources_.end()) return std::nullopt;
  return static_cast<size_t>(found - sources_.begin());
}

}  // namespace devgate::drivers::tpu
