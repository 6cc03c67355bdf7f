// One request, and the state that the guard needs to check it.
#pragma once

#include <algorithm>
#include <bit>

#include "drivers/amd/guard/resources.h"
#include "drivers/amd/guard/rules.h"
#include "drivers/api/bytes.h"
#include "drivers/api/guard.h"

namespace devgate::drivers::amd::guard {

// The references stay valid until the request is over, so an action may keep a copy of a Call.
struct Call {
  DriverFile& file;
  std::span<std::byte> argument;
  DriverProcess& process;
  Resources& resources;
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

// A handler admits one kind of request. The gate forwards it unless the handler calls
// `run_instead`.
using Handler = Checked<Disposition> (*)(const Call&, RequestServices&);

inline Disposition run_instead(RequestServices& services, Action action) {
  services.run_instead(std::move(action));
  return Disposition::kForward;
}

template <class T>
uint64_t address_in(std::vector<T>& elements) {
  return std::bit_cast<uint64_t>(elements.data());
}

template <class T>
Checked<T> from_driver(SysResult<T> result, std::string_view what) {
  if (!result) return refuse(kUnreachable.with(result.error().value), std::string(what));
  return detail::succeed<Refusal>(result);
}

}  // namespace devgate::drivers::amd::guard
