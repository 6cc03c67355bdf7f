#include <fcntl.h>
#include <fmt/core.h>
#include <linux/ioctl.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "policy/base/number.h"
#include "policy/profile/readers.h"
#include "policy/profile/struct_reader.h"

namespace devgate::policy {
namespace {

std::optional<uint16_t> parse_hex_id(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
  return whole_number<uint16_t>(text, 16);
}

Result<std::string> read_pci_id(const Value& value) {
  const std::string_view text = TRY(value.text());
  if (const size_t colon = text.find(':'); colon != std::string_view::npos) {
    const auto vendor = parse_hex_id(text.substr(0, colon));
    const auto device = parse_hex_id(text.substr(colon + 1));
    if (vendor && device) return fmt::format("{:04x}:{:04x}", *vendor, *device);
  }
  return value.fault(fmt::format("'{}' is not VENDOR:DEVICE in hex", text));
}

// These names become parts of paths that root builds.
bool is_file_name(std::string_view name) {
  return !name.empty() && !name.starts_with('.') &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

Result<std::string> read_file_name(const Value& value) {
  const std::string_view name = TRY(value.text());
  if (!is_file_name(name)) return value.fault("expected a plain file name");
  return std::string(name);
}

Result<std::map<std::string, std::string>> read_attributes(const Value& table,
                                                           std::string_view key) {
  std::map<std::string, std::string> attributes;
  for (const Value& value : TRY(table.entries_of(key))) {
    if (!is_file_name(value.key())) return value.fault("expected a plain file name");
    attributes[value.key()] = TRY(value.text());
  }
  return attributes;
}

Result<Match> read_match(const Value& table) {
  TRY(table.only_keys({"class", "driver", "pci_ids", "versions", "version_attribute", "module",
                       "attributes", "multifunction", "by_branch"}));
  Match match;
  if (const Value* name = table.find("class")) match.device_class = TRY(read_file_name(*name));
  if (const Value* name = table.find("driver")) match.driver = TRY(read_file_name(*name));
  if (match.device_class.empty() == match.driver.empty()) {
    return table.fault("give either 'class' or 'driver'");
  }
  if (const Value* ids = table.find("pci_ids")) match.pci_ids = TRY(read_pci_ids(*ids));
  if (const Value* versions = table.find("versions")) {
    match.versions = TRY(versions->texts());
    if (match.versions.empty()) return versions->fault("the list is empty");
  }
  if (const Value* name = table.find("version_attribute")) {
    match.version_attribute = TRY(read_file_name(*name));
  }
  const Value* module = table.find("module");
  match.module = module == nullptr ? match.device_class : TRY(read_file_name(*module));
  match.attributes = TRY(read_attributes(table, "attributes"));
  match.multifunction = TRY(table.flag("multifunction"));
  match.by_branch = TRY(table.flag("by_branch"));
  return match;
}

Result<DescriptorKind> read_descriptor(const Value& table) {
  TRY(table.only_keys({"unknown_ioctl", "single_owner", "dma_space", "request_mask", "poll",
                       "guard_pages", "statuses", "exclusive_open", "ignored_flags", "link"}));
  if (table.key() == "eventfd" || table.key() == "file")
    return table.fault("this name is reserved");
  DescriptorKind kind;
  kind.name = table.key();
  kind.single_owner = TRY(table.flag("single_owner"));
  kind.exclusive_open = TRY(table.flag("exclusive_open"));
  if (kind.exclusive_open) kind.ignored_flags = O_EXCL;
  if (const Value* names = table.find("ignored_flags")) {
    for (const Value& name : TRY(names->items())) {
      kind.ignored_flags |= TRY(name.one_of<int>({{"O_APPEND", O_APPEND},
                                                  {"O_DIRECT", O_DIRECT},
                                                  {"O_EXCL", O_EXCL},
                                                  {"O_NONBLOCK", O_NONBLOCK},
                                                  {"O_SYNC", O_SYNC}}));
    }
  }
  const Value* link = table.find("link");
  kind.link = link == nullptr ? "anon_inode:[" + kind.name + "]" : std::string(TRY(link->text()));
  kind.polled = TRY(table.flag("poll"));
  kind.guard_pages = TRY(table.flag("guard_pages"));
  if (const Value* statuses = table.find("statuses")) {
    for (const Value& entry : TRY(statuses->items())) {
      TRY(entry.only_keys({"errno", "status"}));
      kind.statuses[TRY(TRY(entry.at("errno"))->errno_name())] =
          TRY(read_status(*TRY(entry.at("status"))));
    }
  }
  if (const Value* name = table.find("unknown_ioctl")) kind.unknown_ioctl = TRY(name->errno_name());
  if (const Value* mask = table.find("request_mask")) {
    kind.request_mask = static_cast<uint32_t>(TRY(mask->number_up_to(0xffff)));
    if (kind.request_mask == 0) return mask->fault("the mask is zero");
  }
  if (const Value* scope = table.find("dma_space")) {
    kind.dma_scope = TRY(scope->one_of<DmaScope>(
        {{"descriptor", DmaScope::kDescriptor}, {"device", DmaScope::kDevice}}));
  }
  return kind;
}

Result<Node> read_node(const Value& table, const Profile& profile) {
  TRY(table.only_keys({"path", "descriptor", "any_open_mode", "private_mappings"}));
  const Value& path = *TRY(table.at("path"));
  Node node{table.key(), std::string(TRY(path.text())),
            TRY(index_by_name(*TRY(table.at("descriptor")), "descriptor", profile.descriptors)),
            TRY(table.flag("any_open_mode")), TRY(table.flag("private_mappings"))};
  if (!node.path.starts_with("/dev/") || node.path.ends_with('/') ||
      std::filesystem::path(node.path).lexically_normal().native() != node.path) {
    return path.fault("expected a plain path under /dev");
  }
  return node;
}

Extent shown_offsets(const Region& region) {
  return {region.shown_at, region.shown_at + region.offsets.length()};
}

Result<> check_stream(const Value& table, const Region& region, const Profile& profile) {
  if (const Region* other = profile.find_stream(region.on))
    return table.fault(fmt::format("the descriptor has the stream '{}' already", other->name));
  if (profile.executor) return table.fault("an executor serves no stream");
  if (profile.descriptors[region.on].polled)
    return table.fault("a descriptor with 'poll' can have no stream; remove 'poll'");
  return {};
}

Result<Region> read_region(const Value& table, const Profile& profile) {
  TRY(table.only_keys({"on", "offset", "size", "shown_at", "access", "io"}));
  Region region;
  region.name = table.key();
  region.on = TRY(index_by_name(*TRY(table.at("on")), "descriptor", profile.descriptors));
  region.io = TRY(TRY(table.at("io"))
                      ->one_of<Region::Io>({{"mmap", Region::Io::kMmap},
                                            {"pread", Region::Io::kPread},
                                            {"stream", Region::Io::kStream},
                                            {"guard", Region::Io::kGuard},
                                            {"lent", Region::Io::kLent}}));
  // The limit keeps offset + size a valid off_t. The offsets of a "lent" region reach no system
  // call, so they only must not wrap.
  const bool lent = region.io == Region::Io::kLent;
  const uint64_t limit = lent ? page_floor(~uint64_t{0}) : uint64_t{1} << 61;
  const uint64_t offset = TRY(TRY(table.at("offset"))->number_up_to(limit));
  region.offsets = {
      offset, offset + TRY(TRY(table.at("size"))->number_up_to(lent ? limit - offset : limit))};
  const Value* shown_at = table.find("shown_at");
  if (lent && shown_at != nullptr)
    return shown_at->fault(
        "a region with io = \"lent\" takes no 'shown_at', since its guard chooses the offsets");
  region.shown_at = shown_at != nullptr ? TRY(shown_at->number_up_to(limit)) : offset;
  region.access = TRY(read_access(*TRY(table.at("access"))));
  if (region.offsets.empty()) return table.fault("the size is zero");
  if (!page_aligned(offset) || !page_aligned(region.shown_at)) {
    return table.fault("a region starts on a page boundary");
  }
  if (region.io == Region::Io::kStream) TRY(check_stream(table, region, profile));
  if (region.shown_at != offset && shown_offsets(region).overlaps(region.offsets)) {
    return table.fault("'shown_at' overlaps the region's own offsets");
  }
  for (const Region& other : profile.regions) {
    for (const Extent own : {region.offsets, shown_offsets(region)}) {
      if (other.on == region.on &&
          (own.overlaps(other.offsets) || own.overlaps(shown_offsets(other)))) {
        return table.fault(fmt::format("overlaps region '{}'", other.name));
      }
    }
  }
  return region;
}

Result<SysfsView> read_sysfs(const Value& table) {
  TRY(table.only_keys({"files", "node_files", "placeholders", "classes", "group_files",
                       "module_files", "fixed", "live", "lsmod"}));
  SysfsView view;
  view.fixed = TRY(read_attributes(table, "fixed"));
  view.live = TRY(table.flag("live"));
  view.lsmod = TRY(table.flag("lsmod"));
  for (const auto& [key, names] :
       {std::pair{"files", &view.files}, std::pair{"node_files", &view.node_files},
        std::pair{"placeholders", &view.placeholders}, std::pair{"classes", &view.classes},
        std::pair{"group_files", &view.group_files},
        std::pair{"module_files", &view.module_files}}) {
    const Value* list = table.find(key);
    if (list == nullptr) continue;
    for (const Value& name : TRY(list->items())) names->push_back(TRY(read_file_name(name)));
  }
  return view;
}

Result<HostFiles> read_host_files(const Value& table) {
  TRY(table.only_keys({"libraries", "programs", "folders"}));
  HostFiles files;
  for (const Value& name : TRY(table.entries_of("libraries"))) {
    if (!is_file_name(name.key())) return name.fault("expected a plain file name");
    files.libraries[name.key()] = TRY(read_file_name(name));
  }
  if (const Value* names = table.find("programs")) {
    for (const Value& name : TRY(names->items()))
      files.programs.push_back(TRY(read_file_name(name)));
  }
  if (const Value* dirs = table.find("folders")) files.dirs = TRY(dirs->texts());
  return files;
}

// An array has a request for each of its lengths.
Result<> add_request(const Value& table, Ioctl ioctl, Profile& profile) {
  DescriptorKind& kind = profile.descriptors[ioctl.on];
  auto& list = ioctl.select ? profile.selectors : profile.ioctls;
  auto& by_request = ioctl.select ? kind.selector_by_request : kind.ioctl_by_request;
  std::vector<uint32_t> requests{ioctl.request};
  for (uint64_t less = ioctl.element_size; less > 0 && less < ioctl.size;
       less += ioctl.element_size)
    requests.push_back(ioctl.request - static_cast<uint32_t>(less << _IOC_SIZESHIFT));
  for (const uint32_t request : requests) {
    if (const Ioctl* other = profile.find_ioctl(ioctl.on, request))
      return table.fault(fmt::format("same request as {}", other->name));
  }
  ioctl.index = list.size();
  for (const uint32_t request : requests) by_request[request & kind.request_mask] = ioctl.index;
  list.push_back(std::move(ioctl));
  return {};
}

Result<> add_cases(const Value& table, const Field& select, Structs& structs, Ioctl& request,
                   Profile& profile) {
  const Ioctl base = request;
  for (const Value& entry : TRY(TRY(table.at("case"))->entries())) {
    Ioctl ioctl = TRY(read_case(entry, base, select, structs));
    ioctl.index = profile.ioctls.size();
    const auto [known, added] =
        request.cases.emplace(ioctl.selected.value_or(Case()).value, ioctl.index);
    if (!added)
      return entry.fault(fmt::format("same value as {}", profile.ioctls[known->second].name));
    // A frontend acts on the effect before it knows the case.
    if (ioctl.effect != Effect::kNone) request.effect = ioctl.effect;
    profile.ioctls.push_back(std::move(ioctl));
  }
  return {};
}

Result<> read_ioctls(const Value& root, Profile& profile) {
  Structs structs(root, profile);
  for (const Value& table : TRY(root.entries_of("struct"))) TRY(structs.compile(table));
  std::set<std::string_view> names;
  for (const Value& table : TRY(root.entries_of("ioctl"))) names.insert(table.key());
  for (const Value& table : TRY(root.entries_of("ioctl"))) {
    for (const Value& entry : TRY(table.entries_of("case"))) {
      if (!names.insert(entry.key()).second) return entry.fault("another ioctl has this name");
    }
    Ioctl ioctl = TRY(read_ioctl(table, structs));
    if (const std::optional<Field> select = ioctl.select)
      TRY(add_cases(table, *select, structs, ioctl, profile));
    TRY(add_request(table, std::move(ioctl), profile));
  }
  if (const Value* absent = root.find("absent")) profile.absent = TRY(absent->texts());
  return {};
}

}  // namespace

Result<Access> read_access(const Value& value) {
  return value.one_of<Access>({{"read", kRead}, {"read-write", kReadWrite}});
}

Result<std::vector<std::string>> read_pci_ids(const Value& list) {
  std::vector<std::string> ids;
  for (const Value& id : TRY(list.items())) ids.push_back(TRY(read_pci_id(id)));
  if (ids.empty()) return list.fault("the list is empty");
  return ids;
}

Result<Profile> read_profile(const Value& root, std::vector<std::string> lineage) {
  TRY(root.only_keys({"version", "name", "summary", "extends", "abstract", "guard", "guard_ioctls",
                      "quotas", "match", "node", "descriptor", "region", "ioctl", "sysfs",
                      "hand_over", "executor", "struct", "absent", "host_files"}));
  Profile profile;
  profile.name = TRY(read_file_name(*TRY(root.at("name"))));
  profile.summary = TRY(TRY(root.at("summary"))->text());
  profile.lineage = std::move(lineage);
  profile.executor = TRY(root.flag("executor"));
  if (const Value* match = root.find("match")) profile.match = TRY(read_match(*match));
  if (const Value* sysfs = root.find("sysfs")) profile.sysfs = TRY(read_sysfs(*sysfs));
  for (const Value& table : TRY(root.entries_of("descriptor"))) {
    profile.descriptors.push_back(TRY(read_descriptor(table)));
    const DescriptorKind& kind = profile.descriptors.back();
    if (profile.executor && (kind.polled || kind.guard_pages))
      return table.fault("an executor serves neither 'poll' nor 'guard_pages'");
  }
  for (const Value& table : TRY(root.entries_of("node"))) {
    profile.nodes.push_back(TRY(read_node(table, profile)));
  }
  if (profile.nodes.empty()) return root.fault("a profile needs at least one [node.NAME]");
  for (const Value& table : TRY(root.entries_of("region"))) {
    profile.regions.push_back(TRY(read_region(table, profile)));
  }
  TRY(read_ioctls(root, profile));
  if (const Value* table = root.find("host_files"))
    profile.host_files = TRY(read_host_files(*table));
  if (const Value* table = root.find("hand_over")) {
    profile.hand_over = TRY(read_hand_over(*table, profile));
  }
  if (const Value* name = root.find("guard")) profile.guard = TRY(name->text());
  if (const Value* names = root.find("guard_ioctls")) {
    for (const Value& name : TRY(names->items())) {
      profile.guard_ioctls.push_back(TRY(index_by_name(name, "ioctl", profile.ioctls)));
    }
  }
  if (const Value* names = root.find("quotas")) profile.quotas = TRY(names->texts());
  return profile;
}

}  // namespace devgate::policy
