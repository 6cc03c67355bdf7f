// An admitted ioctl argument, parsed for code that sends it to an executor or records it.
#pragma once

#include <cstring>

#include "policy/base/cast.h"
#include "policy/profile/profile.h"
#include "policy/rules/marshal.h"

namespace devgate::gate {

struct Forwarded {
  const policy::Ioctl* ioctl = nullptr;  // the case, if it has cases
  std::span<std::byte> argument;
  policy::Marshalled marshalled;
};

// The gate has checked these counts, and sized its copy by them.
inline uint64_t length_of(const policy::Ioctl& ioctl, uint64_t address) {
  if (ioctl.argument == policy::Argument::kDeviceName)
    return std::strlen(pointer_to<char>(address)) + 1;
  const std::span<const std::byte> fixed(pointer_to<std::byte>(address), ioctl.size);
  if (ioctl.argsz) return ioctl.argsz->load(fixed);
  if (const policy::Tail* tail = policy::tail_of(ioctl, fixed)) {
    return ioctl.size + (tail->count.load(fixed) * tail->element_size);
  }
  if (!ioctl.output) return ioctl.size;
  const policy::Output& output = *ioctl.output;
  return ioctl.size +
         (output.count ? output.count->load(fixed) * output.element_size : output.least);
}

// `word` is as for DriverFile::ioctl. A by-value argument is that word itself.
inline SysResult<Forwarded> parse_forwarded(const policy::Profile& profile, size_t kind,
                                            uint32_t request, uint64_t& word) {
  const policy::Ioctl* ioctl = profile.find_ioctl(kind, request);
  if (ioctl == nullptr) return fail(ENOTTY);
  std::span<std::byte> argument;
  if (ioctl->argument == policy::Argument::kValue) {
    argument = bytes_of(word);
  } else if (ioctl->argument != policy::Argument::kNone) {
    argument = {pointer_to<std::byte>(word), length_of(*ioctl, word)};
  }
  ioctl = profile.find_case(*ioctl, argument);
  if (ioctl == nullptr) return fail(ENOTTY);
  auto marshalled = policy::marshal(*ioctl, argument, [](uint64_t address, uint64_t size) {
    return Checked<std::span<std::byte>>(std::span(pointer_to<std::byte>(address), size));
  });
  if (!marshalled) return fail(marshalled.error().rule.error);
  return Forwarded{ioctl, argument, std::move(*marshalled)};
}

}  // namespace devgate::gate
