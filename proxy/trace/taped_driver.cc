#include "proxy/trace/taped_driver.h"

#include "proxy/gate/forwarded.h"
#include "proxy/trace/format.h"
#include "proxy/trace/tape.h"

namespace devgate::trace {
namespace {

using Buffers = std::vector<std::span<std::byte>>;

template <class T>
int error_of(const SysResult<T>& result) {
  return result ? 0 : result.error().value;
}

// `call` returns a number, and writes to `outputs`.
template <class Call>
SysResult<uint64_t> exchange(Tape& tape, const Question& question, const Buffers& outputs,
                             const Call& call) {
  if (const Answer* answer = tape.recall(question)) {
    for (std::string_view changes = answer->bytes; const auto output : outputs)
      apply_changes(changes, output);
    if (answer->error != 0) return fail(answer->error);
    return answer->value;
  }
  if (!tape.keeps(question)) return call();
  std::vector<std::string> before;
  for (const auto output : outputs) before.emplace_back(text_in(output));
  const SysResult<uint64_t> result = call();
  Answer answer{error_of(result), result.value_or(0)};
  for (size_t i = 0; i < outputs.size(); ++i)
    answer.bytes += changes_between(before[i], outputs[i]);
  tape.note(question, std::move(answer));
  return result;
}

template <class Call>
SysResult<bool> yes_or_no(const Question& question, const Call& call) {
  Tape* tape = Tape::current();
  if (tape == nullptr) return call();
  return TRY(exchange(*tape, question, {},
                      [&]() -> SysResult<uint64_t> { return TRY(call()) ? 1 : 0; })) != 0;
}

Buffers outputs_of(const Forwarded& call) {
  Buffers outputs;
  if (copies_out(call.ioctl->argument) || call.ioctl->output) outputs.push_back(call.argument);
  for (const Marshalled::Nested& nested : call.marshalled.nested) {
    if (copies_out(nested.direction)) outputs.push_back(nested.bytes);
  }
  return outputs;
}

class TapedMapping final : public DeviceMapping {
 public:
  TapedMapping(std::unique_ptr<DeviceMapping> mapping, uint64_t start)
      : mapping_(std::move(mapping)), start_(start) {}

  SysResult<> load(uint64_t offset, std::span<std::byte> to) override {
    Tape* tape = Tape::current();
    if (tape == nullptr) return mapping_->load(offset, to);
    std::ranges::fill(to, std::byte{0});  // only changes are recorded
    TRY(exchange(*tape, {Topic::kLoad, start_ + offset, to.size()}, {to},
                 [&] { return mapping_->load(offset, to).map([] { return uint64_t{0}; }); }));
    return {};
  }

  SysResult<> store(uint64_t offset, std::span<const std::byte> from) override {
    return mapping_->store(offset, from);
  }

 private:
  std::unique_ptr<DeviceMapping> mapping_;
  uint64_t start_;
};

class TapedFile final : public DriverFile {
 public:
  TapedFile(std::unique_ptr<DriverFile> file, const Profile& profile, size_t kind,
            std::shared_ptr<Executor> executor)
      : file_(std::move(file)), profile_(profile), kind_(kind), executor_(std::move(executor)) {}

  DriverFile& untaped() const { return *file_; }

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    last_request = request;
    Tape* tape = Tape::current();
    if (tape == nullptr) return file_->ioctl(request, argument);
    const auto call = look_at_forwarded(profile_, kind_, request, argument);
    if (!call || call->ioctl->buffers) return file_->ioctl(request, argument);
    const Buffers outputs = outputs_of(*call);
    return exchange(*tape, {Topic::kIoctl, request, outputs.size()}, outputs,
                    [&] { return file_->ioctl(request, argument).map(&as_register); })
        .map(&as_signed);
  }

  SysResult<std::unique_ptr<DriverFile>> take_descriptor(int number) override {
    auto taken = TRY(file_->take_descriptor(number));
    const Ioctl* maker = profile_.find_ioctl(kind_, last_request);
    if (maker == nullptr || !maker->returns) return fail(EBADF);
    return std::make_unique<TapedFile>(std::move(taken), profile_, *maker->returns, executor_);
  }

  SysResult<std::unique_ptr<DeviceMapping>> map(Extent offsets, Access access) override {
    auto mapping = TRY(file_->map(offsets, access));
    return std::make_unique<TapedMapping>(std::move(mapping), offsets.start);
  }

  SysResult<bool> sees_mark(uint32_t mark) override {
    return yes_or_no({Topic::kMark, mark}, [&] { return file_->sees_mark(mark); });
  }

  SysResult<std::vector<Pages>> pages(Extent offsets, Access access) override {
    return file_->pages(offsets, access);
  }
  SysResult<size_t> pread(uint64_t offset, std::span<std::byte> data) override {
    return file_->pread(offset, data);
  }
  SysResult<size_t> pwrite(uint64_t offset, std::span<const std::byte> data) override {
    return file_->pwrite(offset, data);
  }
  SysResult<> set_mark(uint32_t mark) override { return file_->set_mark(mark); }
  int number() const override { return file_->number(); }
  int poll_descriptor() const override { return file_->poll_descriptor(); }
  DriverProcess* process() override { return executor_.get(); }

 private:
  // A descriptor is taken by the thread whose ioctl returned it, before that thread's next ioctl.
  static inline thread_local uint32_t last_request = 0;

  std::unique_ptr<DriverFile> file_;
  const Profile& profile_;
  size_t kind_;
  std::shared_ptr<Executor> executor_;
};

template <class Open>
SysResult<std::unique_ptr<DriverFile>> open_taped(const Open& open, const Profile& profile,
                                                  size_t kind, std::shared_ptr<Executor> executor) {
  Tape* tape = Tape::current();
  const Answer* answer = tape == nullptr ? nullptr : tape->recall({Topic::kOpen});
  if (answer != nullptr && answer->error != 0) return fail(answer->error);
  SysResult<std::unique_ptr<DriverFile>> file = open();
  if (tape != nullptr) tape->note({Topic::kOpen}, {error_of(file)});
  if (!file) return file;
  return std::make_unique<TapedFile>(std::move(*file), profile, kind, std::move(executor));
}

class TapedBackend final : public Backend {
 public:
  TapedBackend(std::unique_ptr<Backend> backend, const Profile& profile,
               std::vector<DeviceNode> nodes)
      : backend_(std::move(backend)), profile_(profile), nodes_(std::move(nodes)) {}

  SysResult<std::unique_ptr<DriverFile>> open(const std::string& path, Access access) override {
    const auto node = std::ranges::find(nodes_, path, &DeviceNode::path);
    if (node == nodes_.end()) return fail(ENOENT);
    return open_taped([&] { return backend_->open(path, access); }, profile_, node->descriptor, {});
  }

 private:
  std::unique_ptr<Backend> backend_;
  const Profile& profile_;
  std::vector<DeviceNode> nodes_;
};

class TapedMemory final : public LentMemory {
 public:
  explicit TapedMemory(std::unique_ptr<LentMemory> memory) : memory_(std::move(memory)) {}

  static std::unique_ptr<LentMemory> around(std::unique_ptr<LentMemory> memory) {
    return std::make_unique<TapedMemory>(std::move(memory));
  }

  int descriptor() const override { return memory_->descriptor(); }
  bool retire() override {
    return yes_or_no({Topic::kRetire}, [&] { return SysResult<bool>(memory_->retire()); })
        .value_or(false);
  }

 private:
  std::unique_ptr<LentMemory> memory_;
};

class TapedExecutor final : public Executor, public std::enable_shared_from_this<TapedExecutor> {
 public:
  TapedExecutor(std::shared_ptr<Executor> executor, const Profile& profile,
                std::function<void()> ended)
      : Executor(executor->client()),
        executor_(std::move(executor)),
        profile_(profile),
        ended_(std::move(ended)) {}

  SysResult<std::unique_ptr<DriverFile>> open(const DeviceNode& node, Access access) override {
    return open_taped([&] { return executor_->open(node, access); }, profile_, node.descriptor,
                      shared_from_this());
  }

  bool has_exited() const override { return executor_->has_exited(); }
  bool end(std::chrono::seconds limit) override {
    if (!executor_->end(limit)) return false;
    ended_();
    return true;
  }

  SysResult<DmaMemory> reach(DmaMemory memory, Access access) override {
    return executor_->reach(std::move(memory), access);
  }
  SysResult<std::unique_ptr<LentMemory>> take_memory(int number) override {
    return executor_->take_memory(number).map(&TapedMemory::around);
  }
  SysResult<std::unique_ptr<LentMemory>> make_memory(uint64_t size) override {
    return executor_->make_memory(size).map(&TapedMemory::around);
  }
  SysResult<std::unique_ptr<Relay>> relay(DriverFile& file, Extent doorbells,
                                          uint64_t flush) override {
    const auto* own = dynamic_cast<TapedFile*>(&file);
    if (own == nullptr) return fail(EBADF);
    return executor_->relay(own->untaped(), doorbells, flush);
  }

 private:
  std::shared_ptr<Executor> executor_;
  const Profile& profile_;
  std::function<void()> ended_;
};

}  // namespace

std::unique_ptr<Backend> taped(std::unique_ptr<Backend> backend, const Profile& profile,
                               const Device& device) {
  if (!backend) return nullptr;
  return std::make_unique<TapedBackend>(std::move(backend), profile, device.nodes);
}

std::shared_ptr<Executor> taped(std::shared_ptr<Executor> executor, const Profile& profile,
                                std::function<void()> ended) {
  return std::make_shared<TapedExecutor>(std::move(executor), profile, std::move(ended));
}

}  // namespace devgate::trace
