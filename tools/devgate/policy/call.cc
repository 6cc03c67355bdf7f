#include "tools/devgate/policy/call.h"

#include <fmt/format.h>

#include "drivers/discovery/discovery.h"
#include "policy/base/cast.h"
#include "policy/base/spelling.h"
#include "policy/review/field_search.h"
#include "proxy/worker/trace/replayer.h"

namespace devgate::cli {
namespace {

using review::Attempt;
using Given = std::map<std::string, std::string>;

template <class Named>
Result<const typename Named::value_type*> find_named(const Named& named, std::string_view what,
                                                     const std::string& name) {
  std::vector<std::string_view> names;
  for (const auto& element : named) {
    if (element.name == name) return &element;
    names.push_back(element.name);
  }
  const std::string_view nearest = nearest_name(name, names);
  if (!nearest.empty())
    return fail(fmt::format("unknown {} '{}'; did you mean '{}'?", what, name, nearest));
  return fail(fmt::format("unknown {} '{}' (known: {})", what, name, fmt::join(names, ", ")));
}

Result<uint64_t> number_of(const std::string& name, const std::string& text,
                           uint64_t most = ~uint64_t{0}) {
  const auto number = parse_quantity(text);
  if (number && *number <= most) return *number;
  return fail(fmt::format("{}={}: expected a number from 0 to {:#x}", name, text, most));
}

// Makes a call whose fields pass the policy, as far as any values do.
Call blank_call(const policy::Policy& policy, const policy::Ioctl& ioctl) {
  const review::Search search =
      review::find_argument(ioctl, policy.ioctls[ioctl.index].checks, nullptr);
  Call call{ioctl.name,
            {Attempt::Kind::kIoctl, ioctl.index,
             search.found.value_or(std::vector<std::byte>(ioctl.checked_size)), ioctl.on}};
  const auto fill = [&](const policy::Field& field, uint64_t value) {
    if (field.load(call.attempt.argument) == 0) field.store(call.attempt.argument, value);
  };
  if (ioctl.selected) ioctl.selected->field.store(call.attempt.argument, ioctl.selected->value);
  for (const policy::Pointer& pointer : ioctl.pointers) {
    if (pointer.size_field) fill(*pointer.size_field, pointer.element_size);
  }
  if (ioctl.argsz) fill(*ioctl.argsz, ioctl.size);
  if (ioctl.dma_map) fill(ioctl.dma_map->size, kPageSize);
  if (ioctl.pin) fill(ioctl.pin->size, kPageSize);
  for (const policy::Field& field : ioctl.fields) call.assumed.insert(field.name);
  return call;
}

Result<Call> parse_ioctl(const policy::Policy& policy, const std::string& name,
                         const Given& given) {
  const auto& ioctls = policy.profile.ioctls;
  const auto numbered = std::ranges::find(ioctls, parse_quantity(name).value_or(~uint64_t{0}),
                                          &policy::Ioctl::request);
  const policy::Ioctl& ioctl =
      numbered != ioctls.end() ? *numbered : *TRY(find_named(ioctls, "ioctl", name));
  Call call = blank_call(policy, ioctl);
  for (const auto& [key, text] : given) {
    const policy::Field& field = *TRY(find_named(ioctl.fields, "field", key));
    field.store(call.attempt.argument, TRY(number_of(key, text, field.largest())));
    call.assumed.erase(key);
  }
  return call;
}

// The kind of descriptor that has a region at `offset`.
size_t descriptor_at(const policy::Profile& profile, uint64_t offset) {
  for (const policy::Region& region : profile.regions) {
    if (region.offsets.contains(offset) ||
        Extent{region.shown_at, region.shown_at + region.offsets.length()}.contains(offset))
      return region.on;
  }
  return profile.regions.empty() ? 0 : profile.regions[0].on;
}

Result<Call> parse_access(const policy::Profile& profile, const std::string& verb, Given given) {
  const bool maps = verb == "mmap";
  const auto take = [&](const std::string& key, const std::string& otherwise) {
    const auto node = given.extract(key);
    return node ? node.mapped() : otherwise;
  };
  const std::string region_name = take("region", "");
  const policy::Region* region =
      region_name.empty() ? nullptr : TRY(find_named(profile.regions, "region", region_name));
  const auto start = checked_add(region == nullptr ? 0 : region->offsets.start,
                                 TRY(number_of("offset", take("offset", "0"))));
  const uint64_t length = TRY(number_of("length", take("length", maps ? "4096" : "4")));
  const auto offsets =
      Extent::of(start.value_or(0), maps ? page_ceiling(length).value_or(0) : length);
  if (!start || !offsets || offsets->empty()) return fail("the range is empty, or wraps");
  const std::string access = maps ? take("access", "read") : verb;
  if (maps && access != "read" && access != "read-write")
    return fail("access: expected read or read-write");
  if (!given.empty()) {
    return fail(fmt::format("unknown field '{}' (known: region, offset, length{})",
                            given.begin()->first, maps ? ", access" : ""));
  }
  return Call{verb,
              {.kind = maps ? Attempt::Kind::kMap : Attempt::Kind::kTransfer,
               .descriptor = region == nullptr ? descriptor_at(profile, *start) : region->on,
               .offsets = *offsets,
               .access = {access != "write", access != "read"}}};
}

bool names_access(std::string_view name) {
  return name == "read" || name == "write" || name == "mmap";
}

// The device is a model if the profile has one, so that its guard has something to read.
Result<drivers::Device> device_for(const policy::Profile& profile) {
  const auto models = drivers::built_in_models();
  const auto model = std::ranges::find(models, profile.name, &drivers::Model::profile);
  drivers::Device device{.name = profile.name, .profile = profile.name};
  if (model != models.end()) {
    device = drivers::describe_model(*model, profile, {});
    TRY(drivers::probe(profile, nullptr, device));
  }
  if (device.nodes.empty()) device.nodes.push_back({"/dev/" + profile.name});
  return device;
}

constexpr uint64_t kAddress = 0x7000'0000'0000;

// Has the caller answer for the struct at `start` of an attempt's bytes, and those that it points
// to. The profile's reader bounds the depth of this recursion.
void add_reads(const policy::Struct& type, std::span<const std::byte> all, size_t start,
               trace::Entry& entry) {
  const auto own = all.subspan(start, type.size);
  std::vector<std::byte> bytes(own.begin(), own.end());
  for (const policy::Pointer& pointer : type.pointers) {
    if (pointer.checked_at == 0) continue;
    pointer.address.store(bytes, kAddress + start + pointer.checked_at);
    add_reads(*pointer.to, all, start + pointer.checked_at, entry);
  }
  entry.exchanges.push_back(
      {{trace::Topic::kRead, kAddress + start, type.size}, {.bytes = std::string(text_in(bytes))}});
}

trace::Entry entry_of(const policy::Profile& profile, const Attempt& attempt) {
  trace::Entry entry{
      .file = {.id = 1, .kind = attempt.descriptor, .access = kReadWrite, .opener = 1}};
  const auto [start, end] = attempt.offsets;
  if (attempt.kind == Attempt::Kind::kTransfer) {
    entry.request =
        gate::TransferRequest{nullptr, attempt.access.write, start, end - start, kAddress};
  } else if (attempt.kind == Attempt::Kind::kMap) {
    entry.request = gate::MapRequest{
        .offset = start, .length = end - start, .access = attempt.access, .direct = true};
  } else {
    const policy::Ioctl& ioctl = profile.ioctls[attempt.ioctl];
    const bool is_value = ioctl.argument == policy::Argument::kValue;
    entry.request = gate::IoctlRequest{
        nullptr, ioctl.request, is_value ? ioctl.fields[0].load(attempt.argument) : kAddress};
    add_reads(ioctl, attempt.argument, 0, entry);
  }
  return entry;
}

}  // namespace

Decision Decision::of(const Checked<Rule>& verdict) {
  const Rule& rule = verdict ? *verdict : verdict.error().rule;
  return {verdict.has_value(),
          std::string(rule.id),
          std::string(rule.reason),
          verdict ? 0 : rule.error,
          verdict ? "" : verdict.error().detail,
          verdict ? 0 : rule.status};
}

Result<Call> parse_call(const policy::Policy& policy, std::span<const std::string> words) {
  Given given;
  for (const std::string& word : words.subspan(1)) {
    const size_t sign = word.find('=');
    if (sign == std::string::npos) return fail(word + ": expected NAME=VALUE");
    if (!given.emplace(word.substr(0, sign), word.substr(sign + 1)).second)
      return fail(word + ": that field is given twice");
  }
  return names_access(words[0]) ? parse_access(policy.profile, words[0], given)
                                : parse_ioctl(policy, words[0], given);
}

Call call_of_record(const policy::Policy& policy, const std::string& request,
                    const Refusal& refusal) {
  const review::RefusalDetails details(refusal.detail);
  Given given;
  const auto keep = [&](const std::string& key) {
    if (details.number(key)) given[key] = details.text(key);
  };
  if (names_access(request)) {
    keep("offset");
    keep("length");
    if (given.size() != 2) return {request};
    if (request == "mmap" && refusal.rule.id == rules::kReadOnly.id) given["access"] = "read-write";
    return parse_access(policy.profile, request, given).value_or(Call{request});
  }
  const auto ioctl = find_named(policy.profile.ioctls, "ioctl", request);
  if (!ioctl) return {request};
  for (const policy::Field& field : (*ioctl)->fields) keep(field.name);
  return parse_ioctl(policy, request, given).value_or(Call{request});
}

Result<Decision> submit_to_gate(const policy::Catalog& catalog, const policy::Profile& profile,
                                const Attempt& attempt) {
  const ipc::SandboxRecord sandbox{.devices = {TRY(device_for(profile))}};
  const auto replayer =
      TRY(trace::Replayer::make(sandbox, catalog, trace::Replayer::Devices::kModels));
  return Decision::of(TRY(replayer->replay(entry_of(profile, attempt))).decision);
}

}  // namespace devgate::cli
