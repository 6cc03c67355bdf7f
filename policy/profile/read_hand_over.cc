#include <fmt/core.h>

#include <set>

#include "policy/profile/readers.h"

namespace devgate::policy {
namespace {

class StepReader {
 public:
  explicit StepReader(const Profile& profile) : profile_(profile) {}

  Result<HandOverStep> read(const Value& table) {
    if (table.find("routine") != nullptr) return read_routine(table);
    HandOverStep step = TRY(table.find("open") != nullptr ? read_open(table) : read_call(table));
    if (const Value* name = table.find("in_use")) step.in_use = TRY(name->errno_name());
    if (const Value* name = table.find("tolerate")) step.tolerated = TRY(name->errno_name());
    return step;
  }

 private:
  Result<HandOverStep> read_routine(const Value& table) const {
    TRY(table.only_keys({"routine", "ioctls"}));
    HandOverStep step;
    step.name = step.routine = TRY(table.find("routine")->text());
    for (const Value& name : TRY(TRY(table.at("ioctls"))->items())) {
      step.routine_ioctls.push_back(TRY(index_by_name(name, "ioctl", profile_.ioctls)));
    }
    return step;
  }

  Result<HandOverStep> read_open(const Value& table) {
    TRY(table.only_keys({"open", "in_use"}));
    const size_t index = TRY(index_by_name(*table.find("open"), "node", profile_.nodes));
    open_kinds_.insert(profile_.nodes[index].descriptor);
    return HandOverStep{.name = "open " + profile_.nodes[index].name, .node = index};
  }

  Result<HandOverStep> read_call(const Value& table) {
    TRY(table.only_keys({"ioctl", "set", "in_use", "tolerate"}));
    const Value& name = *TRY(table.at("ioctl"));
    const Ioctl& ioctl = profile_.ioctls[TRY(index_by_name(name, "ioctl", profile_.ioctls))];
    if (!ioctl.tails.empty() || !ioctl.pointers.empty() || ioctl.dma_map || ioctl.output ||
        ioctl.pin || ioctl.buffers) {
      return name.fault("a step can pass no array, nested buffer or DMA memory");
    }
    if (ioctl.selected || ioctl.status || ioctl.returned_in)
      return name.fault("a step can use no case, status field or 'returned_in'");
    TRY(require_open(name, ioctl.on));
    for (const auto& [field, descriptor] : ioctl.descriptors) {
      if (descriptor.type != DescriptorIn::Type::kDeviceFile) {
        return name.fault(fmt::format("a step has no descriptor to put in '{}'", field.name));
      }
      TRY(require_open(name, descriptor.kind));
    }
    if (ioctl.returns) {
      if (const Value* errno_name = table.find("tolerate")) {
        return errno_name->fault("later steps need the descriptor that this one returns");
      }
      open_kinds_.insert(*ioctl.returns);
    }

    HandOverStep step{.name = ioctl.name, .ioctl = ioctl.index};
    for (const Value& value : TRY(table.entries_of("set"))) {
      const auto field = std::ranges::find(ioctl.fields, value.key(), &Field::name);
      if (field == ioctl.fields.end()) return value.fault(ioctl.name + " has no such field");
      step.values.emplace_back(*field, TRY(value.number_up_to(field->largest())));
    }
    return step;
  }

  Result<> require_open(const Value& place, size_t kind) const {
    if (open_kinds_.contains(kind)) return {};
    return place.fault(
        fmt::format("no earlier step opens a '{}' descriptor", profile_.descriptors[kind].name));
  }

  const Profile& profile_;
  std::set<size_t> open_kinds_;
};

}  // namespace

Result<HandOver> read_hand_over(const Value& table, const Profile& profile) {
  TRY(table.only_keys({"steps", "memory", "linked", "shared_with_host"}));
  using enum HandOver::Memory;
  HandOver hand_over;
  hand_over.linked = TRY(table.flag("linked"));
  hand_over.shared_with_host = TRY(table.flag("shared_with_host"));
  if (const Value* steps = table.find("steps")) {
    StepReader reader(profile);
    for (const Value& step : TRY(steps->items())) hand_over.steps.push_back(TRY(reader.read(step)));
  }
  if (const Value* memory = table.find("memory")) {
    hand_over.memory = TRY(memory->one_of<HandOver::Memory>(
        {{"unproven", kUnproven}, {"cleared", kCleared}, {"none", kNone}}));
    if (hand_over.memory == kCleared && hand_over.steps.empty()) {
      return memory->fault("the hand-over has no steps that could clear the memory");
    }
  }
  return hand_over;
}

}  // namespace devgate::policy
