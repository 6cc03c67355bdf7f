// The one description of an ioctl. Marshalling, checks, filters and audit text derive from it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "policy/base/extent.h"
#include "policy/profile/struct.h"

namespace devgate::policy {

// An array that follows the struct when `flag` is set in `flags`, or always if there is no flag.
struct Tail {
  std::optional<Field> flags;
  uint64_t flag = 0;
  Field count;
  uint64_t element_size = 0;
  std::optional<DescriptorIn> descriptor;
};

// Bytes after the struct that the driver writes and never reads.
struct Output {
  std::optional<Field> count;  // the number of elements; if absent, the size is `least` bytes
  uint64_t element_size = 1;
  uint64_t least = 0;  // the driver is asked for this many bytes even if the caller wants fewer
};

// An array of addresses of equally long buffers, which are copied to or from one offset in the
// device's memories. The buffers can be far too long to copy at once, so the gate splits the
// request into pieces.
struct BufferArray {
  size_t offset = 0;  // of the first address
  size_t count = 0;
  Argument direction = Argument::kIn;
  Field length;
  Field device_offset;

  Field address(size_t index) const {
    return {"", offset + (index * sizeof(uint64_t)), sizeof(uint64_t)};
  }
};

struct DmaMap {
  Field host_address;
  Field device_address;
  Field size;
  std::optional<Field> flags;  // if absent, the device may always write
  uint64_t write_flag = 0;
};

struct DmaUnmap {
  enum class Unit : uint8_t {
    kPages,     // any run of mapped pages
    kMappings,  // whole mappings; the driver returns the bytes removed in `size`
  };
  Unit unit = Unit::kPages;
  Field device_address;
  Field size;
  std::optional<Field> flags;
  uint64_t all_flag = 0;
};

// Memory that the driver pins for an open file, and identifies by its address and size.
struct PinnedRange {
  Field address;
  Field size;
  std::optional<Field> flags;
  uint64_t read_only_flag = 0;
};

// What a successful call does to state that the gate tracks.
enum class Effect : uint8_t { kNone, kClearDma, kAttach, kDetach, kAllocate };

// How a call that may sleep ends when its caller gets a signal.
enum class Blocking : uint8_t { kNever, kFails, kRestarts };

// The field in which a driver that always returns 0 reports the outcome. Zero means success.
struct StatusField {
  Field field;
  uint32_t refused = 0;  // the status of a refusal whose rule sets none
};

// One case of a request whose meaning depends on a field.
struct Case {
  std::string of;  // the request's name
  Field field;
  uint64_t value = 0;
};

// The Struct base describes the fixed part of the ioctl's argument.
struct Ioctl : Struct {
  size_t index = 0;  // in Profile::ioctls
  size_t on = 0;     // index into Profile::descriptors
  uint32_t request = 0;
  Argument argument = Argument::kNone;
  uint64_t max_size = 0;      // the limit with argsz, a tail or an output
  uint64_t element_size = 0;  // nonzero for an array whose length the request's size bits give
  Blocking blocking = Blocking::kNever;
  bool owner_only = false;
  Effect effect = Effect::kNone;

  // A request with `select` is never forwarded itself. Each of its cases is a separate Ioctl.
  std::optional<Field> select;
  std::unordered_map<uint64_t, size_t> cases;  // indexes into Profile::ioctls
  std::optional<Case> selected;

  std::optional<StatusField> status;
  std::optional<Field> argsz;
  std::vector<Field> region_offsets;
  std::vector<Tail> tails;
  std::optional<DmaMap> dma_map;
  std::optional<DmaUnmap> dma_unmap;
  std::optional<BufferArray> buffers;
  std::optional<Output> output;
  std::optional<PinnedRange> pin;
  std::optional<PinnedRange> unpin;
  std::optional<size_t> returns;     // the kind of descriptor that the call returns
  std::optional<Field> returned_in;  // holds that descriptor, if the result does not

  // Whether the call changes files or DMA mappings that the gate tracks.
  bool changes_state() const {
    return effect != Effect::kNone || returns || dma_map || dma_unmap || pin || unpin;
  }
};

}  // namespace devgate::policy
