#include "proxy/worker/executor/remote_executor.h"

#include <cstring>
#include <map>

#include "policy/base/cast.h"
#include "proxy/os/files.h"
#include "proxy/worker/executor/exported_memory.h"
#include "proxy/worker/executor/marshalled_arg.h"

namespace devgate::executor {
namespace {

class RemoteExecutor final : public gate::Executor,
                             public std::enable_shared_from_this<RemoteExecutor> {
 public:
  RemoteExecutor(const policy::Profile& profile, os::UniqueFd control, pid_t client)
      : gate::Executor(client),
        profile_(profile),
        link_(std::make_shared<Link>(std::move(control))) {}

  const policy::Profile& profile() const { return profile_; }
  const std::shared_ptr<Link>& link() const { return link_; }

  SysResult<std::unique_ptr<drivers::DriverFile>> open(const drivers::DeviceNode& node,
                                                       Access access, int flags) override;
  bool has_exited() const override { return link_->has_exited(); }
  bool end(std::chrono::seconds limit) override { return link_->end(limit); }

  SysResult<std::shared_ptr<const void>> map_zero_page(uint64_t address) override;
  SysResult<drivers::DmaMemory> reach(drivers::DmaMemory memory, Access access) override;
  SysResult<std::unique_ptr<drivers::ExportedMemory>> take_memory(int number) override;
  SysResult<std::unique_ptr<drivers::ExportedMemory>> make_memory(uint64_t size) override;
  SysResult<std::unique_ptr<drivers::Relay>> relay(drivers::DriverFile& file, Extent doorbells,
                                                   std::optional<uint64_t> flush) override;

 private:
  const policy::Profile& profile_;
  std::shared_ptr<Link> link_;
};

class RemoteFile final : public drivers::DriverFile {
 public:
  RemoteFile(std::shared_ptr<RemoteExecutor> executor, size_t kind, const Reply& opened)
      : executor_(std::move(executor)),
        kind_(kind),
        file_(executor_->link(), opened.object),
        number_(low_int(opened.value)) {}

  uint64_t id() const { return file_.id(); }
  int number() const override { return number_; }
  drivers::DriverProcess* process() override { return executor_.get(); }

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    const gate::Forwarded call =
        TRY(gate::parse_forwarded(executor_->profile(), kind_, request, argument));
    const policy::Ioctl* ioctl = call.ioctl;
    Link::Lane lane = TRY(link().lane());
    auto packed = TRY(executor::MarshalledArg::pack(call, lane, file_.link()));
    const auto reply = lane.ask({Op::kIoctl, {}, {}, id(), {request, packed.argument()}});
    packed.unpack();  // a driver may write after a failure too
    if (!reply) return tl::unexpected(reply.error());
    if (ioctl->returns) {
      const std::scoped_lock lock(mutex_);
      const uint64_t number =
          ioctl->returned_in ? ioctl->returned_in->load(call.argument) : reply->value;
      returned_kinds_[low_int(number)] = *ioctl->returns;
    }
    return as_signed(reply->value);
  }

  SysResult<std::unique_ptr<drivers::DriverFile>> take_descriptor(int number) override {
    std::unique_lock lock(mutex_);
    const auto returned = returned_kinds_.extract(number);
    lock.unlock();
    if (!returned) return fail(EBADF);
    const Reply taken = TRY(link().ask({Op::kTakeFile, {}, {}, id(), {as_register(number)}}));
    return std::make_unique<RemoteFile>(executor_, returned.mapped(), taken);
  }

  SysResult<std::vector<drivers::Pages>> pages(Extent offsets, Access access) override {
    Link::Lane lane = TRY(link().lane());
    const Reply listed =
        TRY(lane.ask({Op::kPages, access, {}, id(), {offsets.start, offsets.end}}));
    if (listed.value > executor::kLaneBytes / sizeof(executor::Part)) return fail(EPROTO);
    std::vector<drivers::Pages> all;
    std::map<uint64_t, std::shared_ptr<const os::UniqueFd>> copies;
    for (uint64_t index = 0; index < listed.value; ++index) {
      executor::Part part;
      std::memcpy(&part, lane.data().subspan(index * sizeof(part), sizeof(part)).data(),
                  sizeof(part));
      if (part.offsets.start >= part.offsets.end || part.offsets.start < offsets.start ||
          part.offsets.end > offsets.end) {
        return fail(EPROTO);
      }
      auto& copy = copies[part.number];
      if (!copy) {
        copy = std::make_shared<os::UniqueFd>(
            TRY(lane.ask({.op = Op::kCopy, .args = {part.number}})).descriptor);
      }
      if (!*copy) return fail(EPROTO);
      all.push_back({part.offsets, copy->get(), part.file_offset, copy});
    }
    return all;
  }

  SysResult<size_t> pread(uint64_t offset, std::span<std::byte> data) override {
    Link::Lane lane = TRY(link().lane());
    const Reply read = TRY(lane.ask({Op::kRead, {}, {}, id(), {offset, data.size()}}));
    if (read.value > data.size()) return fail(EPROTO);
    std::copy_n(lane.data().data(), read.value, data.data());
    return read.value;
  }

  SysResult<size_t> pwrite(uint64_t offset, std::span<const std::byte> data) override {
    Link::Lane lane = TRY(link().lane());
    std::copy_n(data.data(), data.size(), lane.data().first(data.size()).data());
    const Reply written = TRY(lane.ask({Op::kWrite, {}, {}, id(), {offset, data.size()}}));
    if (written.value > data.size()) return fail(EPROTO);
    return written.value;
  }

 private:
  Link& link() const { return *file_.link(); }

  std::shared_ptr<RemoteExecutor> executor_;
  size_t kind_;
  Remote file_;
  int number_;
  std::mutex mutex_;
  std::map<int, size_t> returned_kinds_;
};

class RemoteRelay final : public drivers::Relay {
 public:
  RemoteRelay(os::UniqueFd slots, Remote thread)
      : slots_(std::move(slots)), thread_(std::move(thread)) {}

  int descriptor() const override { return slots_.get(); }

  SysResult<> watch(uint64_t offset, drivers::DmaMemory write_index) override {
    TRY(thread_.link()->ask({Op::kWatch, {}, {}, thread_.id(), {offset, 1, write_index.address}}));
    write_indexes_[offset] = std::move(write_index);
    return {};
  }

  SysResult<> ignore(uint64_t offset) override {
    TRY(thread_.link()->ask({Op::kWatch, {}, {}, thread_.id(), {offset, 0}}));
    write_indexes_.erase(offset);
    return {};
  }

 private:
  os::UniqueFd slots_;
  std::map<uint64_t, drivers::DmaMemory>
      write_indexes_;  // these outlive the thread that reads them
  Remote thread_;
};

SysResult<std::unique_ptr<drivers::DriverFile>> RemoteExecutor::open(
    const drivers::DeviceNode& node, Access access, int flags) {
  Link::Lane lane = TRY(link_->lane());
  std::ranges::copy(text_bytes(node.path), lane.data().first(node.path.size()).begin());
  const Reply opened =
      TRY(lane.ask({Op::kOpen, access, {}, 0, {node.path.size(), as_register(flags)}}));
  return std::make_unique<RemoteFile>(shared_from_this(), node.descriptor, opened);
}

SysResult<std::shared_ptr<const void>> RemoteExecutor::map_zero_page(uint64_t address) {
  const Reply mapped = TRY(link_->ask({.op = Op::kZeroPage, .args = {address}}));
  return std::make_shared<Remote>(link_, mapped.object);
}

SysResult<drivers::DmaMemory> RemoteExecutor::reach(drivers::DmaMemory memory, Access access) {
  struct Alias {
    std::shared_ptr<const void> original;
    Remote area;
  };
  if (memory.pages.empty()) return fail(EFAULT);
  // Huge pages map only aligned, so each keeps its place within one.
  const uint64_t unit = memory.page_size;
  const Extent whole{memory.pages.front().offsets.start / unit * unit,
                     memory.pages.back().offsets.end};
  const Reply reserved = TRY(link_->ask({.op = Op::kReserve, .args = {whole.length() + unit}}));
  auto alias = std::make_shared<Alias>(Alias{std::move(memory.owner), {link_, reserved.object}});
  const uint64_t lead = (unit - (reserved.value % unit)) % unit;
  for (const drivers::Pages& part : memory.pages) {
    const uint64_t start = lead + (part.offsets.start - whole.start);
    TRY(link_->ask({Op::kOverlay,
                    access,
                    {},
                    reserved.object,
                    {start, start + part.offsets.length(), part.file_offset}},
                   part.descriptor));
  }
  return drivers::DmaMemory{reserved.value + lead + (memory.address - whole.start),
                            std::move(alias)};
}

SysResult<std::unique_ptr<drivers::ExportedMemory>> RemoteExecutor::take_memory(int number) {
  Reply taken = TRY(link_->ask({.op = Op::kTake, .args = {as_register(number)}}));
  if (!taken.descriptor) return fail(EPROTO);
  return executor::export_memory(std::move(taken.descriptor));
}

SysResult<std::unique_ptr<drivers::ExportedMemory>> RemoteExecutor::make_memory(uint64_t size) {
  return executor::export_memory(TRY(os::make_memfd("devgate-lent", size)));
}

SysResult<std::unique_ptr<drivers::Relay>> RemoteExecutor::relay(drivers::DriverFile& file,
                                                                 Extent doorbells,
                                                                 std::optional<uint64_t> flush) {
  const auto* remote = dynamic_cast<RemoteFile*>(&file);
  if (remote == nullptr || file.process() != this) return fail(EBADF);
  os::UniqueFd slots = TRY(os::make_memfd("devgate-doorbells", doorbells.length()));
  const Reply started = TRY(link_->ask({Op::kRelay,
                                        {},
                                        {},
                                        remote->id(),
                                        {doorbells.start, doorbells.end, flush.value_or(kNoFlush)}},
                                       slots.get()));
  return std::make_unique<RemoteRelay>(std::move(slots), Remote(link_, started.object));
}

}  // namespace

gate::MakeExecutor remote_executors(StartExecutor start) {
  if (!start) return nullptr;
  return [start = std::move(start)](
             const policy::Profile& profile,
             const gate::ClientLiveness& client) -> SysResult<std::shared_ptr<gate::Executor>> {
    os::UniqueFd control = TRY(start());
    return std::make_shared<RemoteExecutor>(profile, std::move(control), client.process);
  };
}

}  // namespace devgate::executor
