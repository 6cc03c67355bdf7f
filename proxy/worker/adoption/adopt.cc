#include "proxy/worker/adoption/adopt.h"

#include <fmt/core.h>

#include <bit>

#include "proxy/worker/adoption/direct_io.h"
#include "proxy/worker/adoption/fetch_userfaultfd.h"
#include "proxy/worker/gate/request.h"

namespace devgate::adoption {
namespace {

// Bounds the extra memory during a copy, and what a partly freed buffer keeps allocated.
constexpr uint64_t kAdoptionUnit = uint64_t{16} << 20;
constexpr uint64_t kReadWriteProtection = PROT_READ | PROT_WRITE;

// Reading smaps takes time for every area below the wanted one, so a copy of that area is put here.
constexpr Extent kLowest{0x10000, 0x10000 + (2 * kPageSize)};

// Advice that acts on whatever is mapped at an address, by its name in VmFlags.
constexpr std::array<std::pair<std::string_view, int>, 5> kLastingAdvice{
    {{" dd", MADV_DONTDUMP},
     {" hg", MADV_HUGEPAGE},
     {" nh", MADV_NOHUGEPAGE},
     {" rr", MADV_RANDOM},
     {" sr", MADV_SEQUENTIAL}}};

template <class T>
Checked<T> step(SysResult<T> result, std::string_view what) {
  return gate::or_refuse(std::move(result), rules::kUnavailable, what);
}

tl::unexpected<Refusal> busy(Extent range, std::string_view cause) {
  return refuse(rules::kUnavailable.with(EBUSY),
                fmt::format("address={:#x} size={:#x} {}", range.start, range.length(), cause));
}

// The adoption of one piece. If it fails, the ranges that it reserved are unmapped.
class Adoption {
 public:
  Adoption(RemoteProcess& process, const os::Area& area, uint64_t page_size)
      : process_(process),
        thread_(process.thread()),
        range_(area.addresses),
        anonymous_(area.file.inode == 0),
        piece_{.addresses = range_, .page_size = page_size, .protection = area.protection()} {
    piece_.slot = process_.piece_table().watch().cover(range_);
  }
  Adoption(const Adoption&) = delete;
  Adoption& operator=(const Adoption&) = delete;

  ~Adoption() {
    for (const uint64_t start : {staging_, reserved_}) {
      if (start != 0) process_.post_unmap(at(start));
    }
    process_.piece_table().watch().uncover(piece_.slot);
  }

  // `details` describes the area, if known. Fails with ECANCELED if the pages cannot be moved.
  Checked<Piece> run(const std::optional<os::AreaDetails>& details, bool may_move_pages) {
    Charge area = TRY(process_.spaces().areas().take(1));
    const auto readable =
        thread_.post(SYS_madvise, {range_.start, range_.length(), MADV_POPULATE_READ});
    // A mapping that has never been written to would not merge with its neighbours again.
    thread_.then(SYS_madvise, {range_.start, kPageSize, MADV_POPULATE_WRITE});
    const auto asked = TRY(step(process_.ask_settings(range_), "reading its settings"));
    if (may_move_pages && anonymous_ && is_writable()) mover_.emplace(process_);
    const auto rooms = TRY(
        step(process_.reserve(mover_ ? 3 : 2, range_, piece_.page_size), "finding room for it"));
    reserved_ = rooms[0];
    staging_ = rooms[1];
    if (mover_) mover_->post_prepare(at(rooms[2]), piece_.protection);
    source_ = rooms.back();
    if (!readable.get()) {
      return refuse(rules::kBadAddress, fmt::format("address={:#x} size={:#x} cannot be read",
                                                    range_.start, range_.length()));
    }
    const Settings settings = TRY(step(process_.take_settings(asked), "reading its settings"));
    const Checked<> replaced =
        step(stage(std::move(area), settings), "making a memfd").and_then([&] {
          return replace();
        });
    mover_.reset();
    process_.post_lock(range_, settings);
    TRY(replaced);

    piece_.original = std::exchange(reserved_, 0);
    const auto known = details ? *details : details_of_original();
    if (known) carry_over(*known);
    process_.piece_table().add(piece_);
    report_discards(process_, range_);
    TRY(step(known, "reading its flags"));
    return piece_;
  }

 private:
  bool is_writable() const { return (piece_.protection & PROT_WRITE) != 0; }
  Extent at(uint64_t start) const { return {start, start + range_.length()}; }

  SysResult<> map_new_memfd(uint64_t page_size, Charge& area) {
    const bool huge = page_size != kPageSize;
    const unsigned flags =
        huge ? MFD_HUGETLB | low_word(as_register(std::countr_zero(page_size)) << MAP_HUGE_SHIFT)
             : 0;
    // A transparent huge page has to lie at the same place in the file as in memory.
    piece_.file_offset =
        huge || range_.length() < kTransparentHugePage ? 0 : range_.start % kTransparentHugePage;
    const uint64_t size = piece_.file_offset + range_.length();
    os::UniqueFd memfd = TRY(os::make_memfd("devgate-adopted", size, flags));
    const auto number = as_register(TRY(thread_.trapped().add_descriptor(memfd.get(), true)));
    const auto mapped =
        thread_.post(SYS_mmap, {staging_, range_.length(), kReadWriteProtection,
                                MAP_SHARED | MAP_FIXED, number, piece_.file_offset});
    thread_.post(SYS_close, {number});
    if (huge) TRY(mapped.get());  // the pool may have none to spare
    const os::FileId id = os::id_of(TRY(os::status_of(memfd.get())));
    os::Mapping whole = TRY(os::Mapping::shared(memfd.get(), 0, size, kReadWrite));
    piece_.backing = std::make_shared<Backing>(
        Backing{std::move(memfd), id, std::move(whole), page_size, std::move(area)});
    return {};
  }

  // The process touches the pages first, so that they are charged to it.
  SysResult<> stage(Charge area, const Settings& settings) {
    if (!piece_.is_huge() || !map_new_memfd(piece_.page_size, area)) {
      TRY(map_new_memfd(kPageSize, area));
    }
    thread_.post(SYS_munlock, {staging_, range_.length()});  // in case of mlockall
    // A fork that the worker does not see must not share the memfd with the child.
    thread_.post(SYS_madvise, {staging_, range_.length(), MADV_DONTFORK});
    if (settings.policy.mode != 0) process_.post_policy(at(staging_), settings);
    // This gives huge pages whatever shmem_enabled says, wherever there is a page already.
    const uint64_t first = staging_ + (-staging_ % kTransparentHugePage);
    for (uint64_t page = first;
         page + kTransparentHugePage <= at(staging_).end && piece_.backing->page_size == kPageSize;
         page += kTransparentHugePage) {
      thread_.post(SYS_madvise, {page, kPageSize, MADV_POPULATE_WRITE});
      thread_.post(SYS_madvise, {page, kTransparentHugePage, kMadvCollapse});
    }
    TRY(thread_.call(SYS_madvise, {staging_, range_.length(), MADV_POPULATE_WRITE}));
    return {};
  }

  Checked<> replace() {
    if (mover_ && !mover_->is_ready()) mover_.reset();
    if (!mover_) source_ = reserved_;
    SysResult<Barrier::Scope> scope =
        anonymous_ ? Barrier::Scope::kMissingPages : Barrier::Scope::kEverything;
    if (!mover_ && is_writable()) scope = barrier_for_direct_io(process_, *scope);
    if (scope == fail(EBUSY)) {
      return busy(
          range_,
          "may be the target of an asynchronous O_DIRECT read (waiting for one takes anonymous "
          "memory, Linux 6.8 and userfaultfd)");
    }

    Barrier barrier(process_);
    TRY(gate::or_refuse(
        barrier.take({&range_, 1}, TRY(step(scope, "looking for direct I/O"))),
        rules::kUnavailable.with(EPERM),
        "stopping the caller's other threads, which no debugger may be attached to"));
    if (piece_.is_huge()) process_.post_split(range_, piece_.protection);
    const auto aside = thread_.post(SYS_mremap, moving_aside(piece_, reserved_));
    const auto taken =
        mover_ ? TRY(step(mover_->then_take_from(reserved_), "moving its pages")) : aside;
    SysResult<uint64_t> placed = then_fill_and_place().get();
    TRY(step(aside.get(), "moving it aside"));
    const SysResult<> arrived = mover_ ? mover_->finish(reserved_, taken.get()) : SysResult<>();
    if (arrived && !taken.get()) placed = then_fill_and_place().get();
    if (placed) {
      staging_ = 0;
      return {};
    }
    if (arrived && mover_) thread_.post(stub::kCopy, {reserved_, source_, range_.length()});
    if (thread_.call(SYS_mremap, moving(at(reserved_), range_.start))) reserved_ = 0;
    if (arrived == fail(EBUSY)) return busy(range_, "is still the target of I/O after 10 seconds");
    if (arrived == fail(ECANCELED)) return refuse(rules::kUnavailable.with(ECANCELED), "");
    TRY(step(arrived, "moving its pages"));
    return refuse(rules::kUnavailable, "mapping the memfd: " + describe(placed.error()));
  }

  StubThread::Posted then_fill_and_place() {
    thread_.then(stub::kCopy, {staging_, source_, range_.length()});
    thread_.then(SYS_mprotect, {staging_, range_.length(), as_register(piece_.protection)});
    const auto placed = thread_.then(SYS_mremap, moving(at(staging_), range_.start));
    // Keep a huge page if the pool had no second one for the memfd: it might not be available
    // again.
    if (!mover_ && piece_.backing->page_size == piece_.page_size) {
      thread_.then(SYS_madvise, {reserved_, range_.length(), MADV_DONTNEED});
    }
    if (anonymous_) {
      lowest_free_ = thread_.then(
          SYS_mmap, {kLowest.start, kLowest.length(), PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, as_register(-1)});
      copied_lowest_ = thread_.then(
          SYS_mremap, moving({reserved_, reserved_ + kPageSize}, kLowest.start, MREMAP_DONTUNMAP));
    }
    return placed;
  }

  SysResult<os::AreaDetails> details_of_original() {
    const Extent copy{kLowest.start, kLowest.start + kPageSize};
    const bool copied = copied_lowest_ && copied_lowest_->get();
    auto details = process_.details_at(copied ? copy.start : piece_.original);
    // What stays behind when a whole mapping moves would no longer merge with its neighbours.
    if (copied) thread_.post(SYS_mremap, moving(copy, piece_.original));
    if (lowest_free_ && lowest_free_->get())
      process_.post_unmap({copied ? copy.end : copy.start, kLowest.end});
    return details;
  }

  void carry_over(const os::AreaDetails& details) {
    piece_.dont_fork = details.has(" dc");
    piece_.wipe_on_fork = details.has(" wf");
    for (const auto& [flag, advice] : kLastingAdvice) {
      if (details.has(flag))
        thread_.post(SYS_madvise, {range_.start, range_.length(), as_register(advice)});
    }
    if (details.protection_key == 0) return;
    thread_.post(SYS_pkey_mprotect, {range_.start, range_.length(), as_register(piece_.protection),
                                     details.protection_key});
  }

  RemoteProcess& process_;
  StubThread& thread_;
  Extent range_;
  bool anonymous_;
  Piece piece_;
  uint64_t reserved_ = 0;  // for the original
  uint64_t staging_ = 0;   // where the memfd is filled
  uint64_t source_ = 0;    // where the pages are copied from
  std::optional<PageMover> mover_;
  std::optional<StubThread::Posted> lowest_free_;
  std::optional<StubThread::Posted> copied_lowest_;
};

Checked<Piece> adopt_piece(RemoteProcess& process, const os::Area& area, uint64_t page_size,
                           const std::optional<os::AreaDetails>& details) {
  Checked<Piece> piece = Adoption(process, area, page_size).run(details, /*may_move_pages=*/true);
  if (piece || piece.error().rule.error != ECANCELED) return piece;
  return Adoption(process, area, page_size).run(details, /*may_move_pages=*/false);
}

// A stack grows from its lowest page, so that page must not be adopted. A read below a stack adds
// one more page. Below any other area, the read gives EFAULT.
SysResult<> leave_room_to_grow(RemoteProcess& process, uint64_t start) {
  const Extent below{start - kPageSize, start};
  if (TRY(process.spaces().memory().areas_overlapping(process.task(), below)).empty()) {
    process.thread().post(SYS_access, {below.start, F_OK});
  }
  return {};
}

}  // namespace

Checked<std::vector<Piece>> adopt(RemoteProcess& process, const os::Area& area) {
  process.ask_if_alone();
  // If adoption fails half way, this token still tells the tracer that the adopted part is idle.
  const auto in_use = process.piece_table().watch().in_use();
  TRY(step(process.piece_table().watch().want_forks(true), "waiting for another thread's fork"));
  TRY(gate::or_refuse(process.watch_all_threads(), rules::kUnavailable.with(EPERM),
                      task::kCannotTrace));
  std::optional<os::AreaDetails> details;
  if (area.file.inode == 0) {
    TRY(step(leave_room_to_grow(process, area.addresses.start), "reading the caller's maps"));
  } else {
    details = TRY(step(process.details_at(area.addresses.start), "reading the caller's smaps"));
  }
  const uint64_t page_size = details ? details->page_size : kPageSize;
  const Extent whole{area.addresses.start - (area.addresses.start % page_size),
                     area.addresses.end + (-area.addresses.end % page_size)};
  // Any piece that the table still has in this range was unmapped without the worker seeing it.
  TRY(step(process.pieces_in(whole), "reading the caller's maps"));

  const uint64_t unit = std::max(kAdoptionUnit, page_size);
  std::vector<Piece> pieces;
  for (os::Area part = area; pieces.empty() || part.addresses.end < whole.end;) {
    const uint64_t start = pieces.empty() ? whole.start : part.addresses.end;
    part.addresses = {start, std::min(whole.end, start - (start % unit) + unit)};
    pieces.push_back(TRY(adopt_piece(process, part, page_size, details)));
    ++process.space().adoptions;
  }
  return pieces;
}

}  // namespace devgate::adoption
