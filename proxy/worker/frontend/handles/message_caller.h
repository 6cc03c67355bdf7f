// A client with handles, as the gate sees it. Its memory is the buffers of one message.
#pragma once

#include <functional>
#include <vector>

#include "proxy/worker/frontend/handles/connection.h"

namespace devgate::frontend {

class MessageCaller : public gate::Caller {
 public:
  // Where a message's main buffer lies.
  static constexpr uint64_t kMainAddress = uint64_t{1} << 63;

  MessageCaller(Connection& connection, std::function<bool()> cancelled)
      : connection_(connection), cancelled_(std::move(cancelled)) {}

  void add_memory(uint64_t address, std::span<std::byte> bytes) {
    memory_.push_back({address, bytes});
  }

  void forget_memory() { memory_.clear(); }

  // The memfd of the buffer that the request made.
  os::UniqueFd take_memfd() { return std::move(memfd_); }

  // The windows of the mapping that the request made.
  std::span<const policy::Window> windows() const { return windows_; }

  Checked<pid_t> process() override { return connection_.process(); }
  Checked<gate::ClientLiveness> liveness() override { return connection_.liveness(); }
  pid_t inner_pid() override { return connection_.inner_pid(); }
  Checked<> read(uint64_t address, std::span<std::byte> to) override;
  Checked<> write(uint64_t address, std::span<const std::byte> from) override;
  Checked<drivers::DmaMemory> share(Extent range, Access access) override;
  std::optional<drivers::DmaMemory> already_shared(Extent range) override;
  Checked<os::UniqueFd> dup_fd(int number, policy::DescriptorIn::Type type) override;
  Checked<gate::FileRef> find_file(int number) override;
  SysResult<int64_t> receive(gate::FileRef file) override;
  Checked<int64_t> receive(const gate::MapRequest& request, gate::MappingPlan plan) override;
  SysResult<int64_t> receive(uint64_t bytes, gate::Allowance allowance) override;
  SysResult<int64_t> wait_for(const std::function<SysResult<int64_t>()>& call) override;

 private:
  struct Memory {
    uint64_t address = 0;
    std::span<std::byte> bytes;
  };

  Checked<std::span<std::byte>> locate(uint64_t address, size_t length) const;
  tl::unexpected<Refusal> wrong_handle(int number, std::string_view wanted) const;

  Connection& connection_;
  std::function<bool()> cancelled_;
  std::vector<Memory> memory_;
  std::vector<policy::Window> windows_;
  os::UniqueFd memfd_;
};

}  // namespace devgate::frontend
