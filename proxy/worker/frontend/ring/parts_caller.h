// A process that sends its memory and descriptors as Parts in a slot, as the gate sees it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "proto/ring.h"
#include "proxy/worker/frontend/handles/message_caller.h"

namespace devgate::frontend {

// Returns the file of the proxy descriptor with this inode, or null.
using FindProxyFd = std::function<gate::FileRef(uint64_t inode)>;

class PartsCaller final : public MessageCaller {
 public:
  PartsCaller(Connection& connection, const FindProxyFd& find_proxy_fd)
      : MessageCaller(connection, nullptr), find_proxy_fd_(find_proxy_fd) {}

  // Copies each Part's header once, and checks its length.
  Checked<> take_parts(ring::Slot& slot, const ring::Header& header);

  // Returns nothing if the request can go to the gate, or else the result that asks the client for
  // more. The client can still change the bytes, but the gate then only finds a part missing.
  std::optional<int32_t> ask_for_missing(const policy::Ioctl& described,
                                         const gate::IoctlRequest& request);

  Checked<> read(uint64_t address, std::span<std::byte> to) override;
  Checked<> write(uint64_t address, std::span<const std::byte> from) override;
  Checked<gate::FileRef> find_file(int number) override;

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

  const FindProxyFd& find_proxy_fd_;
  std::vector<Held> parts_;
  std::span<std::byte> free_room_;
};

}  // namespace devgate::frontend
