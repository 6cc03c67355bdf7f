// One DPU's run bits and faults.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace devgate::drivers::upmem::model {

// kHalt is the fault state itself, which each of the others also sets.
enum class Fault : uint8_t { kHalt, kBreakpoint, kDma, kMemory, kPoison, kCount };

// Threads are numbered below 64. `program` is the first instruction in IRAM.
class Threads {
 public:
  void boot(uint32_t thread, uint64_t program);
  void resume(uint32_t thread, uint64_t program);
  void stop(uint32_t thread);
  bool runs(uint32_t thread) const { return (running_ >> thread & 1) != 0; }
  bool any_runs() const { return running_ != 0; }

  void raise(Fault fault);
  void clear(Fault fault);
  bool has(Fault fault) const { return faults_.at(static_cast<size_t>(fault)).raised; }
  uint32_t thread_of(Fault fault) const { return faults_.at(static_cast<size_t>(fault)).thread; }
  bool in_fault() const;

  // A debugger empties the pipeline by stepping while instructions are replaced with a stop.
  void replace_with_stop(bool replace) { replacing_ = replace; }
  void halt_and_step();

 private:
  struct Report {
    bool raised = false;
    uint32_t thread = 0;
  };

  void raise_in(uint32_t thread, Fault fault);
  void run();

  uint64_t running_ = 0;
  uint64_t endless_ = 0;
  bool replacing_ = false;
  std::array<Report, static_cast<size_t>(Fault::kCount)> faults_{};
};

}  // namespace devgate::drivers::upmem::model
