// The program's signal handlers. The kernel gets one of this library's entry points in place of
// each handler. The entry point restarts a call that got a stray EINTR, and then runs the handler.
#pragma once

#include <ucontext.h>

#include <csignal>

namespace devgate::preload {

// `sigaction` as the program sees it.
int exchange_action(int number, const struct sigaction* action, struct sigaction* old);

// Returns true if it has dealt with the signal, which the program then never sees.
using BusErrorFilter = bool(const siginfo_t& info, ucontext_t& context);

// From now on `filter` gets each SIGBUS first, whatever action the program sets. Call it once.
bool filter_bus_errors(BusErrorFilter* filter);
bool are_bus_errors_filtered();

}  // namespace devgate::preload
