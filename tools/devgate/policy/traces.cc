#include "tools/devgate/policy/traces.h"

#include <fmt/core.h>
#include <sys/prctl.h>

#include <list>

#include "policy/base/cast.h"
#include "policy/base/text.h"
#include "policy/rules/marshal.h"
#include "proxy/os/privileges.h"
#include "tools/common/progress_bar.h"

namespace devgate::cli {
namespace {

using review::Attempt;

// The bytes that the gate read at `address`, with zeros where it read nothing.
std::vector<std::byte> bytes_read(const trace::Entry& entry, uint64_t address, uint64_t size) {
  std::vector<std::byte> bytes(size);
  const auto read = std::ranges::find_if(entry.exchanges, [&](const trace::Exchange& exchange) {
    return exchange.query.topic == trace::Topic::kRead && exchange.query.first == address;
  });
  if (read != entry.exchanges.end())
    std::ranges::copy(text_bytes(std::string_view(read->reply.bytes).substr(0, size)),
                      bytes.begin());
  return bytes;
}

// Gives the ioctl's case, if it has cases and the request selects a known one.
const policy::Ioctl* ioctl_of(const gate::IoctlRequest& request, const trace::Entry& entry,
                              const policy::Profile& profile) {
  const policy::Ioctl* ioctl = profile.find_ioctl(entry.file.kind, request.request);
  if (ioctl == nullptr || !ioctl->select) return ioctl;
  const policy::Ioctl* selected =
      profile.find_case(*ioctl, bytes_read(entry, request.argument, ioctl->size));
  return selected == nullptr ? ioctl : selected;
}

Attempt attempt_of(const gate::IoctlRequest& request, const trace::Entry& entry,
                   const policy::Profile& profile) {
  const policy::Ioctl* ioctl = ioctl_of(request, entry, profile);
  if (ioctl == nullptr || ioctl->select) return {};
  std::vector<std::byte> argument = bytes_read(entry, request.argument, ioctl->size);
  if (ioctl->argument == policy::Argument::kValue)
    ioctl->fields[0].store(argument, request.argument);
  if (ioctl->checked_size > ioctl->size) {
    std::list<std::vector<std::byte>> nested;
    const auto marshalled = policy::marshal(*ioctl, argument, [&](uint64_t address, uint64_t size) {
      return Checked<std::span<std::byte>>(nested.emplace_back(bytes_read(entry, address, size)));
    });
    argument = policy::checked_bytes(*ioctl, argument, marshalled.value_or(policy::Marshalled()));
  }
  return {Attempt::Kind::kIoctl, ioctl->index, std::move(argument)};
}

Attempt attempt_at(Attempt::Kind kind, size_t descriptor, std::optional<uint64_t> start,
                   std::optional<uint64_t> length, Access access) {
  const auto offsets = start && length ? Extent::of(*start, *length) : std::nullopt;
  if (!offsets || offsets->empty()) return {};
  return {.kind = kind, .descriptor = descriptor, .offsets = *offsets, .access = access};
}

}  // namespace

Result<> leave_root() {
  if (!os::is_host_root()) return {};
  TRY(os::become(os::private_uid(), os::private_uid(), {}));
  // A leak checker has to trace this process. That is safe, as no other process has this uid.
  return explain(sys(::prctl(PR_SET_DUMPABLE, 1)), "PR_SET_DUMPABLE").map([](int) {});
}

Result<TraceFile> TraceFile::open(const std::string& path) {
  TraceFile trace;
  trace.file_ = TRY(explain(os::open_file(path, O_RDONLY), path));
  trace.path_ = path;
  trace.size_ = as_register(TRY(explain(os::status_of(trace.file_.get()), path)).st_size);
  return trace;
}

Result<trace::Reader> TraceFile::read() const {
  ::lseek(file_.get(), 0, SEEK_SET);  // a pipe is good for one reading
  return trace::Reader::open({file_.get(), path_});
}

const policy::Policy* ReplayedRequest::policy() const {
  const gate::GrantedDevice* granted = replayer.device_of(entry);
  return granted == nullptr ? nullptr : &granted->policy();
}

std::string_view ReplayedRequest::device() const {
  const gate::GrantedDevice* granted = replayer.device_of(entry);
  return granted == nullptr ? std::string_view() : granted->description().name;
}

std::string_view ReplayedRequest::request() const {
  if (const auto* asked = std::get_if<gate::IoctlRequest>(&entry.request)) {
    const policy::Ioctl* ioctl = ioctl_of(*asked, entry, policy()->profile);
    return ioctl == nullptr ? "ioctl" : std::string_view(ioctl->name);
  }
  if (const auto* asked = std::get_if<gate::TransferRequest>(&entry.request)) {
    if (asked->is_undecodable()) return "access";
    return asked->write ? "write" : "read";
  }
  if (const auto* asked = std::get_if<gate::FileRequest>(&entry.request)) return asked->name();
  if (std::holds_alternative<gate::MapRequest>(entry.request)) return "mmap";
  return std::holds_alternative<gate::OpenRequest>(entry.request) ? "open" : "allocate";
}

Attempt ReplayedRequest::attempt() const {
  if (const auto* asked = std::get_if<gate::IoctlRequest>(&entry.request))
    return attempt_of(*asked, entry, policy()->profile);
  if (const auto* asked = std::get_if<gate::TransferRequest>(&entry.request);
      asked != nullptr && !asked->is_undecodable()) {
    return attempt_at(Attempt::Kind::kTransfer, entry.file.kind,
                      checked_add(asked->mapped.start, asked->offset), asked->length,
                      asked->write ? kWrite : kRead);
  }
  if (const auto* asked = std::get_if<gate::MapRequest>(&entry.request);
      asked != nullptr && !asked->executable) {
    return attempt_at(Attempt::Kind::kMap, entry.file.kind, asked->offset,
                      page_ceiling(asked->length), asked->access);
  }
  return {};
}

bool ReplayedRequest::is_refused_by_policy() const {
  return !verdict.decision && !verdict.guessed &&
         review::depends_on_policy(verdict.decision.error().rule.id);
}

Result<> replay_trace(trace::Reader& reader, const policy::Catalog& catalog, uint64_t size,
                      const VisitRequest& visit) {
  constexpr uint64_t kRequestsForEachLook = 4096;
  const std::string& name = reader.frames().name();
  const auto replayer = TRY(trace::Replayer::make(reader.header().sandbox, catalog));
  common::ProgressBar progress(size);
  uint64_t number = 0;
  while (const trace::Entry* entry = TRY(reader.next())) {
    if (entry->kind != trace::Entry::Kind::kRequest) {
      replayer->follow(*entry);
      continue;
    }
    if (++number % kRequestsForEachLook == 0) progress.show(reader.frames().position(), number);
    Result<trace::Verdict> verdict = replayer->replay(*entry);
    if (!verdict)
      return fail(fmt::format("{}: request {}: {}", name, number, verdict.error().message));
    ReplayedRequest replayed{number, *entry, std::move(*verdict), *replayer};
    if (!TRY(visit(replayed))) break;
  }
  return {};
}

void warn_if_partial(const trace::Reader& reader) {
  const std::string name = printable(reader.frames().name());
  if (!reader.header().whole) {
    fmt::print(stderr,
               "devgate: {}: the trace begins after the sandbox started, so quotas and guards miss "
               "what came before\n",
               name);
  }
  if (reader.is_cut_short()) fmt::print(stderr, "devgate: {}: the trace is cut short\n", name);
}

}  // namespace devgate::cli
