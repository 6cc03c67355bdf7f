#include "proxy/executor/serve.h"

#include <pthread.h>

#include <cstring>
#include <map>
#include <mutex>
#include <variant>

#include "proxy/executor/protocol.h"
#include "proxy/executor/relay_thread.h"
#include "proxy/gate/interruptible.h"
#include "proxy/os/cast.h"
#include "proxy/os/files.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"

namespace devgate::executor {
namespace {

using Object = std::variant<std::shared_ptr<DriverFile>, std::shared_ptr<UniqueFd>,
                            std::shared_ptr<Mapping>, std::shared_ptr<RelayThread>>;

// The state that all lanes share.
class Holdings {
 public:
  Holdings(UniqueFd control, std::unique_ptr<Backend> backend)
      : control_(std::move(control)), backend_(std::move(backend)) {}

  int control() const { return control_.get(); }
  Backend& backend() const { return *backend_; }

  uint64_t add(Object object) {
    const std::scoped_lock lock(mutex_);
    objects_.emplace(++last_object_, std::move(object));
    return last_object_;
  }

  template <class T>
  SysResult<std::shared_ptr<T>> find(uint64_t id) {
    const std::scoped_lock lock(mutex_);
    const auto entry = objects_.find(id);
    if (entry == objects_.end() || !std::holds_alternative<std::shared_ptr<T>>(entry->second)) {
      return fail(EBADF);
    }
    return std::get<std::shared_ptr<T>>(entry->second);
  }

  void release(uint64_t id) {
    std::unique_lock lock(mutex_);
    const auto entry = objects_.extract(id);
    lock.unlock();  // a driver's release may take seconds
  }

  void enter(uint64_t lane) {
    const std::scoped_lock lock(mutex_);
    threads_[lane] = ::pthread_self();
  }

  void leave(uint64_t lane) {
    const std::scoped_lock lock(mutex_);
    threads_.erase(lane);
  }

  void interrupt(uint64_t lane) {
    const std::scoped_lock lock(mutex_);
    if (threads_.contains(lane)) interrupt_thread(threads_.at(lane));
  }

 private:
  UniqueFd control_;
  std::unique_ptr<Backend> backend_;
  std::mutex mutex_;
  std::map<uint64_t, Object> objects_;
  uint64_t last_object_ = 0;
  std::map<uint64_t, pthread_t> threads_;
};

struct Reply {
  uint64_t object = 0;
  uint64_t value = 0;
  UniqueFd descriptor;
};

class Lane {
 public:
  explicit Lane(Holdings& holdings) : holdings_(holdings) {}

  void serve(int socket) {
    for (;;) {
      Question question;
      auto received = receive_message(socket, question);
      if (!received) return;
      const SysResult<Reply> reply = handle(question, std::move(received->descriptor));
      const Answer answer =
          reply ? Answer{0, reply->object, reply->value} : Answer{reply.error().value};
      if (!send_message(socket, answer, reply ? reply->descriptor.get() : -1)) return;
    }
  }

 private:
  SysResult<std::span<std::byte>> data(uint64_t length) const {
    if (!memory_ || length > kLaneBytes) return fail(EPROTO);
    return memory_->bytes().first(length);
  }

  Reply add_file(std::shared_ptr<DriverFile> file) {
    const int number = file->number();
    return {holdings_.add(std::move(file)), as_register(number)};
  }

  SysResult<Reply> handle(const Question& question, UniqueFd given) {
    const auto& args = question.args;
    switch (question.op) {
      case Op::kSetUp:
        memory_ = TRY(Mapping::shared(given.get(), 0, kLaneBytes, kReadWrite));
        return Reply{0, memory_->address()};
      case Op::kRelease:
        holdings_.release(question.object);
        return Reply{};
      case Op::kOpen: {
        const auto bytes = TRY(data(args[0]));
        const std::string path(pointer_to<char>(address_of(bytes.data())), bytes.size());
        return add_file(TRY(holdings_.backend().open(path, question.access)));
      }
      case Op::kKeep: {
        const int number = given.get();
        return Reply{holdings_.add(std::make_shared<UniqueFd>(std::move(given))),
                     as_register(number)};
      }
      case Op::kCopy:
        return Reply{0, 0, TRY(duplicate(low_int(args[0])))};
      case Op::kTake:
        return Reply{0, 0, UniqueFd(low_int(args[0]))};
      case Op::kReserve: {
        const auto area = std::make_shared<Mapping>(TRY(Mapping::anonymous(args[0], {})));
        return Reply{holdings_.add(area), area->address()};
      }
      case Op::kOverlay:
        TRY(TRY(holdings_.find<Mapping>(question.object))
                ->overlay({args[0], args[1]}, given.get(), args[2], question.access));
        return Reply{};
      case Op::kWatch:
        TRY(TRY(holdings_.find<RelayThread>(question.object))
                ->watch(args[0], args[1] != 0, args[2]));
        return Reply{};
      default:
        return handle_file(*TRY(holdings_.find<DriverFile>(question.object)), question, given);
    }
  }

  SysResult<Reply> handle_file(DriverFile& file, const Question& question, const UniqueFd& given) {
    const auto& args = question.args;
    switch (question.op) {
      case Op::kIoctl:
        return Reply{0, as_register(TRY(file.ioctl(low_word(args[0]), args[1])))};
      case Op::kTakeFile:
        return add_file(TRY(file.take_descriptor(low_int(args[0]))));
      case Op::kRead:
        return Reply{0, TRY(file.pread(args[0], TRY(data(args[1]))))};
      case Op::kWrite:
        return Reply{0, TRY(file.pwrite(args[0], TRY(data(args[1]))))};
      case Op::kPages:
        return list_pages(TRY(file.pages({args[0], args[1]}, question.access)));
      case Op::kRelay:
        return relay(file, {args[0], args[1]}, args[2], given);
      default:
        return fail(EPROTO);
    }
  }

  SysResult<Reply> list_pages(std::span<const Pages> all) const {
    std::span<std::byte> room = TRY(data(all.size() * sizeof(Part)));
    for (const Pages& pages : all) {
      const Part part{pages.offsets, as_register(pages.descriptor), pages.file_offset};
      std::memcpy(room.data(), &part, sizeof(part));
      room = room.subspan(sizeof(part));
    }
    return Reply{0, all.size()};
  }

  SysResult<Reply> relay(DriverFile& file, Extent doorbells, uint64_t flush,
                         const UniqueFd& memfd) {
    Mapping slots = TRY(Mapping::shared(memfd.get(), 0, doorbells.length(), kReadWrite));
    auto real = TRY(file.map(doorbells, kReadWrite));
    auto page = file.map({flush, flush + kPageSize}, kReadWrite);
    return Reply{holdings_.add(std::make_shared<RelayThread>(std::move(slots), std::move(real),
                                                             page ? std::move(*page) : nullptr))};
  }

  Holdings& holdings_;
  std::optional<Mapping> memory_;
};

}  // namespace

void serve(UniqueFd control, std::unique_ptr<Backend> backend) {
  const auto holdings = std::make_shared<Holdings>(std::move(control), std::move(backend));
  for (;;) {
    Control order;
    auto received = receive_message(holdings->control(), order);
    if (!received && received.error() == Errno{EMFILE}) continue;  // that lane hangs up
    if (!received) return;
    if (order.kind == Control::Kind::kInterrupt) {
      holdings->interrupt(order.lane);
      continue;
    }
    std::ignore = start_thread([holdings, order, socket = std::move(received->descriptor)] {
      holdings->enter(order.lane);
      Lane(*holdings).serve(socket.get());
      holdings->leave(order.lane);
    });
  }
}

}  // namespace devgate::executor
