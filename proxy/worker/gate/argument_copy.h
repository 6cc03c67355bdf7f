// The gate's own copy of an ioctl's argument. Each byte is read from the caller only once.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "policy/rules/marshal.h"
#include "policy/rules/policy.h"
#include "proxy/worker/gate/driver_buffer.h"
#include "proxy/worker/gate/request.h"

namespace devgate::gate {

class ArgumentCopy {
 public:
  // Copies the fixed part.
  static Checked<ArgumentCopy> take(const policy::Ioctl& ioctl, const IoctlRequest& request,
                                    Caller& caller);

  // Switches to the ioctl case that the fixed part selects.
  void select(const policy::Ioctl& ioctl) { ioctl_ = &ioctl; }

  // Applies the policy's checks. Nested structs are copied first if a check can refer to them.
  Checked<> check(const policy::Policy& policy, Caller& caller);

  // Copies the rest, and swaps the caller's addresses and descriptors for the worker's.
  Checked<> complete(Caller& caller);

  // `given` is the argument as the caller passed it. `forwarded` is the copy that the driver uses.
  std::span<const std::byte> given() const { return given_; }
  std::span<std::byte> forwarded() const { return forwarded_.bytes(); }
  uint64_t for_driver() const;
  // The buffer that the argument's field at `offset` points to.
  std::span<std::byte> nested(size_t offset) const;

  // The device files that the argument names.
  std::span<const FileRef> files() const { return files_; }

  // Sets the value that `copy_out` writes to a swapped field, in place of the caller's original.
  void set_output(const policy::Field& field, uint64_t value);

  // Writes the driver's output to the caller, without the worker's addresses or descriptors.
  Checked<> copy_out(Caller& caller, bool succeeded);

 private:
  ArgumentCopy(const policy::Ioctl& ioctl, const IoctlRequest& request);

  Checked<> take_device_name(Caller& caller);
  Checked<uint64_t> full_size() const;
  Checked<DriverBuffer> make_buffer(uint64_t size) const;
  Checked<> take_rest(Caller& caller);
  Checked<> make_forwarded();
  Checked<int> translate(const policy::Marshalled::Descriptor& descriptor, Caller& caller);
  std::span<std::byte> buffer_of(const policy::Place& place) const;
  void swap(const policy::Place& place, uint64_t value);
  void swap(const policy::Field& field, uint64_t value) {
    swap(policy::Place{0, field.offset, field.width}, value);
  }
  void translate_region_offsets();

  const policy::Ioctl* ioctl_;
  const OpenFile* file_;
  uint64_t address_;
  uint64_t size_given_;       // the rest of the fixed part is zero, and is not written back
  uint64_t output_size_ = 0;  // the size that the caller asked for
  bool has_rest_ = false;
  std::vector<std::byte> given_;
  DriverBuffer forwarded_;
  policy::Marshalled marshalled_;
  std::vector<DriverBuffer> nested_;                    // these own the bytes of marshalled_.nested
  std::vector<policy::Marshalled::Rewrite> originals_;  // the caller's values of the swapped fields
  std::vector<os::UniqueFd> duplicated_;
  std::vector<FileRef> files_;
};

}  // namespace devgate::gate
