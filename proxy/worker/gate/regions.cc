// Requests on a device's regions: read, write and map.
#include <fmt/core.h>

#include <algorithm>

#include "policy/base/cast.h"
#include "proxy/os/mapping.h"
#include "proxy/worker/gate/admitted.h"

namespace devgate::gate {
namespace {

Checked<drivers::Guard*> guard_of(const OpenFile& file) {
  if (drivers::Guard* guard = file.device().guard()) return guard;
  return refuse(rules::kNotAllowed, "the region needs a guard, and the profile has none");
}

policy::Region::Io io_of(const OpenFile& file, const policy::Window& window) {
  return file.policy().profile.regions[window.region].io;
}

Extent pages_around(uint64_t offset, uint64_t length) {
  return {page_floor(offset), page_floor(offset + length + kPageSize - 1)};
}

Checked<drivers::Pages> backing_pages_of(const OpenFile& file, size_t region, Extent offsets,
                                         Access access) {
  drivers::Guard& guard = *TRY(guard_of(file));
  const auto lock = guard.lock();
  return guard.backing_pages(*file.driver(), region, offsets, access);
}

Checked<> consult_guard(const MapRequest& request, policy::Window& part, MappingPlan& plan) {
  const OpenFile& file = *request.file;
  const bool gets_pages = request.direct && part.mode == policy::Mode::kDirect;
  if (io_of(file, part) == policy::Region::Io::kLent) {
    drivers::Pages backing = TRY(
        backing_pages_of(file, part.region, pages_around(part.driver_offset, part.offsets.length()),
                         request.access));
    if (gets_pages && !backing.offsets.empty()) plan.pages.push_back(std::move(backing));
  } else if (io_of(file, part) == policy::Region::Io::kStream) {
    return refuse(rules::kNotDirect.with(ENODEV), describe(part.offsets));
  } else if (io_of(file, part) == policy::Region::Io::kGuard) {
    drivers::Guard& guard = *TRY(guard_of(file));
    const auto lock = guard.lock();
    part.driver_offset =
        TRY(guard.admit_mapping(*file.driver(), part.driver_offsets(), gets_pages));
  }
  return {};
}

// For a driver that has no read or write: the worker maps the pages for this one access.
SysResult<size_t> transfer_by_mapping(const AdmittedTransfer& call) {
  const std::span<std::byte> data = call.data;
  const bool write = call.request.write;
  const Extent pages = pages_around(call.driver_offset, data.size());
  const Access access = write ? kReadWrite : kRead;
  const std::vector<drivers::Pages> parts =
      call.backing ? std::vector{*call.backing}
                   : TRY(call.request.file->driver()->pages(pages, access));
  os::Mapping view = TRY(os::Mapping::anonymous(pages.length(), {}));
  uint64_t covered = pages.start;
  for (const drivers::Pages& part : parts) {
    if (part.offsets.start != covered) break;
    covered = part.offsets.end;
    TRY(view.overlay({part.offsets.start - pages.start, covered - pages.start}, part.descriptor,
                     part.file_offset, access));
  }
  if (covered != pages.end) return fail(EIO);
  const auto registers = view.bytes().subspan(call.driver_offset - pages.start, data.size());
  TRY(write ? os::guarded_write(registers, data) : os::guarded_read(registers, data));
  return data.size();
}

SysResult<size_t> transfer_by_call(const AdmittedTransfer& call) {
  const TransferRequest& request = call.request;
  drivers::DriverFile& driver = *request.file->driver();
  const bool moves = request.origin == TransferRequest::Origin::kRead;
  if (moves && call.io == policy::Region::Io::kStream)
    return request.write ? driver.write(call.data) : driver.read(call.data);
  const size_t count = TRY(request.write ? driver.pwrite(call.driver_offset, call.data)
                                         : driver.pread(call.driver_offset, call.data));
  if (moves) request.file->position() = request.offset + count;
  return count;
}

SysResult<size_t> transfer(AdmittedTransfer& call, Caller& caller) {
  if (call.io == policy::Region::Io::kStream)  // it may sleep until the device has data
    return TRY(caller.wait_for([&] { return transfer_by_call(call).map(&as_signed); }));
  if (call.io == policy::Region::Io::kGuard) {
    const auto lock = std::move(call.guard_lock);
    TRY(call.action());
    return call.data.size();
  }
  return call.io == policy::Region::Io::kPread ? transfer_by_call(call) : transfer_by_mapping(call);
}

// A program's own read or write reaches only what the driver serves with that call.
Checked<> check_origin(const TransferRequest& request) {
  const OpenFile& file = *request.file;
  const auto is_reached = [&](const policy::Region& region) {
    return region.on == file.kind() && region.holds(request.offset) && has_file_io(region) &&
           (region.access.write || !request.write);
  };
  if (request.origin == TransferRequest::Origin::kAccess ||
      std::ranges::any_of(file.policy().profile.regions, is_reached))
    return {};
  return refuse(rules::kNoIo, fmt::format("offset={:#x}", request.offset));
}

// With O_DIRECT, the driver must find the buffer aligned as the caller's is.
void allocate_buffer(size_t length, AdmittedTransfer& call) {
  const bool is_direct = (call.request.file->flags() & O_DIRECT) != 0;
  const size_t room = length + (is_direct ? kPageSize : 0);
  call.buffer = std::make_unique_for_overwrite<std::byte[]>(room);  // NOLINT(*-avoid-c-arrays)
  const size_t skipped =
      is_direct ? (call.request.address - address_of(call.buffer.get())) % kPageSize : 0;
  call.data = std::span(call.buffer.get(), room).subspan(skipped, length);
}

}  // namespace

TransferRequest transfer_at_position(FileRef file, bool write, uint64_t address, uint64_t length) {
  TransferRequest request{.write = write,
                          .offset = file->position(),
                          .length = length,
                          .address = address,
                          .origin = TransferRequest::Origin::kRead};
  if (const policy::Region* stream = file->policy().profile.find_stream(file->kind())) {
    request.offset = stream->offsets.start;
    request.length = std::min(length, stream->offsets.length());
  }
  request.file = std::move(file);
  return request;
}

Checked<Extent> offsets_of(uint64_t offset, uint64_t length) {
  if (const auto offsets = Extent::of(offset, length)) return *offsets;
  return refuse(rules::kMalformed, fmt::format("offset={:#x} length={:#x} wraps", offset, length));
}

Checked<AdmittedTransfer> admit(const TransferRequest& request, Caller& caller,
                                const Grants& /*grants*/) {
  const OpenFile& file = *request.file;
  if (request.is_undecodable()) {
    return refuse(rules::kUndecodable, fmt::format("offset={:#x}", request.offset));
  }
  TRY(check_opener(file, caller));
  const Access access = request.write ? kWrite : kRead;
  const Extent inside = TRY(offsets_of(request.offset, request.length));
  if (inside.end > request.mapped.length()) return refuse(rules::kBadAddress, describe(inside));
  const Extent offsets{request.mapped.start + inside.start, request.mapped.start + inside.end};
  if (!file.access().covers(access) || !request.mapped_for.covers(access))
    return refuse(rules::kOpenMode, describe(offsets));
  TRY(check_origin(request));
  if (offsets.empty() && request.origin == TransferRequest::Origin::kAccess)
    return AdmittedTransfer{rules::kGranted, request};

  // A driver may act even on a read or write of nothing.
  const Extent checked{offsets.start, offsets.empty() ? offsets.start + 1 : offsets.end};
  const policy::Window& window =
      *TRY(file.policy().windows[file.kind()].decide_access(checked, access));
  AdmittedTransfer call{window.rule, request, window.clipped_to(checked).driver_offset,
                        io_of(file, window)};
  const size_t length = std::min(request.length, kMaxTransferBytes);
  allocate_buffer(length, call);
  if (request.write) TRY(caller.read(request.address, call.data));
  if (call.io == policy::Region::Io::kGuard) {
    drivers::Guard& guard = *TRY(guard_of(file));
    call.guard_lock = guard.lock();
    call.action =
        TRY(guard.admit_access({*file.driver(), call.driver_offset, call.data, request.write}));
  }
  if (call.io == policy::Region::Io::kLent) {
    call.backing = TRY(
        backing_pages_of(file, window.region, pages_around(call.driver_offset, length), access));
  }
  return call;
}

Outcome forward(AdmittedTransfer admitted, Caller& caller) {
  if (!admitted.buffer) return 0;
  const size_t count = TRY(from_driver(transfer(admitted, caller)));
  if (!admitted.request.write) {
    TRY(caller.write(admitted.request.address, admitted.data.first(count)));
  }
  return as_signed(count);
}

Checked<AdmittedMap> admit(const MapRequest& request, Caller& caller, const Grants& grants) {
  const OpenFile& file = *request.file;
  TRY(check_opener(file, caller));
  const auto length = page_ceiling(request.length);
  const Extent offsets = TRY(offsets_of(request.offset, length.value_or(0)));
  if (offsets.empty() || !page_aligned(offsets.start)) {
    return refuse(rules::kMalformed,
                  fmt::format("offset={:#x} length={:#x}", request.offset, request.length));
  }
  if (request.executable) return refuse(rules::kNotAllowed, "prot=PROT_EXEC");
  if (!file.access().covers({.read = true, .write = request.access.write})) {
    return refuse(rules::kOpenMode.with(EACCES), describe(offsets));
  }

  MappingPlan plan{offsets, {}, {}, {}};
  plan.windows = TRY(file.policy().windows[file.kind()].decide_mapping(offsets, request.access));
  const Rule rule = plan.windows.front().rule;
  if (!request.shared) {  // a private mapping only reserves addresses, and gets no pages
    if (request.access != Access{}) return refuse(rules::kMalformed, "MAP_PRIVATE needs PROT_NONE");
    return AdmittedMap{rule, request, {offsets, {}, {}, {}}};
  }
  for (policy::Window& part : plan.windows) TRY(consult_guard(request, part, plan));
  if (request.direct) {
    std::erase_if(plan.windows,
                  [](const policy::Window& part) { return part.mode != policy::Mode::kDirect; });
    if (plan.windows.empty() && !request.emulated)
      return refuse(rules::kNotDirect.with(EINVAL), describe(offsets));
  } else {
    plan.handle = TRY(grants.take_descriptor(file.device()));
  }
  return AdmittedMap{rule, request, std::move(plan)};
}

Outcome forward(AdmittedMap admitted, Caller& caller) {
  const MapRequest& request = admitted.request;
  MappingPlan& plan = admitted.plan;
  for (const policy::Window& window :
       request.direct ? std::span(plan.windows) : std::span<policy::Window>()) {
    if (io_of(*request.file, window) == policy::Region::Io::kLent) continue;
    const auto parts = request.file->driver()->pages(window.driver_offsets(), request.access);
    for (drivers::Pages part : TRY(from_driver(parts))) {
      const uint64_t start = window.offsets.start + (part.offsets.start - window.driver_offset);
      part.offsets = {start, start + part.offsets.length()};
      plan.pages.push_back(part);
    }
  }
  return caller.receive(request, std::move(plan));
}

}  // namespace devgate::gate
