#include <fmt/core.h>
#include <linux/ioctl.h>

#include <algorithm>
#include <limits>

#include "policy/profile/readers.h"
#include "policy/profile/struct_reader.h"

namespace devgate::policy {
namespace {

constexpr uint64_t kMaxDeviceName = 256;

Result<Effect> read_effect(const Value& value) {
  return value.one_of<Effect>({{"clear-dma", Effect::kClearDma},
                               {"attach", Effect::kAttach},
                               {"detach", Effect::kDetach},
                               {"allocate", Effect::kAllocate}});
}

class IoctlReader {
 public:
  IoctlReader(const Value& table, Structs& structs)
      : table_(table), structs_(structs), profile_(structs.profile()) {}

  Result<Ioctl> read() && {
    TRY(table_.only_keys({"on",        "request",      "argument", "size",       "max_size",
                          "argsz",     "blocking",     "effect",   "returns",    "returned_in",
                          "field",     "tail",         "pointer",  "dma_map",    "buffers",
                          "dma_unmap", "output",       "pin",      "owner_only", "unpin",
                          "struct",    "element_size", "select",   "case",       "status"}));
    TRY(read_header());
    const Value* name = table_.find("struct");
    const Value* named = name == nullptr ? nullptr : TRY(structs_.table_named(*name));
    TRY(read_sizes(named));
    fields_ = std::make_unique<StructReader>(structs_, ioctl_, ioctl_.argument);
    TRY(read_fields(named));
    if (table_.find("argsz") != nullptr)
      ioctl_.argsz = TRY(fields_->input_field(table_, "argsz", Use::kRewritten));
    if (table_.find("select") != nullptr || table_.find("case") != nullptr)
      ioctl_.select = TRY(fields_->input_field(table_, "select"));
    for (const Value& tail : TRY(table_.entries_of("tail"))) TRY(read_tail(tail));
    if (named != nullptr) TRY(fields_->read_pointers(*named));
    TRY(fields_->read_pointers(table_, ioctl_.select.has_value()));
    TRY(read_results());
    TRY(read_memory_use());
    TRY(check_consistency());
    if (!ioctl_.select) TRY(add_nested_fields(table_, ioctl_));
    return std::move(ioctl_);
  }

 private:
  using Use = StructReader::Use;

  Result<size_t> kind_named(const Value& name) const {
    return index_by_name(name, "descriptor", profile_.descriptors);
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
    if (const Value* effect = table_.find("effect")) ioctl_.effect = TRY(read_effect(*effect));
    return {};
  }

  Result<> read_sizes(const Value* named) {
    if (named != nullptr && table_.find("size") != nullptr)
      return table_.fault("give either 'struct' or 'size'");
    const Value& sized = named == nullptr ? table_ : *named;
    if (copies_in(ioctl_.argument) || copies_out(ioctl_.argument)) {
      ioctl_.size = TRY(TRY(sized.at("size"))->number_up_to(kMaxArgumentBytes));
      if (ioctl_.size == 0) return table_.fault("the size is zero");
    } else if (const Value* size = sized.find("size")) {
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
      if (ioctl_.max_size < ioctl_.size) return max_size->fault("must not be less than 'size'");
    }
    if (table_.find("element_size") != nullptr)
      ioctl_.element_size = TRY(read_element_size(table_));
    return {};
  }

  Result<> read_fields(const Value* named) {
    if (named != nullptr) TRY(fields_->read_fields(*named));
    TRY(fields_->read_fields(table_));
    ioctl_.region_offsets = fields_->region_offsets();
    if (ioctl_.argument != Argument::kValue) return {};
    if (ioctl_.fields.empty()) ioctl_.fields.push_back({"value", 0, sizeof(uint64_t)});
    if (ioctl_.fields[0].width != sizeof(uint64_t)) {
      return table_.fault("a by-value argument is one u64 field");
    }
    return {};
  }

  // Reads `flags = "FIELD"` and its bit. A table must have both or neither.
  Result<> read_flag(const Value& table, std::string_view bit_key, std::optional<Field>& flags,
                     uint64_t& bit) {
    if (table.find("flags") == nullptr && table.find(bit_key) == nullptr) return {};
    const Field field = TRY(fields_->input_field(table, "flags"));
    bit = TRY(TRY(table.at(bit_key))->number_up_to(field.largest()));
    if (bit == 0) return table.fault(fmt::format("'{}' is zero", bit_key));
    flags = field;
    return {};
  }

  Result<> read_tail(const Value& table) {
    TRY(table.only_keys({"flags", "flag", "count", "element_size", "descriptor", "optional"}));
    TRY(table_.at("max_size"));
    Tail tail;
    TRY(read_flag(table, "flag", tail.flags, tail.flag));
    tail.count = TRY(fields_->input_field(table, "count"));
    tail.element_size = TRY(read_element_size(table));
    tail.descriptor = TRY(fields_->read_descriptor_in(table));
    if (tail.descriptor && tail.element_size != sizeof(int)) {
      return table.fault("a descriptor has element_size = 4");
    }
    ioctl_.tails.push_back(std::move(tail));
    return {};
  }

  Result<Field> output_field(const Value& name) {
    if (!copies_out(ioctl_.argument)) return name.fault(R"(needs argument = "out" or "inout")");
    Field field = TRY(fields_->field(name));
    if (field.width < sizeof(int)) return name.fault("expected a u32 or u64 field");
    TRY(fields_->claim(name, field));
    return field;
  }

  Result<> read_results() {
    if (const Value* name = table_.find("returned_in")) {
      TRY(table_.at("returns"));
      ioctl_.returned_in = TRY(output_field(*name));
    }
    const Value* status = table_.find("status");
    if (status == nullptr) return {};
    TRY(status->only_keys({"field", "refused"}));
    ioctl_.status = {TRY(output_field(*TRY(status->at("field")))),
                     TRY(read_status(*TRY(status->at("refused"))))};
    return {};
  }

  Result<> read_memory_use() {
    if (const Value* map = table_.find("dma_map")) TRY(read_dma_map(*map));
    if (const Value* unmap = table_.find("dma_unmap")) TRY(read_dma_unmap(*unmap));
    if (const Value* buffers = table_.find("buffers")) TRY(read_buffers(*buffers));
    if (const Value* output = table_.find("output")) TRY(read_output(*output));
    if (const Value* pin = table_.find("pin")) ioctl_.pin = TRY(read_pinned_range(*pin));
    if (const Value* unpin = table_.find("unpin")) ioctl_.unpin = TRY(read_pinned_range(*unpin));
    return {};
  }

  Result<> read_dma_map(const Value& table) {
    TRY(table.only_keys({"host_address", "device_address", "size", "flags", "write_flag"}));
    DmaMap map;
    map.host_address = TRY(fields_->address_field(table, "host_address"));
    map.device_address = TRY(fields_->input_field(table, "device_address"));
    map.size = TRY(fields_->input_field(table, "size"));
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
    unmap.device_address = TRY(fields_->input_field(table, "device_address"));
    unmap.size = TRY(fields_->input_field(table, "size"));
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
    array.length = TRY(fields_->input_field(table, "length", Use::kRewritten));
    array.device_offset = TRY(fields_->input_field(table, "device_offset", Use::kRewritten));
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
      output.count = TRY(fields_->input_field(table, "count", Use::kRewritten));
    if (table.find("element_size") != nullptr) output.element_size = TRY(read_element_size(table));
    if (const Value* least = table.find("least")) {
      output.least = TRY(least->number_up_to(ioctl_.max_size - ioctl_.size));
      if (output.least % output.element_size != 0)
        return least->fault("must be a whole number of elements");
    }
    ioctl_.output = std::move(output);
    return {};
  }

  Result<PinnedRange> read_pinned_range(const Value& table) {
    TRY(table.only_keys({"address", "size", "flags", "read_only_flag"}));
    PinnedRange range;
    range.address = TRY(fields_->address_field(table, "address"));
    range.size = TRY(fields_->input_field(table, "size"));
    TRY(read_flag(table, "read_only_flag", range.flags, range.read_only_flag));
    return range;
  }

  Result<> check_consistency() const {
    const DescriptorKind& kind = profile_.descriptors[ioctl_.on];
    const bool uses_dma = ioctl_.dma_map || ioctl_.dma_unmap || ioctl_.effect == Effect::kClearDma;
    if (uses_dma && kind.dma_scope == DmaScope::kNone) {
      return table_.fault(fmt::format("descriptor '{}' has no 'dma_space'", kind.name));
    }
    if (ioctl_.dma_map && ioctl_.dma_unmap)
      return table_.fault("a request cannot both map and unmap");
    if ((ioctl_.pin || ioctl_.unpin) &&
        (uses_dma || ioctl_.returns || (ioctl_.pin && ioctl_.unpin))) {
      return table_.fault("a request that pins or unpins does nothing else");
    }
    if (ioctl_.dma_map && ioctl_.returns)
      return table_.fault("a request cannot both map and return a descriptor");
    if (ioctl_.owner_only && !kind.single_owner) {
      return table_.fault(fmt::format("descriptor '{}' has no 'single_owner'", kind.name));
    }
    if (ioctl_.effect == Effect::kAttach &&
        (ioctl_.descriptors.size() != 1 || ioctl_.descriptors[0].descriptor.optional ||
         ioctl_.descriptors[0].descriptor.type != DescriptorIn::Type::kDeviceFile)) {
      return table_.fault("'attach' needs exactly one field that names a descriptor of the driver");
    }
    if (ioctl_.select && (uses_dma || ioctl_.pin || ioctl_.unpin || ioctl_.buffers))
      return table_.fault("a request with cases can use no DMA memory or 'buffers'");
    if (profile_.executor && ioctl_.buffers) return table_.fault("an executor takes no 'buffers'");
    return check_sizes(kind);
  }

  Result<> check_sizes(const DescriptorKind& kind) const {
    if (kind.request_mask != ~uint32_t{0} &&
        (ioctl_.max_size != ioctl_.size || ioctl_.argsz || ioctl_.buffers)) {
      return table_.fault("with 'request_mask', the argument's size is the request's and no other");
    }
    if (ioctl_.element_size != 0 &&
        (ioctl_.size % ioctl_.element_size != 0 || _IOC_SIZE(ioctl_.request) != ioctl_.size ||
         ioctl_.max_size != ioctl_.size || kind.request_mask != ~uint32_t{0} || ioctl_.select)) {
      return table_.fault("with 'element_size', the size is the request's and is whole elements");
    }
    uint64_t total = ioctl_.max_size;
    for (const Pointer& pointer : ioctl_.pointers) total += pointer.max_size;
    if (total > kMaxArgumentBytes) {
      return table_.fault(fmt::format("can carry more than {} bytes", kMaxArgumentBytes));
    }
    return {};
  }

  const Value& table_;
  Structs& structs_;
  const Profile& profile_;
  Ioctl ioctl_;
  std::unique_ptr<StructReader> fields_;
};

// Gives the request's untyped pointer the type that the case names.
Result<> read_case_type(const Value& table, Structs& structs, Ioctl& ioctl) {
  const auto pointer = std::ranges::find(ioctl.pointers, 0U, &Pointer::element_size);
  const Value* name = table.find("to");
  const Value* size = table.find("size");
  if (pointer == ioctl.pointers.end()) {
    if (name == nullptr && size == nullptr) return {};
    return table.fault("the request has no pointer that lacks a type");
  }
  if ((name == nullptr) == (size == nullptr)) return table.fault("give either 'to' or 'size'");
  if (name != nullptr) pointer->to = TRY(structs.compile(*TRY(structs.table_named(*name))));
  pointer->max_size = pointer->element_size =
      name != nullptr ? pointer->to->size : TRY(size->number_up_to(kMaxArgumentBytes - ioctl.size));
  if (pointer->element_size > 0) return {};
  ioctl.zeroed.push_back(pointer->address);
  if (const std::optional<Field>& stated = pointer->size_field)
    ioctl.must_be_zero.push_back(*stated);
  ioctl.pointers.erase(pointer);
  return {};
}

}  // namespace

Result<uint32_t> read_status(const Value& value) {
  const uint64_t status = TRY(value.number_up_to(std::numeric_limits<uint32_t>::max()));
  if (status == 0) return value.fault("status 0 means success");
  return static_cast<uint32_t>(status);
}

Result<Ioctl> read_ioctl(const Value& table, Structs& structs) {
  return IoctlReader(table, structs).read();
}

Result<Ioctl> read_case(const Value& table, const Ioctl& request, const Field& select,
                        Structs& structs) {
  TRY(table.only_keys({"value", "to", "size", "zero", "effect"}));
  Ioctl ioctl = request;
  ioctl.name = table.key();
  ioctl.select.reset();
  ioctl.selected = {request.name, select,
                    TRY(TRY(table.at("value"))->number_up_to(select.largest()))};
  TRY(read_case_type(table, structs, ioctl));
  if (const Value* names = table.find("zero")) {
    for (const Value& name : TRY(names->items()))
      ioctl.zeroed.push_back(ioctl.fields[TRY(index_by_name(name, "field", ioctl.fields))]);
  }
  if (const Value* effect = table.find("effect"))
    ioctl.effect = TRY(effect->one_of<Effect>({{"allocate", Effect::kAllocate}}));
  TRY(add_nested_fields(table, ioctl));
  return ioctl;
}

}  // namespace devgate::policy
