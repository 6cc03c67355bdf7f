// Each row of the table has its own entry point, and never changes once it is written. So only the
// kernel records which action a signal has. That keeps `sigaction` atomic without a lock, and
// correct for SA_RESETHAND and for a vfork child, which shares the table but not the actions.
#include "client/preload/handlers.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <tuple>
#include <utility>

#include "client/preload/hooks.h"
#include "client/preload/interruptions.h"
#include "client/preload/next.h"

namespace devgate::preload {
namespace {

// On x86-64 the kernel passes every handler all three arguments, with or without SA_SIGINFO.
using Handler = void(int, siginfo_t*, void*);

struct Action {
  sighandler_t handler = SIG_DFL;
  // The kernel has the program's own flags and mask, unless the action is for a filtered SIGBUS.
  bool filtered = false;
  unsigned flags = 0;
  uint64_t mask = 0;

  bool operator==(const Action&) const = default;
};

struct Row {
  Action action;
  std::atomic<bool> written;
};

constexpr size_t kRows = 256;
// Other handlers still work without a row, so the last rows are reserved for SIGBUS.
constexpr size_t kUnfilteredRows = kRows - 32;

constinit std::array<Row, kRows> rows{};
std::atomic<size_t> used;
std::atomic<BusErrorFilter*> bus_error_filter;

bool is_function(sighandler_t handler) { return handler != SIG_DFL && handler != SIG_IGN; }

struct sigaction as_sigaction(const Action& action) {
  struct sigaction whole{};
  whole.sa_handler = action.handler;
  whole.sa_flags = static_cast<int>(action.flags);
  std::memcpy(&whole.sa_mask, &action.mask, sizeof(action.mask));
  return whole;
}

// Does what the kernel would have done, had it been given the action itself.
void deliver_bus_error(const Action& action, siginfo_t* info, void* context) {
  struct sigaction whole = as_sigaction(action);
  const bool was_sent = info->si_code <= 0;
  if (action.handler == SIG_IGN && was_sent) return;
  if (!is_function(action.handler)) {
    whole.sa_handler = SIG_DFL;
    next::sigaction.get()(SIGBUS, &whole, nullptr);
    std::ignore = ::raise(SIGBUS);
    return;
  }
  if ((action.flags & SA_RESETHAND) != 0) {
    whole.sa_handler = SIG_DFL;
    exchange_action(SIGBUS, &whole, nullptr);
  }
  if ((action.flags & SA_NODEFER) == 0) sigaddset(&whole.sa_mask, SIGBUS);
  next::pthread_sigmask.get()(SIG_BLOCK, &whole.sa_mask, nullptr);
  std::bit_cast<Handler*>(action.handler)(SIGBUS, info, context);
}

[[gnu::noinline]] void filter_then_deliver(const Action& action, siginfo_t* info, void* context) {
  if (!bus_error_filter.load()(*info, *static_cast<ucontext_t*>(context)))
    deliver_bus_error(action, info, context);
}

// This function ends in a tail call, so the handler finds the stack as the kernel left it.
[[gnu::noinline]] void enter(int number, siginfo_t* info, void* context, size_t row) {
  // A program that has read an entry point from the kernel may call it with no context. A real
  // context lies just above the return address, which this function shares with the entry point.
  if (context == __builtin_dwarf_cfa()) restart_if_stray(*static_cast<ucontext_t*>(context));
  const Action& action = rows[row].action;
  if (action.filtered) {
    filter_then_deliver(action, info, context);
  } else {
    std::bit_cast<Handler*>(action.handler)(number, info, context);
  }
}

template <size_t Index>
void entry_point(int number, siginfo_t* info, void* context) {
  enter(number, info, context, Index);
}

constexpr auto kEntryPoints = []<size_t... Index>(std::index_sequence<Index...>) {
  return std::array<Handler*, kRows>{&entry_point<Index>...};
}(std::make_index_sequence<kRows>());

// Returns null if the table is full. Two threads may each add the same action, which is harmless.
Handler* entry_point_for(const Action& action) {
  size_t end = used;
  for (size_t row = 0; row < end; ++row) {
    if (rows[row].written && rows[row].action == action) return kEntryPoints[row];
  }
  do {
    if (end >= (action.filtered ? kRows : kUnfilteredRows)) return nullptr;
  } while (!used.compare_exchange_weak(end, end + 1));
  rows[end].action = action;
  rows[end].written = true;
  return kEntryPoints[end];
}

// Turns the kernel's form of an action into the program's.
void unwrap(struct sigaction& whole) {
  const auto* end = kEntryPoints.begin() + used;
  const auto* found = std::find(kEntryPoints.begin(), end, whole.sa_sigaction);
  if (found == end) return;
  const Action& action = rows[static_cast<size_t>(found - kEntryPoints.begin())].action;
  if (action.filtered) whole = as_sigaction(action);
  whole.sa_handler = action.handler;
}

// If the table is full, the kernel gets the handler itself.
void wrap(struct sigaction& whole) {
  if (!is_function(whole.sa_handler)) return;
  if (Handler* entry = entry_point_for({.handler = whole.sa_handler})) whole.sa_sigaction = entry;
}

bool wrap_filtered(struct sigaction& whole) {
  Action action{whole.sa_handler, true, static_cast<unsigned>(whole.sa_flags)};
  std::memcpy(&action.mask, &whole.sa_mask, sizeof(action.mask));
  whole = {};
  whole.sa_sigaction = entry_point_for(action);
  // SA_NODEFER is needed because another signal's handler may touch a checked mapping meanwhile.
  whole.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  if (!is_function(action.handler) || (action.flags & SA_RESTART) != 0)
    whole.sa_flags |= SA_RESTART;
  return whole.sa_sigaction != nullptr;
}

}  // namespace

int exchange_action(int number, const struct sigaction* action, struct sigaction* old) {
  struct sigaction wrapped{};
  if (action != nullptr) {
    wrapped = *action;
    unwrap(wrapped);  // the program may be putting back what it read from the kernel
    if (number != SIGBUS || !are_bus_errors_filtered()) {
      wrap(wrapped);
    } else if (!wrap_filtered(wrapped)) {
      errno = ENOMEM;
      return -1;
    }
  }
  const int result = next::sigaction.get()(number, action != nullptr ? &wrapped : nullptr, old);
  if (result == 0 && old != nullptr) unwrap(*old);
  if (result == 0 && wrapped.sa_handler == SIG_IGN) note_ignored_signal(number);
  return result;
}

bool filter_bus_errors(BusErrorFilter* filter) {
  bus_error_filter = filter;
  struct sigaction action{};
  return exchange_action(SIGBUS, nullptr, &action) == 0 &&
         exchange_action(SIGBUS, &action, nullptr) == 0;
}

bool are_bus_errors_filtered() { return bus_error_filter != nullptr; }

}  // namespace devgate::preload
