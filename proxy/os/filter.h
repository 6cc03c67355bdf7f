// Seccomp filters, built with libseccomp.
#pragma once

#include <seccomp.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>

#include "proxy/os/fd.h"

namespace devgate::os {

// Matches if argument `index`, masked with `mask`, equals `value`.
constexpr scmp_arg_cmp bits_are(unsigned index, uint64_t mask, uint64_t value) {
  return {index, SCMP_CMP_MASKED_EQ, mask, value};
}

// The kernel ignores the upper half of an int argument, so a filter must too.
constexpr scmp_arg_cmp int_is(unsigned index, uint64_t value) {
  return bits_are(index, 0xffffffff, value);
}

constexpr scmp_arg_cmp at_least(unsigned index, uint64_t value) {
  return {index, SCMP_CMP_GE, value, 0};
}

constexpr scmp_arg_cmp is_not(unsigned index, uint64_t value) {
  return {index, SCMP_CMP_NE, value, 0};
}

class Filter {
 public:
  // Calls through the i386 and x32 entry points get `foreign_abi`.
  Filter(uint32_t otherwise, uint32_t foreign_abi);

  // The first failure is kept, and reported by `program` or `load`.
  void add(uint32_t action, int call, std::initializer_list<scmp_arg_cmp> conditions = {});
  void allow(std::initializer_list<int> calls);

  SysResult<std::string> program() const;  // an array of sock_filter
  SysResult<> load() const;                // on every thread

 private:
  std::unique_ptr<void, void (*)(void*)> context_;
  int error_ = 0;
};

// Allows what the C++ runtime needs: memory, threads, time, signals to itself, and descriptor I/O.
void allow_threaded_runtime(Filter& filter);

}  // namespace devgate::os
