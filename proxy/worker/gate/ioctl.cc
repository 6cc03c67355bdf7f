#include <fmt/core.h>

#include "policy/base/cast.h"
#include "policy/rules/status.h"
#include "proxy/worker/gate/admitted.h"
#include "proxy/worker/gate/guard_services.h"
#include "proxy/worker/gate/pending_closes.h"

namespace devgate::gate {
namespace {

Checked<Extent> whole_pages(const policy::Field& start, const policy::Field& size,
                            std::span<const std::byte> argument, Rule if_it_wraps) {
  const auto range = Extent::of(start.load(argument), size.load(argument));
  if (range && !range->empty() && page_aligned(range->start) && page_aligned(range->end)) {
    return *range;
  }
  return refuse(range ? rules::kMalformed : if_it_wraps,
                fmt::format("{}={:#x} {}={:#x} is not a run of whole pages", start.name,
                            start.load(argument), size.name, size.load(argument)));
}

Checked<> share_pages(Extent host, bool writes, const policy::Field& address, AdmittedIoctl& call,
                      Caller& caller) {
  call.pin = TRY(pin_memory(call, host, writes ? kReadWrite : kRead, caller));
  address.store(call.argument.forwarded(), call.pin.memory.address);
  return {};
}

Checked<> admit_dma_map(const policy::DmaMap& map, AdmittedIoctl& call, Caller& caller) {
  const auto given = call.argument.given();
  call.device_range = TRY(whole_pages(map.device_address, map.size, given, rules::kMalformed));
  const Extent host = TRY(whole_pages(map.host_address, map.size, given, rules::kBadAddress));
  const bool writes = !map.flags || (map.flags->load(given) & map.write_flag) != 0;
  return share_pages(host, writes, map.host_address, call, caller);
}

Checked<> admit_pin(const policy::PinnedRange& pin, AdmittedIoctl& call, Caller& caller) {
  const auto given = call.argument.given();
  call.device_range = TRY(whole_pages(pin.address, pin.size, given, rules::kBadAddress));
  const bool writes = !pin.flags || (pin.flags->load(given) & pin.read_only_flag) == 0;
  TRY(share_pages(call.device_range, writes, pin.address, call, caller));
  call.pins_lock = std::unique_lock(call.file->pins().mutex());
  if (call.file->pins().find(call.device_range) == nullptr) return {};
  return refuse(rules::kPinnedTwice, describe(call.device_range));
}

Checked<> admit_unpin(const policy::PinnedRange& unpin, AdmittedIoctl& call) {
  call.device_range =
      TRY(whole_pages(unpin.address, unpin.size, call.argument.given(), rules::kMalformed));
  call.pins_lock = std::unique_lock(call.file->pins().mutex());
  const Pin* pin = call.file->pins().find(call.device_range);
  if (pin == nullptr) return refuse(rules::kNotMapped.with(EINVAL), describe(call.device_range));
  unpin.address.store(call.argument.forwarded(), pin->memory.address);
  return {};
}

Checked<> admit_dma_unmap(const policy::DmaUnmap& unmap, AdmittedIoctl& call) {
  const auto given = call.argument.given();
  if (unmap.flags && (unmap.flags->load(given) & unmap.all_flag) != 0) {
    call.device_range = {0, ~uint64_t{0}};
    return {};
  }
  call.device_range = TRY(whole_pages(unmap.device_address, unmap.size, given, rules::kMalformed));
  // A driver that meets a hole may unmap the rest and still fail, leaving the DmaSpace wrong.
  if (unmap.unit == policy::DmaUnmap::Unit::kPages &&
      !call.file->dma()->covers(call.device_range)) {
    return refuse(rules::kNotMapped, describe(call.device_range));
  }
  return {};
}

drivers::GuardedIoctl for_guard(AdmittedIoctl& call, drivers::RequestServices* services = nullptr) {
  return {*call.ioctl, *call.file->driver(), call.argument.forwarded(), services};
}

void record_effects(AdmittedIoctl& call) {
  const policy::Ioctl& ioctl = *call.ioctl;
  OpenFile& file = *call.file;
  if (call.guard_lock) file.device().guard()->succeeded(for_guard(call));
  if (call.on_success) call.on_success();
  if (call.keeps_named_file) file.keep_open(call.argument.files()[0]);
  if (ioctl.pin) file.pins().add(call.device_range, std::move(call.pin));
  if (ioctl.unpin) file.pins().forget(call.device_range);
  if (ioctl.dma_map) file.dma()->add(call.device_range, std::move(call.pin), file.driver());
  if (ioctl.dma_unmap && ioctl.dma_unmap->unit == policy::DmaUnmap::Unit::kPages) {
    file.dma()->forget_pages(call.device_range);
  } else if (ioctl.dma_unmap) {
    file.dma()->forget_mappings(call.device_range,
                                ioctl.dma_unmap->size.load(call.argument.forwarded()));
  }
  if (ioctl.effect == policy::Effect::kClearDma) file.dma()->forget_all();
  call.dma_lock = {};
  if (ioctl.effect == policy::Effect::kAttach) file.attach_to(call.argument.files()[0]->dma());
  if (ioctl.effect == policy::Effect::kDetach) file.attach_to(nullptr);
}

SysResult<FileRef> wrap_returned(AdmittedIoctl& call, size_t kind, int64_t number) {
  auto driver = TRY(call.file->driver()->take_descriptor(low_int(as_register(number))));
  GrantedDevice& device = call.file->device();
  const auto lock = device.lock();
  return std::make_shared<OpenFile>(device, kind, kReadWrite, std::move(driver),
                                    std::move(call.returned_descriptor), call.file,
                                    call.file->executor());
}

Checked<Rule> admit_request(const policy::Ioctl& ioctl, const OpenFile& file,
                            const policy::Policy& policy, Caller& caller) {
  const Rule rule = TRY(policy.decide_request(ioctl));
  TRY(check_opener(file, caller));
  if (ioctl.changes_state()) file.device().pending_closes().await_files(file.device());
  if (ioctl.owner_only) {
    const pid_t process = TRY(caller.process());
    if (!file.owned_by(process)) return refuse(rules::kOwner, fmt::format("pid={}", process));
  }
  return rule;
}

// An argument is read before the policy has allowed its request only if it selects a case.
Checked<AdmittedIoctl> admit_described(const policy::Ioctl& described, const IoctlRequest& request,
                                       Caller& caller, const Grants& grants) {
  const OpenFile& file = *request.file;
  const ActivePolicy& active = grants.active_policy(file.device());
  const policy::Policy& policy = *active.policy;
  const policy::Ioctl* ioctl = &described;
  Rule rule;
  if (!described.select) rule = TRY(admit_request(described, file, policy, caller));
  ArgumentCopy argument = TRY(ArgumentCopy::take(described, request, caller));
  if (const std::optional<policy::Field>& select = described.select) {
    ioctl = file.policy().profile.find_case(described, argument.given());
    if (ioctl == nullptr) {
      return refuse(rules::kUnknownIoctl.with(file.traits().unknown_ioctl),
                    fmt::format("{}={:#x}", select->name, select->load(argument.given())));
    }
    argument.select(*ioctl);
    grants.subject.request = ioctl->name;
    rule = TRY(admit_request(*ioctl, file, policy, caller));
  }
  TRY(argument.check(policy, caller));
  for (const size_t rate : policy.ioctls[ioctl->index].rates) {
    TRY(active.limiters[rate]->take(policy.rates[rate], caller.now()));
  }
  TRY(argument.complete(caller));

  AdmittedIoctl call{rule, request.file, ioctl, &policy.quota, std::move(argument)};
  if (ioctl->returns) call.returned_descriptor = TRY(grants.take_descriptor(file.device()));
  if (ioctl->dma_map) TRY(admit_dma_map(*ioctl->dma_map, call, caller));
  if (ioctl->buffers) {
    call.buffers = TRY(BufferTransfer::plan(*ioctl->buffers, call.argument.given(),
                                            call.argument.forwarded(), caller));
  }
  if (ioctl->pin) TRY(admit_pin(*ioctl->pin, call, caller));
  if (ioctl->unpin) TRY(admit_unpin(*ioctl->unpin, call));
  if (drivers::Guard* guard = file.device().guard(); guard != nullptr && guard->watches(*ioctl)) {
    call.guard_lock = guard->lock();
    guard->use_quota(policy.quota);
    GuardServices services(call, caller);
    call.disposition = TRY(guard->admit(for_guard(call, &services)));
    if (call.disposition == drivers::Disposition::kForwardUnlocked) call.guard_lock = {};
  }
  if (ioctl->dma_map || ioctl->dma_unmap || ioctl->effect == policy::Effect::kClearDma) {
    call.dma_lock = std::unique_lock(file.dma()->mutex());
  }
  if (ioctl->dma_map)
    TRY(file.dma()->take_page_tables(call.device_range, policy.quota.pinned_bytes));
  if (ioctl->dma_unmap) TRY(admit_dma_unmap(*ioctl->dma_unmap, call));
  return call;
}

// Reports a refusal in the argument's status field, if it has one: programs probe for features, and
// misread an errno from such a driver. Returns that status, or 0 if the caller gets the errno.
uint32_t report_in_argument(const policy::Ioctl& ioctl, const IoctlRequest& request,
                            const Rule& rule, Caller& caller) {
  if (!ioctl.status) return 0;
  const policy::Field& field = ioctl.status->field;
  const uint64_t status = policy::status_of_refusal(request.file->traits(), ioctl, rule);
  const auto address = checked_add(request.argument, field.offset);
  const bool fits =
      field.offset + field.width <= request.file->traits().size_given(ioctl, request.request);
  return address && fits && caller.write(*address, bytes_of(status).first(field.width))
             ? low_word(status)
             : 0;
}

Outcome hand_over_returned(AdmittedIoctl& call, size_t kind, int64_t result, Caller& caller) {
  const std::optional<policy::Field>& field = call.ioctl->returned_in;
  const int64_t number = field ? as_signed(field->load(call.argument.forwarded())) : result;
  FileRef returned = TRY(from_driver(wrap_returned(call, kind, number)));
  if (!field) {
    TRY(call.argument.copy_out(caller, true));
    return from_driver(caller.receive(std::move(returned)));
  }
  call.argument.set_output(*field,
                           as_register(TRY(from_driver(caller.install(std::move(returned))))));
  TRY(call.argument.copy_out(caller, true));
  return result;
}

}  // namespace

Checked<AdmittedIoctl> admit(const IoctlRequest& request, Caller& caller, const Grants& grants) {
  const OpenFile& file = *request.file;
  const policy::Ioctl* ioctl = file.policy().profile.find_ioctl(file.kind(), request.request);
  if (ioctl == nullptr) {
    return refuse(rules::kUnknownIoctl.with(file.traits().unknown_ioctl),
                  fmt::format("request={:#x}", request.request));
  }
  grants.subject.request = ioctl->name;
  Checked<AdmittedIoctl> call = admit_described(*ioctl, request, caller, grants);
  if (!call)
    call.error().rule.status = report_in_argument(*ioctl, request, call.error().rule, caller);
  return call;
}

Outcome forward(AdmittedIoctl admitted, Caller& caller) {
  const policy::Ioctl& ioctl = *admitted.ioctl;
  if (admitted.buffers && admitted.disposition != drivers::Disposition::kAnswered) {
    TRY(admitted.buffers->run(*admitted.file->driver(), ioctl.request,
                              admitted.argument.forwarded(), caller));
    return 0;
  }
  const auto call = [&]() -> SysResult<int64_t> {
    if (admitted.disposition == drivers::Disposition::kAnswered) {
      if (ioctl.status) ioctl.status->field.store(admitted.argument.forwarded(), 0);
      return 0;
    }
    if (admitted.action) return admitted.action().map([] { return int64_t{0}; });
    return admitted.file->driver()->ioctl(ioctl.request, admitted.argument.for_driver());
  };
  const SysResult<int64_t> result =
      ioctl.blocking == policy::Blocking::kNever ? call() : caller.wait_for(call);

  const uint32_t status = result && ioctl.status
                              ? low_word(ioctl.status->field.load(admitted.argument.forwarded()))
                              : 0;
  const bool succeeded = result && status == 0;
  if (succeeded) record_effects(admitted);
  admitted.on_success = nullptr;
  admitted.dma_lock = {};
  admitted.guard_lock = {};
  admitted.pins_lock = {};
  if (succeeded && ioctl.returns)
    return hand_over_returned(admitted, *ioctl.returns, *result, caller);
  TRY(admitted.argument.copy_out(caller, result.has_value()));
  if (status != 0) return refuse(Rule{.error = 0, .status = status}, {});
  return from_driver(result);
}

}  // namespace devgate::gate
