// One request, and the state that the guard needs to check it.
#pragma once

#include <algorithm>
#include <bit>

#include "drivers/amd/guard/holdings.h"
#include "drivers/amd/guard/rules.h"
#include "drivers/bytes.h"
#include "drivers/guard.h"

namespace devgate::amd::guard {

// The references stay valid until the request is over, so an action may keep a copy of a Call.
struct Call {
  DriverFile& file;
  std::span<std::byte> argument;
  DriverProcess& process;
  Holdings& holdings;
  Context& context;

  template <class T>
  T given() const {
    return copy_as<T>(argument);
  }

  // Overwrites the argument. The caller sees the value, or the driver if the request is forwarded.
  template <class T>
  void put(T value) const {
    std::ranges::copy(bytes_in(value).first(std::min(sizeof(T), argument.size())),
                      argument.begin());
  }
};

// A handler admits one kind of request. The gate forwards it unless the handler calls `carry_out`.
using Handler = Checked<Ruling> (*)(const Call&, RequestServices&);

inline Ruling carry_out(RequestServices& services, Action action) {
  services.carry_out(std::move(action));
  return Ruling::kForward;
}

template <class T>
uint64_t address_in(std::vector<T>& elements) {
  return std::bit_cast<uint64_t>(elements.data());
}

template <class T>
Checked<T> needed(SysResult<T> result, std::string_view what) {
  if (!result) return refuse(kUnreachable.with(result.error().value), std::string(what));
  return detail::succeed<Refusal>(result);
}

}  // namespace devgate::amd::guard
