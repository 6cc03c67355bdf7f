#include "client/core/connection.h"

#include "client/core/boundary.h"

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
    // The number is forgotten first, since the gate can reuse it as soon as it is closed.
    const std::scoped_lock lock(connection_->mutex);
    connection_->owned.erase(number_);
  }
  // A failure has nobody to go to, and the gate closes the handle with the connection anyway.
  catch_exceptions([this] { return transport().close(number_); });
}

}  // namespace devgate::library
