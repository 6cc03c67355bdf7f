#include "drivers/upmem/model/threads.h"

#include <algorithm>
#include <bit>

#include "drivers/upmem/model/programs.h"

namespace devgate::drivers::upmem::model {

void Threads::boot(uint32_t thread, uint64_t program) {
  if (runs(thread)) return;
  if (program == kBreakpointProgram) raise_in(thread, Fault::kBreakpoint);
  if (program == kDmaFaultProgram) raise_in(thread, Fault::kDma);
  if (program == kMemoryFaultProgram) raise_in(thread, Fault::kMemory);
  resume(thread, program);
}

void Threads::resume(uint32_t thread, uint64_t program) {
  running_ |= uint64_t{1} << thread;
  if (program == kEndlessProgram) endless_ |= uint64_t{1} << thread;
  run();
}

void Threads::stop(uint32_t thread) {
  running_ &= ~(uint64_t{1} << thread);
  endless_ &= running_;
}

void Threads::raise(Fault fault) {
  faults_.at(static_cast<size_t>(fault)).raised = true;
  faults_.at(static_cast<size_t>(Fault::kHalt)).raised = true;
}

void Threads::clear(Fault fault) {
  faults_.at(static_cast<size_t>(fault)).raised = false;
  run();
}

bool Threads::in_fault() const { return std::ranges::any_of(faults_, &Report::raised); }

void Threads::halt_and_step() {
  raise(Fault::kHalt);
  if (replacing_ && any_runs()) stop(static_cast<uint32_t>(std::countr_zero(running_)));
}

// A halted DPU executes nothing, so the first fault is the one that is reported.
void Threads::raise_in(uint32_t thread, Fault fault) {
  if (in_fault()) return;
  faults_.at(static_cast<size_t>(fault)).thread = thread;
  raise(fault);
}

void Threads::run() {
  if (!in_fault()) running_ = endless_;
}

}  // namespace devgate::drivers::upmem::model
