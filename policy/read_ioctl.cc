#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>

#include "policy/readers.h"

namespace devgate {
namespace {

constexpr uint64_t kMaxDeviceName = 256;

class IoctlReader {
 public:
  IoctlReader(const Value& table, const Profile& profile) : table_(table), profile_(profile) {}

  Result<Ioctl> read() && {
    TRY(table_.only_keys({"on", "request", "argument", "size", "max_size", "argsz", "blocking",
                          "owner_only", "effect", "returns", "field", "tail", "pointer", "dma_map",
                          "dma_unmap", "buffers", "output", "pin", "unpin"}));
    TRY(read_header());
    TRY(read_sizes());
    TRY(read_fields());
    if (table_.find("argsz") != nullptr)
      ioctl_.argsz = TRY(input_field(table_, "argsz", Use::kRewritten));
    for (const Value& tail : TRY(table_.entries_of("tail"))) TRY(read_tail(tail));
    for (const Value& pointer : TRY(table_.entries_of("pointer"))) TRY(read_pointer(pointer));
    if (const Value* map = table_.find("dma_map")) TRY(read_dma_map(*map));
    if (const Value* unmap = table_.find("dma_unmap")) TRY(read_dma_unmap(*unmap));
    if (const Value* buffers = table_.find("buffers")) TRY(read_buffers(*buffers));
    if (const Value* output = table_.find("output")) TRY(read_output(*output));
    if (const Value* pin = table_.find("pin")) ioctl_.pin = TRY(read_pinned_range(*pin));
    if (const Value* unpin = table_.find("unpin")) ioctl_.unpin = TRY(read_pinned_range(*unpin));
    TRY(check_consistency());
    return std::move(ioctl_);
  }

 private:
  Result<size_t> kind_named(const Value& name) const {
    return index_by_name(name, "descriptor", profile_.descriptors);
  }

  // The gate acts on what the caller put in a field, so the driver must not be given anything else
  // there: a field may be read for several purposes, or rewritten for one.
  enum class Use : uint8_t { kRead, kRewritten };

  Result<> claim(const Value& table, const Field& field, Use use = Use::kRewritten) {
    const auto [entry, first] = uses_.emplace(field.name, use);
    if (first || (use == Use::kRead && entry->second == Use::kRead)) return {};
    return table.fault(fmt::format("field '{}' has two roles", field.name));
  }

  Result<Field> input_field(const Value& table, std::string_view key, Use use = Use::kRead) {
    const Value& name = *TRY(table.at(key));
    if (!copies_in(ioctl_.argument)) return name.fault(R"(needs argument = "in" or "inout")");
    Field field = ioctl_.fields[TRY(index_by_name(name, "field", ioctl_.fields))];
    TRY(claim(table, field, use));
    return field;
  }

  Result<Field> address_field(const Value& table, std::string_view key) {
    Field field = TRY(input_field(table, key, Use::kRewritten));
    if (field.width != sizeof(uint64_t)) return table.fault("an address is a u64 field");
    return field;
  }

  Result<> read_header() {
    ioctl_.name = table_.key();
    ioctl_.on = TRY(kind_named(*TRY(table_.at("on"))));
    ioctl_.request = static_cast<uint32_t>(
        TRY(TRY(table_.at("request"))->number_up_to(std::numeric_limits<uint32_t>::max())));
    ioctl_.argument = TRY(TRY(table_.at("argument"))
                              ->one_of<Argument>({{"none", Argument::kNone},
                                                  {"value", Argument::kValue},
                                                  {"in", Argument::kIn},
                                                  {"out", Argument::kOut},
                                                  {"inout", Argument::kInOut},
                                                  {"device-name", Argument::kDeviceName}}));
    if (const Value* blocking = table_.find("blocking")) {
      ioctl_.blocking = TRY(blocking->one_of<Blocking>(
          {{"EINTR", Blocking::kFails}, {"ERESTARTSYS", Blocking::kRestarts}}));
    }
    ioctl_.owner_only = TRY(table_.flag("owner_only"));
    if (const Value* kind = table_.find("returns")) ioctl_.returns = TRY(kind_named(*kind));
    if (const Value* effect = table_.find("effect")) {
      ioctl_.effect = TRY(effect->one_of<Effect>({{"clear-dma", Effect::kClearDma},
                                                  {"attach", Effect::kAttach},
                                                  {"detach", Effect::kDetach},
                                                  {"allocate", Effect::kAllocate}}));
    }
    return {};
  }

  Result<> read_sizes() {
    if (copies_in(ioctl_.argument) || copies_out(ioctl_.argument)) {
      ioctl_.size = TRY(TRY(table_.at("size"))->number_up_to(kMaxArgumentBytes));
      if (ioctl_.size == 0) return table_.fault("the size is zero");
    } else if (const Value* size = table_.find("size")) {
      return size->fault("only a struct argument has a size");
    } else if (ioctl_.argument == Argument::kValue) {
      ioctl_.size = sizeof(uint64_t);
    }
    ioctl_.max_size = ioctl_.argument == Argument::kDeviceName ? kMaxDeviceName : ioctl_.size;
    if (const Value* max_size = table_.find("max_size")) {
      if (table_.find("argsz") == nullptr && table_.find("tail") == nullptr &&
          table_.find("output") == nullptr) {
        return max_size->fault("needs 'argsz', a tail or an output");
      }
      ioctl_.max_size = TRY(max_size->number_up_to(kMaxArgumentBytes));
      if (ioctl_.max_size < ioctl_.size) return max_size->fault("less than 'size'");
    }
    return {};
  }

  Result<std::optional<DescriptorIn>> read_descriptor_in(const Value& table) const {
    const Value* name = table.find("descriptor");
    if (name == nullptr) {
      if (const Value* optional = table.find("optional")) {
        return optional->fault("applies to descriptors only");
      }
      return std::nullopt;
    }
    if (ioctl_.argument == Argument::kOut) return name->fault("an output cannot name a descriptor");
    DescriptorIn descriptor;
    descriptor.optional = TRY(table.flag("optional"));
    if (TRY(name->text()) == "file") {
      descriptor.type = DescriptorIn::Type::kRegularFile;
    } else if (TRY(name->text()) != "eventfd") {
      descriptor.type = DescriptorIn::Type::kDeviceFile;
      descriptor.kind = TRY(kind_named(*name));
    }
    return descriptor;
  }

  Result<> read_field(const Value& table) {
    TRY(table.only_keys({"offset", "type", "descriptor", "optional", "zero", "region_offset"}));
    const Field field{table.key(), TRY(TRY(table.at("offset"))->number_up_to(kMaxArgumentBytes)),
                      TRY(TRY(table.at("type"))
                              ->one_of<size_t>({{"u8", 1}, {"u16", 2}, {"u32", 4}, {"u64", 8}}))};
    const Extent bytes{field.offset, field.offset + field.width};
    if (bytes.end > ioctl_.size) {
      return table.fault(fmt::format("lies outside the argument's {} bytes", ioctl_.size));
    }
    for (const Field& other : ioctl_.fields) {
      if (bytes.overlaps({other.offset, other.offset + other.width})) {
        return table.fault(fmt::format("overlaps field '{}'", other.name));
      }
    }
    ioctl_.fields.push_back(field);
    if (const auto descriptor = TRY(read_descriptor_in(table))) {
      if (field.width < sizeof(int)) return table.fault("a descriptor is a u32 or u64 field");
      TRY(claim(table, field));
      ioctl_.descriptors.push_back({field, *descriptor});
    }
    if (TRY(table.flag("zero"))) {
      TRY(claim(table, field));
      ioctl_.zeroed.push_back(field);
    }
    if (TRY(table.flag("region_offset"))) {
      if (field.width != sizeof(uint64_t)) return table.fault("an offset is a u64 field");
      TRY(claim(table, field));
      ioctl_.region_offsets.push_back(field);
    }
    return {};
  }

  Result<> read_fields() {
    for (const Value& table : TRY(table_.entries_of("field"))) TRY(read_field(table));
    std::ranges::sort(ioctl_.fields, {}, &Field::offset);
    if (ioctl_.argument != Argument::kValue) return {};
    if (ioctl_.fields.empty()) ioctl_.fields.push_back({"value", 0, sizeof(uint64_t)});
    if (ioctl_.fields[0].width != sizeof(uint64_t)) {
      return table_.fault("a by-value argument is one u64 field");
    }
    return {};
  }

  // Reads `flags = "FIELD"` with its bit, which come together or not at all.
  Result<> read_flag(const Value& table, std::string_view bit_key, std::optional<Field>& flags,
                     uint64_t& bit) {
    if (table.find("flags") == nullptr && table.find(bit_key) == nullptr) return {};
    const Field field = TRY(input_field(table, "flags"));
    bit = TRY(TRY(table.at(bit_key))->number_up_to(field.largest()));
    if (bit == 0) return table.fault(fmt::format("'{}' is zero", bit_key));
    flags = field;
    return {};
  }

  static Result<uint64_t> read_element_size(const Value& table) {
    const uint64_t size = TRY(TRY(table.at("element_size"))->number_up_to(kMaxArgumentBytes));
    if (size == 0) return table.fault("'element_size' is zero");
    return size;
  }

  Result<> read_tail(const Value& table) {
    TRY(table.only_keys({"flags", "flag", "count", "element_size", "descriptor", "optional"}));
    TRY(table_.at("max_size"));
    Tail tail;
    TRY(read_flag(table, "flag", tail.flags, tail.flag));
    tail.count = TRY(input_field(table, "count"));
    tail.element_size = TRY(read_element_size(table));
    tail.descriptor = TRY(read_descriptor_in(table));
    if (tail.descriptor && tail.element_size != sizeof(int)) {
      return table.fault("a descriptor has element_size = 4");
    }
    ioctl_.tails.push_back(std::move(tail));
    return {};
  }

  Result<> read_pointer(const Value& table) {
    TRY(table.only_keys({"address", "direction", "count", "bits", "element_size", "max_size"}));
    Pointer pointer;
    pointer.address = TRY(address_field(table, "address"));
    pointer.direction =
        TRY(TRY(table.at("direction"))
                ->one_of<Argument>(
                    {{"in", Argument::kIn}, {"out", Argument::kOut}, {"inout", Argument::kInOut}}));
    pointer.counts_bits = table.find("bits") != nullptr;
    if (pointer.counts_bits &&
        (table.find("count") != nullptr || table.find("element_size") != nullptr)) {
      return table.fault("'bits' takes the place of 'count' and 'element_size'");
    }
    pointer.element_size = pointer.counts_bits ? 1 : TRY(read_element_size(table));
    pointer.max_size = pointer.element_size;
    if (pointer.counts_bits || table.find("count") != nullptr ||
        table.find("max_size") != nullptr) {
      pointer.count = TRY(input_field(table, pointer.counts_bits ? "bits" : "count"));
      pointer.max_size = TRY(TRY(table.at("max_size"))->number_up_to(kMaxArgumentBytes));
    }
    ioctl_.pointers.push_back(std::move(pointer));
    return {};
  }

  Result<> read_dma_map(const Value& table) {
    TRY(table.only_keys({"host_address", "device_address", "size", "flags", "write_flag"}));
    DmaMap map;
    map.host_address = TRY(address_field(table, "host_address"));
    map.device_address = TRY(input_field(table, "device_address"));
    map.size = TRY(input_field(table, "size"));
    TRY(read_flag(table, "write_flag", map.flags, map.write_flag));
    ioctl_.dma_map = std::move(map);
    return {};
  }

  Result<> read_dma_unmap(const Value& table) {
    TRY(table.only_keys({"device_address", "size", "unit", "flags", "all_flag"}));
    DmaUnmap unmap;
    unmap.unit = TRY(TRY(table.at("unit"))
                         ->one_of<DmaUnmap::Unit>({{"pages", DmaUnmap::Unit::kPages},
                                                   {"mappings", DmaUnmap::Unit::kMappings}}));
    unmap.device_address = TRY(input_field(table, "device_address"));
    unmap.size = TRY(input_field(table, "size"));
    TRY(read_flag(table, "all_flag", unmap.flags, unmap.all_flag));
    ioctl_.dma_unmap = std::move(unmap);
    return {};
  }

  Result<> read_buffers(const Value& table) {
    TRY(table.only_keys({"offset", "count", "direction", "length", "device_offset"}));
    constexpr uint64_t kMostBuffers = 256;
    BufferArray array;
    array.offset = TRY(TRY(table.at("offset"))->number_up_to(kMaxArgumentBytes));
    array.count = TRY(TRY(table.at("count"))->number_up_to(kMostBuffers));
    array.direction = TRY(TRY(table.at("direction"))
                              ->one_of<Argument>({{"in", Argument::kIn}, {"out", Argument::kOut}}));
    array.length = TRY(input_field(table, "length", Use::kRewritten));
    array.device_offset = TRY(input_field(table, "device_offset", Use::kRewritten));
    const Extent bytes{array.offset, array.address(array.count).offset};
    const auto overlaps = [&](const Field& field) {
      return bytes.overlaps({field.offset, field.offset + field.width});
    };
    if (bytes.end > ioctl_.size || std::ranges::any_of(ioctl_.fields, overlaps)) {
      return table.fault("the addresses lie outside the argument, or on a field");
    }
    if (ioctl_.argument != Argument::kIn || ioctl_.blocking != Blocking::kNever ||
        ioctl_.changes_state() || table_.find("pin") != nullptr ||
        table_.find("unpin") != nullptr) {
      return table.fault(R"(needs argument = "in", and a request that can simply be repeated)");
    }
    ioctl_.buffers = std::move(array);
    return {};
  }

  Result<> read_output(const Value& table) {
    TRY(table.only_keys({"count", "element_size", "least"}));
    TRY(table_.at("max_size"));
    if (ioctl_.argument != Argument::kIn || ioctl_.argsz || !ioctl_.tails.empty()) {
      return table.fault(R"(needs argument = "in", and neither 'argsz' nor a tail)");
    }
    Output output;
    if (table.find("count") != nullptr)
      output.count = TRY(input_field(table, "count", Use::kRewritten));
    if (table.find("element_size") != nullptr) output.element_size = TRY(read_element_size(table));
    if (const Value* least = table.find("least")) {
      output.least = TRY(least->number_up_to(ioctl_.max_size - ioctl_.size));
      if (output.least % output.element_size != 0) return least->fault("not whole elements");
    }
    ioctl_.output = std::move(output);
    return {};
  }

  Result<PinnedRange> read_pinned_range(const Value& table) {
    TRY(table.only_keys({"address", "size", "flags", "read_only_flag"}));
    PinnedRange range;
    range.address = TRY(address_field(table, "address"));
    range.size = TRY(input_field(table, "size"));
    TRY(read_flag(table, "read_only_flag", range.flags, range.read_only_flag));
    return range;
  }

  Result<> check_consistency() const {
    const DescriptorKind& kind = profile_.descriptors[ioctl_.on];
    const bool uses_dma = ioctl_.dma_map || ioctl_.dma_unmap || ioctl_.effect == Effect::kClearDma;
    if (uses_dma && kind.dma_scope == DmaScope::kNone) {
      return table_.fault(fmt::format("descriptor '{}' has no 'dma_space'", kind.name));
    }
    if (ioctl_.dma_map && ioctl_.dma_unmap) return table_.fault("maps and unmaps at once");
    if ((ioctl_.pin || ioctl_.unpin) &&
        (uses_dma || ioctl_.returns || (ioctl_.pin && ioctl_.unpin))) {
      return table_.fault("a request that pins or unpins does nothing else");
    }
    if (ioctl_.dma_map && ioctl_.returns) return table_.fault("maps and returns a descriptor");
    if (ioctl_.owner_only && !kind.single_owner) {
      return table_.fault(fmt::format("descriptor '{}' has no 'single_owner'", kind.name));
    }
    if (ioctl_.effect == Effect::kAttach &&
        (ioctl_.descriptors.size() != 1 || ioctl_.descriptors[0].descriptor.optional ||
         ioctl_.descriptors[0].descriptor.type != DescriptorIn::Type::kDeviceFile)) {
      return table_.fault("'attach' needs exactly one field that names a descriptor of the driver");
    }
    if (kind.request_mask != ~uint32_t{0} &&
        (ioctl_.max_size != ioctl_.size || ioctl_.argsz || ioctl_.buffers)) {
      return table_.fault("with 'request_mask', the argument's size is the request's and no other");
    }
    if (profile_.executor && ioctl_.buffers) return table_.fault("an executor takes no 'buffers'");
    uint64_t total = ioctl_.max_size;
    for (const Pointer& pointer : ioctl_.pointers) total += pointer.max_size;
    if (total > kMaxArgumentBytes) {
      return table_.fault(fmt::format("can carry more than {} bytes", kMaxArgumentBytes));
    }
    return {};
  }

  const Value& table_;
  const Profile& profile_;
  Ioctl ioctl_;
  std::map<std::string, Use> uses_;
};

}  // namespace

Result<Ioctl> read_ioctl(const Value& table, const Profile& profile) {
  return IoctlReader(table, profile).read();
}

}  // namespace devgate
