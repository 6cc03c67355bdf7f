// What a step can do. One that has nothing to work on adds no line, and does not count.
#include "tests/programs/memory/probes.h"
#include "tests/programs/memory/sequence.h"

namespace sequences {
namespace {

// Debian 12's headers do not have these.
constexpr int kMadvCollapse = 25;
constexpr int kMadvGuardInstall = 102;
constexpr int kMadvGuardRemove = 103;

constexpr bool kGentle = true;
constexpr bool kRough = false;

int LockOnFault(const void* start, size_t size) { return mlock2(start, size, MLOCK_ONFAULT); }

const char* RemapOutcome(const void* result) { return Outcome(result == MAP_FAILED ? -1 : 0); }

template <typename... Arguments>
auto Do(void (Sequence::*method)(Arguments...), std::type_identity_t<Arguments>... arguments) {
  return [=](Sequence& sequence) { (sequence.*method)(arguments...); };
}

long DropPages(std::span<char> bytes, int advice, bool by_assembly) {
  return by_assembly ? pinning::CallByAssembly(SYS_madvise, bytes.data(), bytes.size(), advice)
                     : madvise(bytes.data(), bytes.size(), advice);
}

}  // namespace

const std::vector<Sequence::Operation>& Sequence::Operations() {
  using S = Sequence;
  static const std::vector<Operation> all = {
      {"pin", 20, kGentle, Do(&S::Pin)},
      {"unpin", 10, kGentle, Do(&S::Unpin)},
      {"store", 8, kRough, Do(&S::StoreAsProgram)},
      {"device-store", 8, kRough, Do(&S::StoreAsDevice)},

      {"MADV_DONTNEED", 3, kRough, Do(&S::Discard, MADV_DONTNEED)},
      {"MADV_DONTNEED_LOCKED", 1, kRough, Do(&S::Discard, MADV_DONTNEED_LOCKED)},
      {"MADV_REMOVE", 1, kRough, Do(&S::Discard, MADV_REMOVE)},
      {"MADV_GUARD_INSTALL", 1, kRough, Do(&S::Discard, kMadvGuardInstall)},
      {"MADV_GUARD_REMOVE", 2, kGentle, Do(&S::Advise, kMadvGuardRemove)},
      {"MADV_FREE", 2, kRough, Do(&S::Free)},
      {"MADV_COLLAPSE", 1, kGentle, Do(&S::Collapse)},
      {"MADV_DONTFORK", 1, kGentle, Do(&S::Advise, MADV_DONTFORK)},
      {"MADV_DOFORK", 1, kGentle, Do(&S::Advise, MADV_DOFORK)},
      {"MADV_WIPEONFORK", 1, kGentle, Do(&S::Advise, MADV_WIPEONFORK)},
      {"MADV_KEEPONFORK", 1, kGentle, Do(&S::Advise, MADV_KEEPONFORK)},
      {"MADV_DONTDUMP", 1, kGentle, Do(&S::Advise, MADV_DONTDUMP)},
      {"MADV_DODUMP", 1, kGentle, Do(&S::Advise, MADV_DODUMP)},
      {"MADV_HUGEPAGE", 1, kGentle, Do(&S::Advise, MADV_HUGEPAGE)},
      {"MADV_NOHUGEPAGE", 1, kGentle, Do(&S::Advise, MADV_NOHUGEPAGE)},
      {"MADV_MERGEABLE", 1, kGentle, Do(&S::Advise, MADV_MERGEABLE)},
      {"MADV_UNMERGEABLE", 1, kGentle, Do(&S::Advise, MADV_UNMERGEABLE)},
      {"MADV_COLD", 1, kGentle, Do(&S::Advise, MADV_COLD)},
      {"MADV_PAGEOUT", 1, kGentle, Do(&S::Advise, MADV_PAGEOUT)},
      {"MADV_POPULATE_READ", 1, kGentle, Do(&S::Advise, MADV_POPULATE_READ)},
      {"MADV_POPULATE_WRITE", 1, kGentle, Do(&S::Advise, MADV_POPULATE_WRITE)},
      {"MADV_NORMAL", 1, kGentle, Do(&S::Advise, MADV_NORMAL)},
      {"MADV_RANDOM", 1, kGentle, Do(&S::Advise, MADV_RANDOM)},
      {"MADV_SEQUENTIAL", 1, kGentle, Do(&S::Advise, MADV_SEQUENTIAL)},
      {"MADV_WILLNEED", 1, kGentle, Do(&S::Advise, MADV_WILLNEED)},

      {"mlock", 3, kGentle, Do(&S::Lock, mlock)},
      {"mlock2", 1, kGentle, Do(&S::Lock, LockOnFault)},
      {"munlock", 2, kGentle, Do(&S::Lock, munlock)},
      {"mprotect", 4, kRough, Do(&S::Protect)},
      {"munmap", 1, kRough, Do(&S::Unmap)},
      {"mmap", 3, kRough, Do(&S::MapOver)},
      {"mremap-grow", 3, kRough, Do(&S::Resize, true)},
      {"mremap-shrink", 1, kRough, Do(&S::Resize, false)},
      {"mremap-move", 2, kRough, Do(&S::MoveAnywhere, 0)},
      {"mremap-fixed", 3, kRough, Do(&S::Move, 0)},
      {"mremap-dontunmap", 1, kRough, Do(&S::MoveAnywhere, MREMAP_DONTUNMAP)},
      {"mremap-fixed-dontunmap", 1, kRough, Do(&S::Move, MREMAP_DONTUNMAP)},
      {"brk", 3, kRough, Do(&S::SetBreak), Kind::kHeap},
      {"grow-stack", 3, kGentle, Do(&S::GrowStack), Kind::kStack},
      {"write-file", 3, kRough, Do(&S::WriteFile), Kind::kMemfd},

      {"fork", 2, kGentle, Do(&S::StartChild, ByFork)},
      {"_Fork", 1, kGentle, Do(&S::StartChild, ByForkWithoutHandlers)},
      {"clone", 1, kGentle, Do(&S::StartChild, ByCloneOnNewStack)},
      {"SYS_fork", 1, kGentle, Do(&S::StartChild, BySysFork)},
      {"SYS_clone", 1, kGentle, Do(&S::StartChild, BySysClone)},
      {"SYS_clone3", 1, kGentle, Do(&S::StartChild, BySysClone3)},
      {"vfork", 1, kGentle, Do(&S::RunChildInPlace, ByVfork)},
      {"clone-vm", 1, kGentle, Do(&S::RunChildInPlace, ByCloneSharingMemory)},
      {"posix_spawn", 1, kGentle, Do(&S::RunChildInPlace, BySpawn)},

      {"sibling-stores", 4, kRough, Do(&S::StoreMeanwhile)},
      {"sibling-reads", 2, kRough, Do(&S::Block, BlockedSibling::Call::kRead)},
      {"sibling-writes", 2, kRough, Do(&S::Block, BlockedSibling::Call::kWrite)},
  };
  return all;
}

void Sequence::Pin() {
  if (pins_.size() == kMostPins) return;
  const Slots slots = AnySlots();
  Begin(slots);
  const auto pin = device_.TryPin(range_.Bytes(slots));
  if (pin) pins_.push_back({*pin, slots, slots.mask()});
  End(pin ? "ok" : "refused");  // Each driver has its own errno for this.
}

void Sequence::Unpin() {
  if (pins_.empty()) return;
  const auto live = pins_.begin() + static_cast<ptrdiff_t>(Below(pins_.size()));
  LookAsDevice(*live);
  Begin(live->slots);
  device_.Unpin(live->pin);
  pins_.erase(live);
  End("ok");
}

void Sequence::StoreAsProgram() {
  const Slots slots = AnySlots();
  Begin(slots);
  const size_t stored = Store(range_, slots, AnyByte());
  End(stored == slots.count ? "ok" : "only " + std::to_string(stored));
}

void Sequence::StoreAsDevice() {
  if (pins_.empty()) return;
  const LivePin& live = pins_[Below(pins_.size())];
  const Slots slots = AnySlots(live.slots);
  const size_t size = range_.slot_size();
  for (size_t index = 0; index < slots.count; ++index) {
    std::ranges::fill(scratch_.subspan(index * size, size), AnyByte());
  }
  Begin(slots, " of " + live.slots.name());
  const size_t offset = (slots.first - live.slots.first) * size;
  device_.Write(live.pin, offset, scratch_.first(slots.count * size));
  End("ok");
}

void Sequence::Advise(int advice) {
  const Slots slots = AnySlots();
  Begin(slots);
  End(Outcome(madvise(range_.At(slots.first), range_.Bytes(slots).size(), advice)));
}

void Sequence::Discard(int advice) {
  const Slots slots = AnySlots();
  Begin(slots);
  const bool may_bypass = advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED;
  End(Outcome(DropPages(range_.Bytes(slots), advice, may_bypass && slots.first % 2 == 1)));
  Detach(slots);
}

// The kernel may drop a freed page at any time until the next store, so that store comes at once.
void Sequence::Free() {
  Slots slots = AnySlots();
  size_t writable = 0;
  while (writable < slots.count && IsWritable(range_, slots.first + writable)) ++writable;
  if (writable == 0) return;
  slots.count = writable;
  const auto bytes = range_.Bytes(slots);
  Begin(slots);
  End(Outcome(DropPages(bytes, MADV_FREE, slots.first % 2 == 1)));
  std::ranges::fill(bytes, AnyByte());
}

// Whether a huge page can be had, and the small ones given up, depends on the moment. Pinned
// pages are never collapsed, and in a sandbox they split the area, which then gives EINVAL.
void Sequence::Collapse() {
  const Slots slots = AnySlots();
  Begin(slots);
  const int result = madvise(range_.At(slots.first), range_.Bytes(slots).size(), kMadvCollapse);
  const bool was_tried = result == 0 || errno == EAGAIN || errno == EBUSY || errno == ENOMEM ||
                         (errno == EINVAL && !pins_.empty());
  End(was_tried && range_.kind() == Kind::kThp ? "ok, or not now" : Outcome(result));
}

void Sequence::Lock(int (*call)(const void*, size_t)) {
  const Slots slots = AnySlots();
  Begin(slots);
  End(Outcome(call(range_.At(slots.first), range_.Bytes(slots).size())));
}

void Sequence::Protect() {
  constexpr std::array<std::pair<const char*, int>, 6> kRights = {{
      {" ---", PROT_NONE},
      {" r--", PROT_READ},
      {" rwx", PROT_READ | PROT_WRITE | PROT_EXEC},
      {" rw-", PROT_READ | PROT_WRITE},
      {" rw-", PROT_READ | PROT_WRITE},
      {" rw-", PROT_READ | PROT_WRITE},
  }};
  const Slots slots = AnySlots();
  const auto [name, rights] = kRights.at(Below(kRights.size()));
  Begin(slots, name);
  End(Outcome(mprotect(range_.At(slots.first), range_.Bytes(slots).size(), rights)));
}

void Sequence::Unmap() {
  const Slots slots = AnySlots(AnySlots());
  Begin(slots);
  End(Outcome(munmap(range_.At(slots.first), range_.Bytes(slots).size())));
  Detach(slots);
}

void Sequence::MapOver() {
  const Slots slots = AnySlots();
  const bool is_plain = Below(4) == 0;
  Begin(slots, is_plain ? " anonymous" : "");
  End(Outcome(is_plain ? range_.MapAnonymous(slots) : range_.MapOwnKind(slots)));
  Detach(slots);
}

void Sequence::Resize(bool grow) {
  const Slots large = AnySlots();
  if (large.count == 1) return;
  const Slots small{large.first, 1 + Below(large.count - 1)};
  const Slots rest{small.end(), large.count - small.count};
  // Growth in place needs a hole, which chance seldom provides.
  const bool makes_room = grow && Below(4) != 0;
  const auto [from, to] = grow ? std::pair(small, large) : std::pair(large, small);
  Begin(from, " to " + to.name() + (makes_room ? " after munmap" : ""));
  if (makes_room) Check(munmap(range_.At(rest.first), range_.Bytes(rest).size()), "munmap");
  End(RemapOutcome(
      mremap(range_.At(from.first), range_.Bytes(from).size(), range_.Bytes(to).size(), 0)));
  Detach(rest);
}

void Sequence::Move(int flags) {
  const Slots from = AnySlots(AnySlots());
  Slots to = AnySlots(AnySlots());
  if ((flags & MREMAP_DONTUNMAP) != 0 || Below(2) == 0) {
    to = {Below(range_.all().count - from.count + 1), from.count};
  }
  Begin(from, " to " + to.name());
  End(RemapOutcome(mremap(range_.At(from.first), range_.Bytes(from).size(), range_.Bytes(to).size(),
                          flags | MREMAP_MAYMOVE | MREMAP_FIXED, range_.At(to.first))));
  Detach(from);
  Detach(to);
}

// The kernel chooses the address, and a second call brings the memory back into the range.
void Sequence::MoveAnywhere(int flags) {
  const Slots from = AnySlots(AnySlots());
  const size_t room = range_.all().end() - from.end();
  const size_t count = from.count + (flags == 0 ? std::min(room, 1 + Below(3)) : 0);
  const Slots to{Below(range_.all().count - count + 1), count};
  const size_t size = range_.Bytes(to).size();
  Begin(from, " by way of anywhere to " + to.name());
  void* moved = mremap(range_.At(from.first), range_.Bytes(from).size(), size,
                       flags | MREMAP_MAYMOVE, nullptr);
  if (moved == range_.At(from.first)) {
    End("in place");
  } else if (moved == MAP_FAILED) {
    End(RemapOutcome(moved));
  } else {
    const void* back =
        mremap(moved, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, range_.At(to.first));
    End(back == MAP_FAILED ? std::string("no way back: ") + RemapOutcome(back) : "ok");
    Detach(from);
    Detach(to);
  }
}

void Sequence::SetBreak() {
  const size_t first = Below(range_.all().count);
  const Slots above{first, range_.all().count - first};
  const bool is_full = Below(3) == 0;
  Begin(above, is_full ? " inside" : " outside");
  End(Outcome(brk(range_.At(is_full ? above.end() : above.first))));
  if (!is_full) Detach(above);
}

void Sequence::GrowStack() {
  Begin(range_.all());
  const int number = TryStore(range_.NextStackPage());
  End(number == 0 ? "ok" : sigabbrev_np(number));
}

void Sequence::WriteFile() {
  const Slots slots = AnySlots();
  Begin(slots);
  range_.FillFile(slots, AnyByte());
  End("ok");
}

// The child waits while later steps run. So it shares pages with the parent meanwhile, and shows
// whether its copy is of the moment of the fork.
void Sequence::StartChild(Starter start) {
  FinishChild();
  auto child = std::make_unique<WaitingChild>();
  const char value = AnyByte();
  Begin(range_.all());
  child->id = start([&] {
    eventfd_t count = 0;
    Check(eventfd_read(child->go.get(), &count), "eventfd_read");
    Look(range_, "the child", transcript_);
    Store(range_, range_.all(), value);
  });
  End(Outcome(child->id));
  if (child->id > 0) child_ = std::move(child);
}

void Sequence::FinishChild() {
  if (!child_) return;
  Check(eventfd_write(child_->go.get(), 1), "eventfd_write");
  const int status = Reap(child_->id);
  child_.reset();
  transcript_.Add("  the child stores, and ends with ", status, "\n");
  LookAsProgram();
}

void Sequence::RunChildInPlace(Starter start) {
  const Slots slots = AnySlots();
  const char value = AnyByte();
  Begin(range_.all(), " storing into " + slots.name());
  const pid_t child = start([&] { Store(range_, slots, value); });
  const std::string outcome = Outcome(child);
  const int status = child > 0 ? Reap(child) : 0;
  End(status == 0 ? outcome : "the child ends with " + std::to_string(status));
}

void Sequence::StoreMeanwhile() {
  Begin(range_.all());
  StoringSibling sibling(range_);
  End("ok");
  for (size_t steps = 1 + Below(3); steps > 0; --steps) Step(/*gently=*/true);
  const size_t wrong = sibling.Finish();
  transcript_.Add("  the sibling stops, with stores lost in ", wrong, " slots\n");
}

void Sequence::Block(BlockedSibling::Call call) {
  Unblock();
  const Slots slots = AnySlots();
  const auto bytes = range_.Bytes(slots);
  const size_t most = (call == BlockedSibling::Call::kRead ? 8 : 80) * kPage;
  Begin(slots);
  blocked_ = std::make_unique<BlockedSibling>(call, bytes.first(std::min(bytes.size(), most)));
  End(blocked_->is_blocked() ? "ok" : "did not block");
}

void Sequence::Unblock() {
  if (!blocked_) return;
  blocked_->Finish(AnyByte(), transcript_);
  blocked_.reset();
}

}  // namespace sequences
