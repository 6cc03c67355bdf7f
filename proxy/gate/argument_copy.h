// The gate's own copy of an ioctl's argument. Each byte of the caller's is read once.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "policy/ioctl.h"
#include "proxy/gate/request.h"

namespace devgate {

class ArgumentCopy {
 public:
  // Copies the fixed part, which is all that a policy looks at.
  static Checked<ArgumentCopy> take(const Ioctl& ioctl, const IoctlRequest& request,
                                    Caller& caller);

  // Copies the rest, and swaps the caller's addresses and descriptors for the worker's.
  Checked<> complete(Caller& caller);

  // As the caller gave it, and as the driver gets or leaves it.
  std::span<const std::byte> given() const { return given_; }
  std::span<std::byte> forwarded() { return forwarded_; }
  uint64_t for_driver() const;
  // The buffer that the field at `offset` points to.
  std::span<std::byte> nested(size_t offset);

  // The device files that the argument names.
  std::span<const FileRef> files() const { return files_; }

  // Writes the driver's output to the caller, with nothing of the worker's in it.
  Checked<> give_back(Caller& caller, bool succeeded);

 private:
  struct Nested {
    size_t offset = 0;  // of its field
    uint64_t address = 0;
    Argument direction = Argument::kIn;
    std::vector<std::byte> bytes;
  };

  ArgumentCopy(const Ioctl& ioctl, const IoctlRequest& request);

  Checked<> take_device_name(Caller& caller);
  Checked<uint64_t> full_size();
  Checked<> add_output(const Output& output);
  Checked<> swap_descriptor(const Field& field, const DescriptorIn& descriptor, Caller& caller);
  Checked<> take_nested(const Pointer& pointer, Caller& caller);
  void swap(const Field& field, uint64_t value);
  void translate_region_offsets();

  const Ioctl* ioctl_;
  const OpenFile* file_;
  uint64_t address_;
  uint64_t size_given_;  // the rest of the fixed part is zero, and is not written back
  const Tail* tail_ = nullptr;
  uint64_t output_size_ = 0;  // that the caller asked for
  std::vector<std::byte> given_;
  std::vector<std::byte> forwarded_;
  std::vector<Field> swapped_;
  std::vector<Nested> nested_;
  std::vector<UniqueFd> borrowed_;
  std::vector<FileRef> files_;
};

}  // namespace devgate
