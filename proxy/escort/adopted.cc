#include "proxy/escort/adopted.h"

#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>

#include "proxy/os/address_map.h"
#include "proxy/os/filter.h"

namespace devgate::escort {
namespace {

constexpr uint64_t kPrivate = MAP_PRIVATE | MAP_ANONYMOUS;
constexpr uint64_t kNoFile = as_register(-1);
constexpr std::array<uint64_t, 3> kDiscardingAdvice{MADV_DONTNEED, MADV_FREE, MADV_DONTNEED_LOCKED};
constexpr uint64_t kCopySlice = uint64_t{4} << 20;

SysResult<uint64_t> map_private(Injector& task, Extent range, int protection, uint64_t placement) {
  return task.call(SYS_mmap, {range.start, range.length(), as_register(protection),
                              kPrivate | placement, kNoFile, 0});
}

SysResult<std::vector<Area>> adopted_areas(const Task& task, Extent range) {
  const UniqueFd maps = TRY(task.maps());
  std::vector<Area> areas = TRY(areas_in(maps.get(), range));
  std::erase_if(areas, [](const Area& area) { return !area.adopted; });
  for (Area& area : areas) area = area.clipped_to(range);
  return areas;
}

// Runs `calls` in place of the call that the task is about to make.
SysResult<> replace_call(const Tracee& tracee, Registers registers,
                         const std::function<SysResult<uint64_t>(Injector&)>& calls) {
  registers.cancel_call();
  TRY(tracee.set_registers(registers));
  tracee.run_to_syscall();
  if (!TRY(tracee.wait()).is_syscall()) return tracee.kill_process();
  Injector task = TRY(Injector::begin(tracee));
  const SysResult<uint64_t> result = calls(task);
  TRY(task.restore(result ? as_signed(*result) : -result.error().value));
  TRY(tracee.interrupt());  // so that a group stop that began meanwhile is reported again
  return {};
}

// As with pinned private pages, the program gets fresh ones and the device keeps the old.
SysResult<> discard(const Tracee& tracee, const Task& task, const Registers& registers) {
  const Arguments args = registers.arguments();
  const auto range = Extent::of(args[0], page_ceiling(args[1]).value_or(0));
  if (!range || !page_aligned(range->start) ||
      std::ranges::count(kDiscardingAdvice, low_word(args[2])) == 0) {
    return {};
  }
  const std::vector<Area> areas = TRY(adopted_areas(task, *range));
  if (areas.empty()) return {};
  return replace_call(tracee, registers, [&](Injector& caller) -> SysResult<uint64_t> {
    for (const Area& area : areas) {
      TRY(map_private(caller, area.addresses, area.protection(), MAP_FIXED));
    }
    return caller.call(SYS_madvise, args);
  });
}

// Moves all the areas by the same distance, or none of them.
SysResult<> move_areas(Injector& caller, std::span<const Area> areas, uint64_t distance) {
  const auto move = [&](uint64_t from, uint64_t to, const Area& area) {
    const uint64_t length = area.addresses.length();
    return caller.call(SYS_mremap, {from, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, to, 0});
  };
  for (size_t done = 0; done < areas.size(); ++done) {
    const uint64_t start = areas[done].addresses.start;
    const auto moved = move(start, start + distance, areas[done]);
    if (moved) continue;
    for (const Area& area : areas.first(done)) {
      TRY(move(area.addresses.start + distance, area.addresses.start, area));
    }
    return tl::unexpected(moved.error());
  }
  return {};
}

SysResult<uint64_t> remap_in_parts(Injector& caller, std::span<const Area> areas, Extent old,
                                   Extent wanted, uint64_t flags) {
  const int protection = areas.back().protection();
  if ((flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) == 0) {
    const auto grown = Extent::of(old.start, wanted.length());
    if (grown && map_private(caller, {old.end, grown->end}, protection, MAP_FIXED_NOREPLACE)) {
      return old.start;
    }
    if ((flags & MREMAP_MAYMOVE) == 0) return fail(ENOMEM);
  }
  const uint64_t placement = (flags & MREMAP_FIXED) != 0 ? MAP_FIXED : 0;
  const uint64_t target = TRY(map_private(caller, wanted, protection, placement));
  if (const auto moved = move_areas(caller, areas, target - old.start); !moved) {
    TRY(caller.call(SYS_munmap, {target, wanted.length()}));
    return tl::unexpected(moved.error());
  }
  if ((flags & MREMAP_DONTUNMAP) != 0) {
    TRY(map_private(caller, old, protection, MAP_FIXED_NOREPLACE));
  } else if (wanted.length() < old.length()) {
    TRY(caller.call(SYS_munmap, {old.start + wanted.length(), old.length() - wanted.length()}));
  }
  return target;
}

// mremap takes one area, and adoption splits what the program mapped as one into several.
SysResult<> remap(const Tracee& tracee, const Task& task, const Registers& registers) {
  const Arguments args = registers.arguments();
  const uint64_t flags = args[3];
  const bool fixed = (flags & MREMAP_FIXED) != 0;
  const bool keeps_old = (flags & MREMAP_DONTUNMAP) != 0;
  const auto old = Extent::of(args[0], page_ceiling(args[1]).value_or(0));
  const auto wanted = Extent::of(fixed ? args[4] : 0, page_ceiling(args[2]).value_or(0));
  // The kernel refuses these, or only unmaps a tail.
  if (!old || !wanted || old->empty() || wanted->empty() || !page_aligned(old->start) ||
      flags > (MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP) ||
      ((fixed || keeps_old) && (flags & MREMAP_MAYMOVE) == 0) ||
      (fixed && wanted->overlaps(*old)) || (keeps_old && wanted->length() != old->length()) ||
      (!fixed && !keeps_old && wanted->length() <= old->length())) {
    return {};
  }
  const UniqueFd maps = TRY(task.maps());
  const Extent kept{old->start, old->start + std::min(old->length(), wanted->length())};
  const std::vector<Area> areas = TRY(areas_covering(maps.get(), kept));
  const auto is_private = [&](const Area& area) {
    return (area.adopted || (!area.shared && area.file.inode == 0)) &&
           area.protection() == areas[0].protection();
  };
  if ((areas.size() == 1 && !areas[0].adopted) || !std::ranges::all_of(areas, is_private))
    return {};
  return replace_call(tracee, registers, [&](Injector& caller) {
    return remap_in_parts(caller, areas, *old, *wanted, flags);
  });
}

// Gives a child that has not run yet private copies of all adopted memory.
SysResult<> unshare_from_parent(const Tracee& child) {
  TRY(child.wait());
  const Task task = TRY(Task::open(child.id()));
  const UniqueFd memory = TRY(task.memory());
  Injector injector = TRY(Injector::begin(child));
  std::vector<std::byte> buffer;
  for (const Area& area : TRY(adopted_areas(task, {0, ~uint64_t{0}}))) {
    for (uint64_t at = area.addresses.start; at < area.addresses.end; at += buffer.size()) {
      buffer.resize(std::min(kCopySlice, area.addresses.end - at));
      if (TRY(read_at(memory.get(), at, buffer)) != buffer.size()) return fail(EFAULT);
      TRY(map_private(injector, {at, at + buffer.size()}, area.protection(), MAP_FIXED));
      if (TRY(write_at(memory.get(), at, buffer)) != buffer.size()) return fail(ENOMEM);
    }
  }
  TRY(injector.restore());
  child.resume();
  return {};
}

// Once interrupted, a sibling that is not on a CPU stops before it runs its own code again.
SysResult<> halt_siblings(const Tracee& tracee, const Task& task) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  std::vector<pid_t> threads = TRY(task.threads());
  std::erase_if(threads, [&](pid_t id) {
    return id == tracee.id() || !tracee.other(id).interrupt_if_attached();
  });
  for (const pid_t id : threads) {
    const auto sibling = Task::open(id);
    while (sibling && sibling->state() == 'R' && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
  return {};
}

// The parent stands still until the child has its copy, so the copy is of one moment.
SysResult<> fork(const Tracee& tracee, const Task& task, const Registers& registers) {
  const UniqueFd memory = TRY(task.memory());
  const Arguments args = registers.arguments();
  clone_args request{};
  if (registers.call() == SYS_clone) request = {.flags = args[0], .child_tid = args[3]};
  if (registers.call() == SYS_clone3) TRY(read_at(memory.get(), args[0], bytes_of(request)));
  if ((request.flags & CLONE_VM) != 0) return {};
  TRY(halt_siblings(tracee, task));
  // The kernel stores the child's id before the child first stops, when the page may be shared.
  pid_t overwritten = 0;
  const bool stores_id = (request.flags & CLONE_CHILD_SETTID) != 0 &&
                         read_at(memory.get(), request.child_tid, bytes_of(overwritten));
  tracee.run_to_syscall();
  if (!TRY(tracee.wait()).is_birth_of_task()) return {};  // the call failed
  const Tracee child = tracee.other(TRY(tracee.new_task()));
  // A child that still shared the memory would corrupt its parent's.
  if (!unshare_from_parent(child)) child.kill_process();
  if (stores_id) TRY(write_at(memory.get(), request.child_tid, bytes_of(overwritten)));
  return {};
}

}  // namespace

SysResult<> watch_memory_calls(Injector& helper) {
  Filter filter(SCMP_ACT_ALLOW, SCMP_ACT_ALLOW);
  for (const int call : {SYS_fork, SYS_clone3, SYS_mremap}) filter.add(SCMP_ACT_TRACE(0), call);
  filter.add(SCMP_ACT_TRACE(0), SYS_clone, {bits_are(0, CLONE_VM, 0)});
  for (const uint64_t advice : kDiscardingAdvice) {
    filter.add(SCMP_ACT_TRACE(0), SYS_madvise, {int_is(2, advice)});
  }
  const std::string program = TRY(filter.program());
  const UniqueFd memory = TRY(TRY(Task::open(helper.task().id())).memory());

  const uint64_t page = TRY(map_private(helper, {0, kPageSize}, PROT_READ | PROT_WRITE, 0));
  const std::array<uint64_t, 2> sock_fprog{program.size() / sizeof(sock_filter), page + 16};
  TRY(write_at(memory.get(), page, bytes_of(sock_fprog)));
  TRY(write_at(memory.get(), sock_fprog[1], text_bytes(program)));
  const auto installed = helper.call(
      SYS_seccomp,
      {SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH, page});
  TRY(helper.call(SYS_munmap, {page, kPageSize}));
  TRY(installed);
  return {};
}

void serve_memory_call(const Tracee& tracee, const Task& task, bool has_adopted) {
  const auto registers = tracee.registers();
  if (!registers) return;
  const int64_t call = registers->call();
  // A failure leaves the call to the kernel, or means that the task is dead.
  if (call == SYS_mremap) {
    std::ignore = remap(tracee, task, *registers);  // a child's copies are in parts too
  } else if (has_adopted && call == SYS_madvise) {
    std::ignore = discard(tracee, task, *registers);
  } else if (has_adopted && (call == SYS_fork || call == SYS_clone || call == SYS_clone3)) {
    std::ignore = fork(tracee, task, *registers);
  }
  tracee.resume();
}

}  // namespace devgate::escort
