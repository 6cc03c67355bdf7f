// The checked parts of a mapping raise SIGBUS, so the program's SIGSEGV handler is left alone. Its
// own SIGBUS handler is kept here, and gets every fault that is not served.
#include "client/preload/faults.h"

#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "client/preload/checked_mappings.h"
#include "client/preload/emulator.h"
#include "client/preload/next.h"
#include "client/preload/own_ring.h"

namespace devgate::preload {
namespace {

std::atomic<bool> catching;
// A vfork child shares these variables, but has signal handlers of its own.
std::atomic<pid_t> owner;

bool is_ours(int number) { return number == SIGBUS && catching && owner == ::getpid(); }

// Two, so that a fault never reads one that is half written.
std::array<struct sigaction, 2> program_actions;
std::atomic<size_t> current_action;

void set_program_action(const struct sigaction& action) {
  const size_t spare = 1 - current_action;
  program_actions[spare] = action;
  current_action = spare;
}

bool through_gate(const CheckedMapping& mapping, uint64_t address, uint64_t buffer, size_t length,
                  bool write) {
  const HeldSlot slot = HeldSlot::take_patiently();
  if (!slot) return false;
  if (write) std::memcpy(slot.data(), pointer_to(buffer), length);
  const int32_t moved = slot.call({.op = write ? ring::Op::kWrite : ring::Op::kRead,
                                   .length = static_cast<uint32_t>(length),
                                   .file = mapping.inode,
                                   .value = mapping.offset + (address - mapping.start)});
  if (moved != static_cast<int32_t>(length)) return false;
  if (!write) std::memcpy(pointer_to(buffer), slot.data(), length);
  return true;
}

bool transfer(uint64_t address, uint64_t buffer, size_t length, bool write) {
  while (length > 0) {
    const auto mapping = mapping_at_or_after(address);
    size_t part = length;
    if (mapping && mapping->start <= address) {
      part = std::min({length, mapping->end - address, ring::kMaxTransfer});
      if (!through_gate(*mapping, address, buffer, part, write)) return false;
    } else {
      if (mapping) part = std::min(length, mapping->start - address);
      std::memcpy(pointer_to(write ? address : buffer), pointer_to(write ? buffer : address), part);
    }
    address += part;
    buffer += part;
    length -= part;
  }
  return true;
}

constexpr Bus kBus{[](uint64_t address, void* to, size_t length) {
                     return transfer(address, address_of(to), length, false);
                   },
                   [](uint64_t address, const void* from, size_t length) {
                     return transfer(address, address_of(from), length, true);
                   }};

bool serve(const siginfo_t& info, ucontext_t& context) {
  const uint64_t address = address_of(info.si_addr);
  const auto mapping = mapping_at_or_after(address);
  if (info.si_code != BUS_ADRERR || !mapping || mapping->start > address) return false;
  const Emulated outcome = emulate(context, kBus);
  if (outcome != Emulated::kUndecodable) return outcome == Emulated::kDone;
  if (const HeldSlot slot = HeldSlot::take_patiently()) {
    slot.call({.op = ring::Op::kUndecodable,
               .file = mapping->inode,
               .value = mapping->offset + (address - mapping->start)});
  }
  return false;
}

void pass_to_program(siginfo_t* info, void* context) {
  struct sigaction action = program_actions[current_action];
  const bool was_sent = info->si_code <= 0;
  if (action.sa_handler == SIG_IGN && was_sent) return;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
    next::signal.get()(SIGBUS, SIG_DFL);
    std::ignore = ::raise(SIGBUS);
    return;
  }
  const auto has = [&](unsigned flag) {
    return (static_cast<unsigned>(action.sa_flags) & flag) != 0;
  };
  if (has(SA_RESETHAND)) set_program_action({});
  if (!has(SA_NODEFER)) sigaddset(&action.sa_mask, SIGBUS);
  next::pthread_sigmask.get()(SIG_BLOCK, &action.sa_mask, nullptr);
  if (has(SA_SIGINFO)) {
    action.sa_sigaction(SIGBUS, info, context);
  } else {
    action.sa_handler(SIGBUS);
  }
}

void on_bus_error(int /*number*/, siginfo_t* info, void* context) {
  const int errno_before = errno;
  const bool served = serve(*info, *static_cast<ucontext_t*>(context));
  errno = errno_before;
  if (!served) pass_to_program(info, context);
}

// A fault while SIGBUS is blocked would kill the process.
const sigset_t* without_bus_error(int how, const sigset_t* set, sigset_t& copy) {
  if (!catching || set == nullptr || how == SIG_UNBLOCK) return set;
  copy = *set;
  sigdelset(&copy, SIGBUS);
  return &copy;
}

}  // namespace

bool catch_checked_faults() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  ::pthread_once(&once, [] {
    owner = ::getpid();
    ::pthread_atfork(nullptr, nullptr, [] { owner = ::getpid(); });
    struct sigaction own{};
    own.sa_sigaction = &on_bus_error;
    // NODEFER, because another signal's handler may touch a checked mapping meanwhile.
    own.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART;
    catching = load_decoder() &&
               next::sigaction.get()(SIGBUS, &own, &program_actions[current_action]) == 0;
  });
  sigset_t bus_error;
  sigemptyset(&bus_error);
  sigaddset(&bus_error, SIGBUS);
  return catching && next::pthread_sigmask.get()(SIG_UNBLOCK, &bus_error, nullptr) == 0;
}

int own_sigaction(int number, const struct sigaction* action, struct sigaction* old)
    DEVGATE_AS("sigaction");
int own_sigaction(int number, const struct sigaction* action, struct sigaction* old) {
  if (!is_ours(number)) return next::sigaction.get()(number, action, old);
  const struct sigaction before = program_actions[current_action];
  if (action != nullptr) set_program_action(*action);
  if (old != nullptr) *old = before;
  return 0;
}

sighandler_t own_signal(int number, sighandler_t handler) DEVGATE_AS("signal");
sighandler_t own_signal(int number, sighandler_t handler) {
  if (!is_ours(number)) return next::signal.get()(number, handler);
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  own_sigaction(number, &action, &action);
  return action.sa_handler;
}

// What `signal` means in a strict ISO C program.
sighandler_t own_sysv_signal(int number, sighandler_t handler) DEVGATE_AS("__sysv_signal");
sighandler_t own_sysv_signal(int number, sighandler_t handler) {
  if (handler == SIG_ERR) return next::signal.get()(number, handler);
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_NODEFER);
  struct sigaction old{};
  return own_sigaction(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

int own_sigprocmask(int how, const sigset_t* set, sigset_t* old) DEVGATE_AS("sigprocmask");
int own_sigprocmask(int how, const sigset_t* set, sigset_t* old) {
  sigset_t copy;
  return next::sigprocmask.get()(how, without_bus_error(how, set, copy), old);
}

int own_pthread_sigmask(int how, const sigset_t* set, sigset_t* old) DEVGATE_AS("pthread_sigmask");
int own_pthread_sigmask(int how, const sigset_t* set, sigset_t* old) {
  sigset_t copy;
  return next::pthread_sigmask.get()(how, without_bus_error(how, set, copy), old);
}

}  // namespace devgate::preload
