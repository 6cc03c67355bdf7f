// Interposes on libc's functions that set a signal's action or mask. libc's own `signal` and the
// like would reach the kernel without passing this library's `sigaction`.
#include <array>
#include <cerrno>

#include "client/preload/handlers.h"
#include "client/preload/next.h"

namespace devgate::preload {
namespace {

// The signals for which `siginterrupt` has told later calls of `signal` to leave out SA_RESTART.
std::array<std::atomic<bool>, NSIG> interrupts;

bool is_signal(int number) { return number > 0 && number < NSIG; }

sighandler_t exchange_handler(int number, sighandler_t handler, unsigned flags,
                              bool masks_itself = false) {
  if (handler == SIG_ERR) {
    errno = EINVAL;
    return SIG_ERR;
  }
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  if (masks_itself) sigaddset(&action.sa_mask, number);
  struct sigaction old{};
  return exchange_action(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

// A fault on a checked mapping while SIGBUS is blocked would kill the process.
const sigset_t* without_bus_error(int how, const sigset_t* set, sigset_t& copy) {
  if (!are_bus_errors_filtered() || set == nullptr || how == SIG_UNBLOCK) return set;
  copy = *set;
  sigdelset(&copy, SIGBUS);
  return &copy;
}

}  // namespace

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

int own_sigaction(int number, const struct sigaction* action, struct sigaction* old)
    DEVGATE_AS("sigaction");
int own_sigaction(int number, const struct sigaction* action, struct sigaction* old) {
  return exchange_action(number, action, old);
}

sighandler_t own_signal(int number, sighandler_t handler) DEVGATE_AS("signal");
sighandler_t own_signal(int number, sighandler_t handler) {
  const bool restarts = !is_signal(number) || !interrupts[static_cast<size_t>(number)];
  return exchange_handler(number, handler, restarts ? SA_RESTART : 0, true);
}

// In a strict ISO C program, `signal` resolves to this symbol.
sighandler_t own_sysv_signal(int number, sighandler_t handler) DEVGATE_AS("__sysv_signal");
sighandler_t own_sysv_signal(int number, sighandler_t handler) {
  return exchange_handler(number, handler, SA_RESETHAND | SA_NODEFER | SA_INTERRUPT);
}

int own_siginterrupt(int number, int interrupt) DEVGATE_AS("siginterrupt");
int own_siginterrupt(int number, int interrupt) {
  struct sigaction action{};
  if (exchange_action(number, nullptr, &action) != 0) return -1;
  interrupts[static_cast<size_t>(number)] = interrupt != 0;
  action.sa_flags = interrupt != 0 ? action.sa_flags & ~SA_RESTART : action.sa_flags | SA_RESTART;
  return exchange_action(number, &action, nullptr);
}

int own_sigignore(int number) DEVGATE_AS("sigignore");
int own_sigignore(int number) { return exchange_handler(number, SIG_IGN, 0) == SIG_ERR ? -1 : 0; }

sighandler_t own_sigset(int number, sighandler_t handler) DEVGATE_AS("sigset");
sighandler_t own_sigset(int number, sighandler_t handler) {
  sigset_t only{};
  if (sigaddset(&only, number) != 0) return SIG_ERR;
  const bool holds = handler == SIG_HOLD;
  struct sigaction action{};
  action.sa_handler = handler;
  struct sigaction old{};
  sigset_t blocked{};
  if (exchange_action(number, holds ? nullptr : &action, &old) != 0 ||
      own_sigprocmask(holds ? SIG_BLOCK : SIG_UNBLOCK, &only, &blocked) != 0) {
    return SIG_ERR;
  }
  return sigismember(&blocked, number) == 1 ? SIG_HOLD : old.sa_handler;
}

}  // namespace devgate::preload
