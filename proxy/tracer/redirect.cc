#include "proxy/tracer/redirect.h"

#include "policy/base/extent.h"
#include "proto/stub.h"
#include "proxy/os/task.h"
#include "proxy/os/values.h"

namespace devgate::tracer {
namespace {

SysResult<StubLocation> map_stub(Injector& task, int memory) {
  const uint64_t code =
      TRY(task.call(SYS_mmap, {stub::kSpareAddresses.start - (kPageSize + sizeof(stub::Pages)),
                               kPageSize + sizeof(stub::Pages), PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, as_register(-1)}));
  TRY(os::write_at(memory, code, stub::code()));
  TRY(task.call(SYS_mprotect, {code, kPageSize, PROT_READ | PROT_EXEC}));
  return StubLocation{code, code + kPageSize};
}

}  // namespace

SysResult<StubLocation> inject_stub(const Tracee& task, int memory) {
  Injector injector = TRY(Injector::begin(task));
  const auto mapped = map_stub(injector, memory);
  TRY(injector.restore());
  return mapped;
}

SysResult<> redirect_to_stub(const Tracee& task, int memory, StubLocation stub) {
  Registers registers = TRY(task.registers());
  user_regs_struct& raw = registers.raw;
  const stub::Frame frame{.call = {registers.call(), registers.arguments()},
                          .pages = stub.pages,
                          .rseq = task.rseq_area(),
                          .signal_mask = TRY(task.signal_mask()),
                          .rip = raw.rip,
                          .rsp = raw.rsp,
                          .rbx = raw.rbx,
                          .r12 = raw.r12,
                          .r13 = raw.r13,
                          .r14 = raw.r14};
  const uint64_t address = (raw.rsp - stub::kRedZone - sizeof(frame)) & ~uint64_t{15};
  TRY(os::write_value(memory, address, frame));
  raw.rsp = raw.rbx = address;
  raw.rip = stub.code + stub::offset_of(stub::kAskFirst);
  registers.cancel_call();
  const uint64_t ignored = TRY(os::Task::open(task.id()).and_then(&os::Task::ignored_signals));
  TRY(task.set_signal_mask(frame.signal_mask | ~ignored));
  return task.set_registers(registers);
}

}  // namespace devgate::tracer
