// An admitted ioctl argument, parsed for code that sends it to an executor or records it.
#pragma once

#include <cstring>

#include "policy/marshal.h"
#include "policy/profile.h"
#include "proxy/os/cast.h"

namespace devgate {

struct Forwarded {
  const Ioctl* ioctl = nullptr;  // the case, if it has cases
  std::span<std::byte> argument;
  Marshalled marshalled;
};

// The gate has checked these counts, and sized its copy by them.
inline uint64_t length_of(const Ioctl& ioctl, uint64_t address) {
  if (ioctl.argument == Argument::kDeviceName) return std::strlen(pointer_to<char>(address)) + 1;
  const std::span<const std::byte> fixed(pointer_to<std::byte>(address), ioctl.size);
  if (ioctl.argsz) return ioctl.argsz->load(fixed);
  if (const Tail* tail = tail_of(ioctl, fixed)) {
    return ioctl.size + (tail->count.load(fixed) * tail->element_size);
  }
  if (!ioctl.output) return ioctl.size;
  const Output& output = *ioctl.output;
  return ioctl.size +
         (output.count ? output.count->load(fixed) * output.element_size : output.least);
}

// `word` is as for DriverFile::ioctl. A by-value argument is that word itself.
inline SysResult<Forwarded> look_at_forwarded(const Profile& profile, size_t kind, uint32_t request,
                                              uint64_t& word) {
  const Ioctl* ioctl = profile.find_ioctl(kind, request);
  if (ioctl == nullptr) return fail(ENOTTY);
  std::span<std::byte> argument;
  if (ioctl->argument == Argument::kValue) {
    argument = bytes_of(word);
  } else if (ioctl->argument != Argument::kNone) {
    argument = {pointer_to<std::byte>(word), length_of(*ioctl, word)};
  }
  ioctl = profile.find_case(*ioctl, argument);
  if (ioctl == nullptr) return fail(ENOTTY);
  auto marshalled = marshal(*ioctl, argument, [](uint64_t address, uint64_t size) {
    return Checked<std::span<std::byte>>(std::span(pointer_to<std::byte>(address), size));
  });
  if (!marshalled) return fail(marshalled.error().rule.error);
  return Forwarded{ioctl, argument, std::move(*marshalled)};
}

}  // namespace devgate
