// A process that sends its memory and descriptors as Parts in a slot, as the gate sees it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "proto/ring.h"
#include "proxy/handles/message_caller.h"

namespace devgate {

// Returns the file of the proxy descriptor with this inode, or null.
using FindStandIn = std::function<FileRef(uint64_t inode)>;

class PartsCaller final : public MessageCaller {
 public:
  PartsCaller(Connection& connection, const FindStandIn& find_stand_in)
      : MessageCaller(connection, nullptr), find_stand_in_(find_stand_in) {}

  // Copies each Part's header once, and checks its length.
  Checked<> take_parts(ring::Slot& slot, const ring::Header& header);

  // Returns nothing if the request can go to the gate, or else the result that asks the client for
  // more. The client can still change the bytes, but the gate then only finds a part missing.
  std::optional<int32_t> ask_for_missing(const Ioctl& described, const IoctlRequest& request);

  Checked<> read(uint64_t address, std::span<std::byte> to) override;
  Checked<> write(uint64_t address, std::span<const std::byte> from) override;
  Checked<FileRef> find_file(int number) override;

 private:
  struct Held {
    ring::Part head;
    std::span<std::byte> room;  // in the slot: the head, and then the bytes

    std::span<std::byte> bytes_at(uint64_t address, size_t length) const {
      return room.subspan(sizeof(head) + (address - head.address), length);
    }
  };

  Checked<Held*> part_holding(uint64_t address, size_t length);
  const Held* descriptor(int number) const;
  int32_t ask_for(const ring::Part& part);

  const FindStandIn& find_stand_in_;
  std::vector<Held> parts_;
  std::span<std::byte> free_room_;
};

}  // namespace devgate
