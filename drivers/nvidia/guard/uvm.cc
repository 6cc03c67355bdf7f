// Requests on /dev/nvidia-uvm that affect the worker's memory or pins.
#include <fmt/core.h>

#include "drivers/nvidia/guard/handlers.h"
#include "drivers/nvidia/guard/rules.h"

namespace devgate::drivers::nvidia::guard {
namespace {

void forget_range(Sandbox& sandbox, const DriverFile& file, uint64_t base) {
  if (const auto range = sandbox.files[&file].ranges.extract(base))
    sandbox.held_by_files -= 1 + range.mapped().pins.size();
}

}  // namespace

// The table forces the sharing mode, in which UVM is tied to no address space. A driver newer than
// the table might ignore that flag, so the guard asks the driver for the resulting mode.
Checked<Disposition> initialize_uvm(Call& call) {
  const auto question = std::make_shared<OwnRequest>(
      TRY(OwnRequest::make(call.sandbox.profile, "UVM_PAGEABLE_MEM_ACCESS")));
  const Scalar has_access = TRY(question->argument().at("pageableMemAccess"));
  const Scalar status = TRY(call.argument.at("rmStatus"));
  call.wait_for_unlocked_calls();
  call.on_success = [=, &sandbox = call.sandbox, &file = call.file] {
    if (question->send(file) && has_access.load() == 0) return;
    sandbox.files[&file].reaches_worker = true;
    status.store(kPageableAccess.status);
  };
  return Disposition::kForward;
}

Checked<Disposition> create_range(Call& call) {
  TRY(call.sandbox.check_room(1));
  const uint64_t base = TRY(call.argument.at("base")).load();
  const uint64_t length = TRY(call.argument.at("length")).load();
  call.on_success = [=, &sandbox = call.sandbox, &file = call.file] {
    forget_range(sandbox, file, base);
    sandbox.files[&file].ranges[base].length = length;
    ++sandbox.held_by_files;
  };
  return Disposition::kForward;
}

// UVM keeps a duplicate of the object. The range holds its pin until the range is freed.
Checked<Disposition> map_in_range(Call& call) {
  Sandbox& sandbox = call.sandbox;
  const Object* object =
      sandbox.tree.find(TRY(call.argument.word("hClient")), TRY(call.argument.word("hMemory")));
  if (object == nullptr || !object->pin) return Disposition::kForward;
  TRY(sandbox.check_room(1));
  const uint64_t base = TRY(call.argument.at("base")).load();
  auto& ranges = sandbox.files[&call.file].ranges;
  const auto above = ranges.upper_bound(base);
  const auto range = above == ranges.begin() ? ranges.end() : std::prev(above);
  if (range == ranges.end() || base - range->first >= range->second.length)
    return refuse(rules::kMalformed, fmt::format("base={:#x} is in no external range", base));
  call.on_success = [&sandbox, &pins = range->second.pins, pin = object->pin] {
    if (pins.insert(pin).second) ++sandbox.held_by_files;
  };
  return Disposition::kForward;
}

Checked<Disposition> free_range(Call& call) {
  const uint64_t base = TRY(call.argument.at("base")).load();
  call.on_success = [base, &sandbox = call.sandbox, &file = call.file] {
    forget_range(sandbox, file, base);
  };
  return Disposition::kForward;
}

// Pinned ranges are freed explicitly, since a sandbox's mapping can keep the driver's file and its
// ranges alive after the gate closes the file.
void free_pinned_ranges(Sandbox& sandbox, DriverFile& file, const FileState& state) {
  for (const auto& [base, range] : state.ranges) {
    sandbox.held_by_files -= 1 + range.pins.size();
    if (range.pins.empty()) continue;
    auto request = OwnRequest::make(sandbox.profile, "UVM_FREE");
    if (!request) continue;
    if (const auto field = request->argument().at("base")) field->store(base);
    // From the 590 branch on, the request has no length field.
    if (const auto field = request->argument().at("length")) field->store(range.length);
    request->send(file);
  }
}

}  // namespace devgate::drivers::nvidia::guard
