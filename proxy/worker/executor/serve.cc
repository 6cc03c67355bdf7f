#include "proxy/worker/executor/serve.h"

#include <pthread.h>

#include <cstring>
#include <map>
#include <mutex>
#include <variant>

#include "policy/base/cast.h"
#include "proxy/os/files.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"
#include "proxy/os/zero_page.h"
#include "proxy/worker/executor/protocol.h"
#include "proxy/worker/executor/relay_thread.h"
#include "proxy/worker/gate/interruptible.h"

namespace devgate::executor {
namespace {

using Object = std::variant<std::shared_ptr<drivers::DriverFile>, std::shared_ptr<os::UniqueFd>,
                            std::shared_ptr<os::Mapping>, std::shared_ptr<RelayThread>,
                            std::shared_ptr<os::ZeroPage>>;

// The state that all lanes share.
class ObjectTable {
 public:
  ObjectTable(os::UniqueFd control, std::unique_ptr<drivers::Backend> backend)
      : control_(std::move(control)), backend_(std::move(backend)) {}

  int control() const { return control_.get(); }
  drivers::Backend& backend() const { return *backend_; }

  uint64_t add(Object object) {
    const std::scoped_lock lock(mutex_);
    by_id_.emplace(++last_object_, std::move(object));
    return last_object_;
  }

  template <class T>
  SysResult<std::shared_ptr<T>> find(uint64_t id) {
    const std::scoped_lock lock(mutex_);
    const auto entry = by_id_.find(id);
    if (entry == by_id_.end() || !std::holds_alternative<std::shared_ptr<T>>(entry->second)) {
      return fail(EBADF);
    }
    return std::get<std::shared_ptr<T>>(entry->second);
  }

  void release(uint64_t id) {
    std::unique_lock lock(mutex_);
    const auto entry = by_id_.extract(id);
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
    if (threads_.contains(lane)) gate::interrupt_thread(threads_.at(lane));
  }

 private:
  os::UniqueFd control_;
  std::unique_ptr<drivers::Backend> backend_;
  std::mutex mutex_;
  std::map<uint64_t, Object> by_id_;
  uint64_t last_object_ = 0;
  std::map<uint64_t, pthread_t> threads_;
};

struct Outcome {
  uint64_t object = 0;
  uint64_t value = 0;
  os::UniqueFd descriptor;
};

class Lane {
 public:
  explicit Lane(ObjectTable& objects) : objects_(objects) {}

  void serve(int socket) {
    for (;;) {
      RequestMessage request;
      auto received = os::receive_message(socket, request);
      if (!received) return;
      const SysResult<Outcome> reply = handle(request, std::move(received->descriptor));
      const ReplyMessage answer =
          reply ? ReplyMessage{0, reply->object, reply->value} : ReplyMessage{reply.error().value};
      if (!os::send_message(socket, answer, reply ? reply->descriptor.get() : -1)) return;
    }
  }

 private:
  SysResult<std::span<std::byte>> data(uint64_t length) const {
    if (!memory_ || length > kLaneBytes) return fail(EPROTO);
    return memory_->bytes().first(length);
  }

  Outcome add_file(std::shared_ptr<drivers::DriverFile> file) {
    const int number = file->number();
    return {objects_.add(std::move(file)), as_register(number)};
  }

  SysResult<Outcome> handle(const RequestMessage& request, os::UniqueFd given) {
    const auto& args = request.args;
    switch (request.op) {
      case Op::kSetUp:
        memory_ = TRY(os::Mapping::shared(given.get(), 0, kLaneBytes, kReadWrite));
        return Outcome{0, memory_->address()};
      case Op::kRelease:
        objects_.release(request.object);
        return Outcome{};
      case Op::kOpen: {
        const auto bytes = TRY(data(args[0]));
        const std::string path(pointer_to<char>(address_of(bytes.data())), bytes.size());
        return add_file(TRY(objects_.backend().open_with(path, request.access, low_int(args[1]))));
      }
      case Op::kKeep: {
        const int number = given.get();
        return Outcome{objects_.add(std::make_shared<os::UniqueFd>(std::move(given))),
                       as_register(number)};
      }
      case Op::kCopy:
        return Outcome{0, 0, TRY(os::duplicate(low_int(args[0])))};
      case Op::kTake:
        return Outcome{0, 0, os::UniqueFd(low_int(args[0]))};
      case Op::kReserve: {
        const auto area = std::make_shared<os::Mapping>(TRY(os::Mapping::anonymous(args[0], {})));
        return Outcome{objects_.add(area), area->address()};
      }
      case Op::kOverlay:
        TRY(TRY(objects_.find<os::Mapping>(request.object))
                ->overlay({args[0], args[1]}, given.get(), args[2], request.access));
        return Outcome{};
      case Op::kZeroPage:
        return Outcome{
            objects_.add(std::make_shared<os::ZeroPage>(TRY(os::map_zero_page(args[0]))))};
      case Op::kWatch:
        TRY(TRY(objects_.find<RelayThread>(request.object))->watch(args[0], args[1] != 0, args[2]));
        return Outcome{};
      default:
        return handle_file(*TRY(objects_.find<drivers::DriverFile>(request.object)), request,
                           given);
    }
  }

  SysResult<Outcome> handle_file(drivers::DriverFile& file, const RequestMessage& request,
                                 const os::UniqueFd& given) {
    const auto& args = request.args;
    switch (request.op) {
      case Op::kIoctl:
        return Outcome{0, as_register(TRY(file.ioctl(low_word(args[0]), args[1])))};
      case Op::kTakeFile:
        return add_file(TRY(file.take_descriptor(low_int(args[0]))));
      case Op::kRead:
        return Outcome{0, TRY(file.pread(args[0], TRY(data(args[1]))))};
      case Op::kWrite:
        return Outcome{0, TRY(file.pwrite(args[0], TRY(data(args[1]))))};
      case Op::kPages:
        return list_pages(TRY(file.pages({args[0], args[1]}, request.access)));
      case Op::kRelay:
        return relay(file, {args[0], args[1]}, args[2], given);
      default:
        return fail(EPROTO);
    }
  }

  SysResult<Outcome> list_pages(std::span<const drivers::Pages> all) const {
    std::span<std::byte> room = TRY(data(all.size() * sizeof(Part)));
    for (const drivers::Pages& pages : all) {
      const Part part{pages.offsets, as_register(pages.descriptor), pages.file_offset};
      std::memcpy(room.data(), &part, sizeof(part));
      room = room.subspan(sizeof(part));
    }
    return Outcome{0, all.size()};
  }

  SysResult<Outcome> relay(drivers::DriverFile& file, Extent doorbells, uint64_t flush,
                           const os::UniqueFd& memfd) {
    os::Mapping slots = TRY(os::Mapping::shared(memfd.get(), 0, doorbells.length(), kReadWrite));
    auto real = TRY(file.map(doorbells, kReadWrite));
    std::unique_ptr<drivers::DeviceMapping> page;
    if (flush != kNoFlush) page = TRY(file.map({flush, flush + kPageSize}, kReadWrite));
    return Outcome{objects_.add(
        std::make_shared<RelayThread>(std::move(slots), std::move(real), std::move(page)))};
  }

  ObjectTable& objects_;
  std::optional<os::Mapping> memory_;
};

}  // namespace

void serve(os::UniqueFd control, std::unique_ptr<drivers::Backend> backend) {
  const auto objects = std::make_shared<ObjectTable>(std::move(control), std::move(backend));
  for (;;) {
    Control message;
    auto received = os::receive_message(objects->control(), message);
    if (!received && received.error() == Errno{EMFILE}) continue;  // that lane hangs up
    if (!received) return;
    if (message.kind == Control::Kind::kInterrupt) {
      objects->interrupt(message.lane);
      continue;
    }
    std::ignore = os::start_thread([objects, message, socket = std::move(received->descriptor)] {
      objects->enter(message.lane);
      Lane(*objects).serve(socket.get());
      objects->leave(message.lane);
    });
  }
}

}  // namespace devgate::executor
