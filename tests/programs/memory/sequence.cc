#include "tests/programs/memory/sequence.h"

#include "tests/programs/memory/areas.h"
#include "tests/programs/memory/probes.h"

namespace sequences {
namespace {

bool MakesMappings(std::string_view name) {
  return name == "mmap" || name == "brk" || name.starts_with("mremap");
}

}  // namespace

std::vector<std::string> Sequence::OperationNames() {
  std::vector<std::string> names;
  for (const Operation& operation : Operations()) names.push_back(operation.name);
  return names;
}

void Sequence::Run(size_t steps, const std::set<std::string>& left_out) {
  ChooseOperations(left_out);
  // A look touches every page, which would hide mistakes with untouched ones. So some seeds
  // seldom look, and some pages start untouched.
  const size_t steps_per_look = std::array<size_t, 4>{1, 1, 3, 10}.at(Below(4));
  const Slots filled = AnySlots();
  Store(range_, filled, AnyByte());
  while (step_ < steps) {
    Step(/*gently=*/false);
    if (Below(steps_per_look) == 0) {
      LookAsProgram();
      if (!pins_.empty()) LookAsDevice(pins_[Below(pins_.size())]);
    }
    if (child_ && Below(4) == 0) FinishChild();
    if (blocked_ && Below(6) == 0) Unblock();
  }
  Conclude();
}

// Short runs are the likeliest, because most calls fail on a run that is not all alike.
Slots Sequence::AnySlots(Slots within) {
  if (Below(10) == 0) return within;
  const size_t longest = Below(2) == 0 ? within.count : (within.count + 3) / 4;
  const size_t count = 1 + Below(longest);
  return {within.first + Below(within.count - count + 1), count};
}

Slots Sequence::AnySlots() {
  const bool aims_at_pin = !pins_.empty() && Below(3) == 0;
  return AnySlots(aims_at_pin ? pins_[Below(pins_.size())].slots : range_.all());
}

// A seed uses only some of the operations. With all of them, the range would always be in pieces.
void Sequence::ChooseOperations(const std::set<std::string>& left_out) {
  const std::set<std::string> in_every_seed = {"pin", "unpin", "store", "device-store"};
  const size_t one_in = 1 + Below(4);
  const bool may_map = Below(4) != 0;  // Only a seed that does not can compare how areas merge.
  for (const Operation& operation : Operations()) {
    if (!may_map && MakesMappings(operation.name)) continue;
    const bool is_basic = in_every_seed.contains(operation.name);
    const bool is_chosen = Below(one_in) == 0 || is_basic;
    const bool applies = operation.only_for.value_or(range_.kind()) == range_.kind();
    if (is_chosen && applies && !left_out.contains(operation.name)) {
      // The fewer are chosen, the more each one weighs, so the basic ones keep their share.
      choices_.insert(choices_.end(), operation.weight * (is_basic ? 1 : one_in), &operation);
    }
  }
}

void Sequence::Step(bool gently) {
  const Operation* operation = nullptr;
  while (operation == nullptr || (gently && !operation->is_gentle)) {
    operation = choices_[Below(choices_.size())];
  }
  current_ = operation->name;
  operation->run(*this);
}

// The line is begun before the call, so that it names a call that crashes or hangs.
void Sequence::Begin(Slots slots, const std::string& details) {
  const bool is_pinned = std::ranges::any_of(
      pins_, [&](const LivePin& live) { return (live.attached & slots.mask()) != 0; });
  has_pinned_ = has_pinned_ || current_ == "pin";
  has_mapped_since_ = has_mapped_since_ || (has_pinned_ && MakesMappings(current_));
  transcript_.Add("step ", ++step_, ": ", current_, " ", slots.name(), details,
                  is_pinned ? " (pinned)" : "", " = ");
}

void Sequence::End(std::string_view outcome) { transcript_.Add(outcome, "\n"); }

void Sequence::Detach(Slots slots) {
  for (LivePin& live : pins_) live.attached &= ~slots.mask();
}

void Sequence::LookAsProgram() { Look(range_, "the program", transcript_); }

void Sequence::LookAsDevice(const LivePin& live) {
  const auto copy = scratch_.first(live.pin.memory.size());
  device_.Read(live.pin, 0, copy);
  transcript_.Add("  the device sees in ", live.slots.name());
  LookAtCopy(copy, range_.slot_size(), transcript_);
}

// Once nothing is pinned and the process has forked, no trace of the pins may be left.
void Sequence::Conclude() {
  transcript_.Add("conclusion\n");
  Unblock();
  FinishChild();
  current_ = "unpin";
  while (!pins_.empty()) Unpin();
  // A fork gives nothing back if all that was pinned has MADV_DONTFORK.
  device_.Unpin(device_.PinMemory(Map(kPage)));
  current_ = "fork";
  StartChild(ByFork);
  FinishChild();
  DescribeAreas(range_, !has_mapped_since_, transcript_);

  // The kernel joins areas that have become alike, unless something else keeps them apart.
  transcript_.Add("the slots are made alike\n");
  for (size_t slot = 0; slot < range_.all().count; ++slot) {
    const auto bytes = range_.Bytes({slot, 1});
    mprotect(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE);
  }
  const auto bytes = range_.Bytes(range_.all());
  munlockall();
  for (const int advice : {MADV_NORMAL, MADV_DOFORK, MADV_KEEPONFORK, MADV_DODUMP, MADV_UNMERGEABLE,
                           MADV_NOHUGEPAGE}) {
    madvise(bytes.data(), bytes.size(), advice);
  }
  DescribeAreas(range_, !has_mapped_since_, transcript_);
  current_ = "grow-stack";
  GrowStack();
  LookAsProgram();
}

}  // namespace sequences
