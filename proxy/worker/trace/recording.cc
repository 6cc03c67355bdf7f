#include "proxy/worker/trace/recording.h"

#include "policy/base/cast.h"
#include "proxy/worker/gate/open_file.h"
#include "proxy/worker/trace/format.h"
#include "proxy/worker/trace/recorder.h"
#include "proxy/worker/trace/reply_log.h"

namespace devgate::trace {
namespace {

// A guard checks the values of stores to registers. Anything longer is data.
constexpr uint64_t kLongestStore = 64;
constexpr size_t kLongestPath = 256;
constexpr size_t kExchangeOverhead = 64;

bool is_guarded(const gate::TransferRequest& request) {
  const uint64_t offset = request.mapped.start + request.offset;
  return std::ranges::any_of(request.file->policy().profile.regions,
                             [&](const policy::Region& region) {
                               return region.io == policy::Region::Io::kGuard &&
                                      region.on == request.file->kind() && region.holds(offset);
                             });
}

class Recording final : public gate::Caller {
 public:
  Recording(const gate::Request& request, gate::Caller& caller, Recorder& recorder)
      : request_(request), caller_(caller), recorder_(recorder), now_(caller.now()) {
    entry_.nanoseconds = as_register(now_.time_since_epoch().count());
    entry_.request = request;
    std::visit([&](auto& asked) { describe(asked); }, entry_.request);
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): an entry's variant always has a value.
  ~Recording() override { recorder_.write(entry_); }

  Checked<pid_t> process() override {
    const Checked<pid_t> process = caller_.process();
    return noted({Topic::kProcess}, process, as_register(process.value_or(0)));
  }

  Checked<gate::ClientLiveness> liveness() override {
    Checked<gate::ClientLiveness> liveness = caller_.liveness();
    const uint64_t connection = liveness ? recorder_.client_of(*liveness).connection : 0;
    return noted({Topic::kLiveness}, std::move(liveness), connection);
  }

  Checked<> read(uint64_t address, std::span<std::byte> to) override {
    Checked<> done = caller_.read(address, to);
    // After the verdict, the gate reads only the contents of buffers, which are not recorded.
    if (reply_log_.after_verdict) return done;
    const auto* transfer = std::get_if<gate::TransferRequest>(&request_);
    const bool judged =
        transfer == nullptr || (to.size() <= kLongestStore && is_guarded(*transfer));
    return noted({Topic::kRead, address, to.size()}, done, 0, done && judged ? text_in(to) : "");
  }

  Checked<> probe(uint64_t address) override {
    Checked<> done = caller_.probe(address);
    return done ? done : noted({Topic::kProbe, address}, done);
  }

  Checked<drivers::DmaMemory> share(Extent range, Access access) override {
    return noted({Topic::kShare, range.start, range.length()}, caller_.share(range, access));
  }

  Checked<os::UniqueFd> dup_fd(int number, policy::DescriptorIn::Type type) override {
    return noted({Topic::kDupFd, as_register(number)}, caller_.dup_fd(number, type));
  }

  Checked<gate::FileRef> find_file(int number) override {
    const Checked<gate::FileRef> file = caller_.find_file(number);
    return noted({Topic::kFindFile, as_register(number)}, file, 0,
                 file ? encode(info_of(**file)) : "");
  }

  SysResult<int64_t> receive(gate::FileRef file) override {
    const uint64_t id = file->id();
    return making(id, caller_.receive(std::move(file)));
  }

  SysResult<int64_t> install(gate::FileRef file) override {
    const uint64_t id = file->id();
    return making(id, caller_.install(std::move(file)));
  }

  bool on_allowed(const Rule& rule) override {
    entry_.rule = rule.id;
    reply_log_.after_verdict = true;
    return caller_.on_allowed(rule);
  }

  void on_refused(const Refusal& refusal) override {
    entry_.refused = true;
    entry_.rule = refusal.rule.id;
    entry_.detail = refusal.detail;
    read_what_was_spared();
    caller_.on_refused(refusal);
  }

  std::chrono::steady_clock::time_point now() override { return now_; }

  pid_t inner_pid() override { return caller_.inner_pid(); }
  Checked<> write(uint64_t address, std::span<const std::byte> from) override {
    return caller_.write(address, from);
  }
  std::optional<drivers::DmaMemory> already_shared(Extent range) override {
    return caller_.already_shared(range);
  }
  Checked<int64_t> receive(const gate::MapRequest& request, gate::MappingPlan plan) override {
    const uint64_t id = request.direct ? 0 : recorder_.follow(plan.handle);
    return making(id, caller_.receive(request, std::move(plan)));
  }
  SysResult<int64_t> receive(uint64_t bytes, gate::Allowance allowance) override {
    const uint64_t id = recorder_.follow(allowance.handle);
    return making(id, caller_.receive(bytes, std::move(allowance)));
  }
  SysResult<int64_t> wait_for(const std::function<SysResult<int64_t>()>& call) override {
    return caller_.wait_for(call);
  }

 private:
  class RecordingLog final : public ReplyLog {
   public:
    explicit RecordingLog(Entry& entry) : entry_(entry) {}

    // What a read finds on the device is the sandbox's data, so it is not recorded.
    bool keeps(const Query& query) const override {
      const auto* transfer = std::get_if<gate::TransferRequest>(&entry_.request);
      return query.topic != Topic::kLoad || !after_verdict ||
             (transfer != nullptr && transfer->write);
    }

    void note(const Query& query, Reply reply) override {
      std::vector<Exchange>& all = entry_.exchanges;
      if (!all.empty() && all.back().query == query && all.back().reply == reply &&
          all.back().after_verdict == after_verdict) {
        ++all.back().times;
        return;
      }
      bytes_ += kExchangeOverhead + reply.bytes.size();
      if (bytes_ < kMaxFrameBytes / 2) all.push_back({query, std::move(reply), after_verdict});
    }

    bool after_verdict = false;

   private:
    Entry& entry_;
    size_t bytes_ = 0;
  };

  void describe(gate::OpenRequest& asked) {
    entry_.path = std::exchange(asked.path, {}).substr(0, kLongestPath);
  }
  void describe(auto& asked) { entry_.file = info_of(*std::exchange(asked.file, nullptr)); }

  template <class T>
  Checked<T> noted(const Query& query, Checked<T> result, uint64_t value = 0,
                   std::string_view bytes = "") {
    reply_log_.note(query, {result ? 0 : result.error().rule.error, value, std::string(bytes)});
    return result;
  }

  template <class Made>
  Made making(uint64_t id, Made made) {
    if (made) entry_.made = id;
    return made;
  }

  // The gate can refuse before it reads the argument, but a replay under a wider policy needs it.
  void read_what_was_spared() {
    const auto is_read = [](const Exchange& each) { return each.query.topic == Topic::kRead; };
    if (std::ranges::any_of(entry_.exchanges, is_read)) return;
    std::vector<std::byte> bytes;
    if (const auto* asked = std::get_if<gate::IoctlRequest>(&request_)) {
      const gate::OpenFile& file = *asked->file;
      const policy::Ioctl* ioctl = file.policy().profile.find_ioctl(file.kind(), asked->request);
      if (ioctl == nullptr || !policy::copies_in(ioctl->argument)) return;
      bytes.resize(file.traits().size_given(*ioctl, asked->request));
      std::ignore = read(asked->argument, bytes);
    } else if (const auto* store = std::get_if<gate::TransferRequest>(&request_)) {
      if (!store->write || store->is_undecodable() || store->length > kLongestStore) return;
      bytes.resize(store->length);
      std::ignore = read(store->address, bytes);
    }
  }

  const gate::Request& request_;
  gate::Caller& caller_;
  Recorder& recorder_;
  std::chrono::steady_clock::time_point now_;
  Entry entry_;
  RecordingLog reply_log_{entry_};
};

}  // namespace

FileInfo info_of(const gate::OpenFile& file) {
  return {file.id(), file.device().index(), file.kind(), file.access(), file.opener()};
}

std::unique_ptr<gate::Caller> record_request(const gate::Request& request, gate::Caller& caller,
                                             Recorder& recorder) {
  return std::make_unique<Recording>(request, caller, recorder);
}

}  // namespace devgate::trace
