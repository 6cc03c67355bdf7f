#include "client/library/connection.h"

#include "client/library/boundary.h"

namespace devgate::library {

Status Handle::own(int64_t number) {
  const std::scoped_lock lock(connection_->mutex);
  if (number <= 0 || number > INT32_MAX ||
      !connection_->owned.insert(static_cast<int32_t>(number)).second) {
    return bad_argument("The number is not that of a descriptor which an ioctl has returned.",
                        EBADF);
  }
  number_ = static_cast<int32_t>(number);
  return nullptr;
}

Handle::~Handle() {
  if (number_ == 0) return;
  {
    // Before the gate can give the number out again.
    const std::scoped_lock lock(connection_->mutex);
    connection_->owned.erase(number_);
  }
  // There is nobody to tell of a failure, and the gate closes it with the connection anyway.
  caught([this] { return transport().close(number_); });
}

}  // namespace devgate::library
