#include "proxy/worker/trace/logged_driver.h"

#include "proxy/worker/gate/forwarded.h"
#include "proxy/worker/trace/format.h"
#include "proxy/worker/trace/reply_log.h"

namespace devgate::trace {
namespace {

using Buffers = std::vector<std::span<std::byte>>;

template <class T>
int error_of(const SysResult<T>& result) {
  return result ? 0 : result.error().value;
}

// `call` returns a number, and writes to `outputs`.
template <class Call>
SysResult<uint64_t> exchange(ReplyLog& reply_log, const Query& query, const Buffers& outputs,
                             const Call& call) {
  if (const Reply* reply = reply_log.recall(query)) {
    for (std::string_view changes = reply->bytes; const auto output : outputs)
      apply_changes(changes, output);
    if (reply->error != 0) return fail(reply->error);
    return reply->value;
  }
  if (!reply_log.keeps(query)) return call();
  std::vector<std::string> before;
  for (const auto output : outputs) before.emplace_back(text_in(output));
  const SysResult<uint64_t> result = call();
  Reply reply{error_of(result), result.value_or(0)};
  for (size_t i = 0; i < outputs.size(); ++i) reply.bytes += changes_between(before[i], outputs[i]);
  reply_log.note(query, std::move(reply));
  return result;
}

template <class Call>
SysResult<bool> yes_or_no(const Query& query, const Call& call) {
  ReplyLog* reply_log = ReplyLog::current();
  if (reply_log == nullptr) return call();
  return TRY(exchange(*reply_log, query, {},
                      [&]() -> SysResult<uint64_t> { return TRY(call()) ? 1 : 0; })) != 0;
}

Buffers outputs_of(const gate::Forwarded& call) {
  Buffers outputs;
  if (policy::copies_out(call.ioctl->argument) || call.ioctl->output)
    outputs.push_back(call.argument);
  for (const policy::Marshalled::Nested& nested : call.marshalled.nested) {
    if (policy::copies_out(nested.direction)) outputs.push_back(nested.bytes);
  }
  return outputs;
}

class LoggedMapping final : public drivers::DeviceMapping {
 public:
  LoggedMapping(std::unique_ptr<drivers::DeviceMapping> mapping, uint64_t start)
      : mapping_(std::move(mapping)), start_(start) {}

  SysResult<> load(uint64_t offset, std::span<std::byte> to) override {
    ReplyLog* reply_log = ReplyLog::current();
    if (reply_log == nullptr) return mapping_->load(offset, to);
    std::ranges::fill(to, std::byte{0});  // only changes are recorded
    TRY(exchange(*reply_log, {Topic::kLoad, start_ + offset, to.size()}, {to},
                 [&] { return mapping_->load(offset, to).map([] { return uint64_t{0}; }); }));
    return {};
  }

  SysResult<> store(uint64_t offset, std::span<const std::byte> from) override {
    return mapping_->store(offset, from);
  }

 private:
  std::unique_ptr<drivers::DeviceMapping> mapping_;
  uint64_t start_;
};

class LoggedFile final : public drivers::DriverFile {
 public:
  LoggedFile(std::unique_ptr<drivers::DriverFile> file, const policy::Profile& profile, size_t kind,
             std::shared_ptr<gate::Executor> executor)
      : file_(std::move(file)), profile_(profile), kind_(kind), executor_(std::move(executor)) {}

  drivers::DriverFile& untaped() const { return *file_; }

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    last_request = request;
    ReplyLog* reply_log = ReplyLog::current();
    if (reply_log == nullptr) return file_->ioctl(request, argument);
    const auto call = gate::parse_forwarded(profile_, kind_, request, argument);
    if (!call || call->ioctl->buffers) return file_->ioctl(request, argument);
    const Buffers outputs = outputs_of(*call);
    return exchange(*reply_log, {Topic::kIoctl, request, outputs.size()}, outputs,
                    [&] { return file_->ioctl(request, argument).map(&as_register); })
        .map(&as_signed);
  }

  SysResult<std::unique_ptr<drivers::DriverFile>> take_descriptor(int number) override {
    auto taken = TRY(file_->take_descriptor(number));
    const policy::Ioctl* maker = profile_.find_ioctl(kind_, last_request);
    if (maker == nullptr || !maker->returns) return fail(EBADF);
    return std::make_unique<LoggedFile>(std::move(taken), profile_, *maker->returns, executor_);
  }

  SysResult<std::unique_ptr<drivers::DeviceMapping>> map(Extent offsets, Access access) override {
    auto mapping = TRY(file_->map(offsets, access));
    return std::make_unique<LoggedMapping>(std::move(mapping), offsets.start);
  }

  SysResult<bool> sees_mark(uint32_t mark) override {
    return yes_or_no({Topic::kMark, mark}, [&] { return file_->sees_mark(mark); });
  }

  SysResult<std::vector<drivers::Pages>> pages(Extent offsets, Access access) override {
    return file_->pages(offsets, access);
  }
  SysResult<size_t> pread(uint64_t offset, std::span<std::byte> data) override {
    return file_->pread(offset, data);
  }
  SysResult<size_t> pwrite(uint64_t offset, std::span<const std::byte> data) override {
    return file_->pwrite(offset, data);
  }
  SysResult<size_t> read(std::span<std::byte> data) override { return file_->read(data); }
  SysResult<size_t> write(std::span<const std::byte> data) override { return file_->write(data); }
  SysResult<int64_t> seek(int64_t offset, int whence) override {
    return file_->seek(offset, whence);
  }
  SysResult<> sync() override { return file_->sync(); }
  SysResult<> set_flags(int flags) override { return file_->set_flags(flags); }
  SysResult<drivers::FileStatus> status() const override { return file_->status(); }
  SysResult<> set_mark(uint32_t mark) override { return file_->set_mark(mark); }
  int number() const override { return file_->number(); }
  int poll_descriptor() const override { return file_->poll_descriptor(); }
  drivers::DriverProcess* process() override { return executor_.get(); }

 private:
  // A descriptor is taken by the thread whose ioctl returned it, before that thread's next ioctl.
  static inline thread_local uint32_t last_request = 0;

  std::unique_ptr<drivers::DriverFile> file_;
  const policy::Profile& profile_;
  size_t kind_;
  std::shared_ptr<gate::Executor> executor_;
};

template <class Open>
SysResult<std::unique_ptr<drivers::DriverFile>> open_logged(
    const Open& open, const policy::Profile& profile, size_t kind,
    std::shared_ptr<gate::Executor> executor) {
  ReplyLog* reply_log = ReplyLog::current();
  const Reply* reply = reply_log == nullptr ? nullptr : reply_log->recall({Topic::kOpen});
  if (reply != nullptr && reply->error != 0) return fail(reply->error);
  SysResult<std::unique_ptr<drivers::DriverFile>> file = open();
  if (reply_log != nullptr) reply_log->note({Topic::kOpen}, {error_of(file)});
  if (!file) return file;
  return std::make_unique<LoggedFile>(std::move(*file), profile, kind, std::move(executor));
}

class LoggedBackend final : public drivers::Backend {
 public:
  LoggedBackend(std::unique_ptr<drivers::Backend> backend, const policy::Profile& profile,
                std::vector<drivers::DeviceNode> nodes)
      : backend_(std::move(backend)), profile_(profile), nodes_(std::move(nodes)) {}

  SysResult<std::unique_ptr<drivers::DriverFile>> open(const std::string& path,
                                                       Access access) override {
    return open_with(path, access, 0);
  }

  SysResult<std::unique_ptr<drivers::DriverFile>> open_with(const std::string& path, Access access,
                                                            int flags) override {
    const auto node = std::ranges::find(nodes_, path, &drivers::DeviceNode::path);
    if (node == nodes_.end()) return fail(ENOENT);
    return open_logged([&] { return backend_->open_with(path, access, flags); }, profile_,
                       node->descriptor, {});
  }

 private:
  std::unique_ptr<drivers::Backend> backend_;
  const policy::Profile& profile_;
  std::vector<drivers::DeviceNode> nodes_;
};

class LoggedMemory final : public drivers::ExportedMemory {
 public:
  explicit LoggedMemory(std::unique_ptr<drivers::ExportedMemory> memory)
      : memory_(std::move(memory)) {}

  static std::unique_ptr<drivers::ExportedMemory> around(
      std::unique_ptr<drivers::ExportedMemory> memory) {
    return std::make_unique<LoggedMemory>(std::move(memory));
  }

  int descriptor() const override { return memory_->descriptor(); }
  bool retire() override {
    return yes_or_no({Topic::kRetire}, [&] { return SysResult<bool>(memory_->retire()); })
        .value_or(false);
  }

 private:
  std::unique_ptr<drivers::ExportedMemory> memory_;
};

class LoggedExecutor final : public gate::Executor,
                             public std::enable_shared_from_this<LoggedExecutor> {
 public:
  LoggedExecutor(std::shared_ptr<gate::Executor> executor, const policy::Profile& profile,
                 std::function<void()> ended)
      : gate::Executor(executor->client()),
        executor_(std::move(executor)),
        profile_(profile),
        ended_(std::move(ended)) {}

  SysResult<std::unique_ptr<drivers::DriverFile>> open(const drivers::DeviceNode& node,
                                                       Access access, int flags) override {
    return open_logged([&] { return executor_->open(node, access, flags); }, profile_,
                       node.descriptor, shared_from_this());
  }

  bool has_exited() const override { return executor_->has_exited(); }
  bool end(std::chrono::seconds limit) override {
    if (!executor_->end(limit)) return false;
    ended_();
    return true;
  }

  SysResult<std::shared_ptr<const void>> map_zero_page(uint64_t address) override {
    return executor_->map_zero_page(address);
  }
  SysResult<drivers::DmaMemory> reach(drivers::DmaMemory memory, Access access) override {
    return executor_->reach(std::move(memory), access);
  }
  SysResult<std::unique_ptr<drivers::ExportedMemory>> take_memory(int number) override {
    return executor_->take_memory(number).map(&LoggedMemory::around);
  }
  SysResult<std::unique_ptr<drivers::ExportedMemory>> make_memory(uint64_t size) override {
    return executor_->make_memory(size).map(&LoggedMemory::around);
  }
  SysResult<std::unique_ptr<drivers::Relay>> relay(drivers::DriverFile& file, Extent doorbells,
                                                   std::optional<uint64_t> flush) override {
    const auto* own = dynamic_cast<LoggedFile*>(&file);
    if (own == nullptr) return fail(EBADF);
    return executor_->relay(own->untaped(), doorbells, flush);
  }

 private:
  std::shared_ptr<gate::Executor> executor_;
  const policy::Profile& profile_;
  std::function<void()> ended_;
};

}  // namespace

std::unique_ptr<drivers::Backend> with_reply_log(std::unique_ptr<drivers::Backend> backend,
                                                 const policy::Profile& profile,
                                                 const drivers::Device& device) {
  if (!backend) return nullptr;
  return std::make_unique<LoggedBackend>(std::move(backend), profile, device.nodes);
}

std::shared_ptr<gate::Executor> with_reply_log(std::shared_ptr<gate::Executor> executor,
                                               const policy::Profile& profile,
                                               std::function<void()> ended) {
  return std::make_shared<LoggedExecutor>(std::move(executor), profile, std::move(ended));
}

}  // namespace devgate::trace
