// A connection to the gate, and the handles that belong to it.
#pragma once

#include <mutex>
#include <set>

#include "client/core/transport.h"

namespace devgate::library {

struct Connection {
  // True in a forked child, where the threads are gone and any lock may be held for ever.
  bool inherited() const { return fork_mark.is_inherited(); }

  ForkMark fork_mark;
  int kind = DEVGATE_TRANSPORT_AUTO;
  std::unique_ptr<Transport> transport;
  std::vector<devgate_info> devices;
  std::mutex mutex;
  std::set<int32_t> owned;  // the numbers of its Handles
};

// A file, a buffer or an event. It closes when the last object or step that uses it is gone.
class Handle {
 public:
  explicit Handle(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle();

  // Takes ownership of the handle `number`. Call it only once.
  Status own(int64_t number);

  int32_t number() const { return number_; }
  Transport& transport() const { return *connection_->transport; }

 private:
  std::shared_ptr<Connection> connection_;
  int32_t number_ = 0;
};

// An object of the C interface. Steps and other objects share `state`, and so keep it alive.
template <class State>
struct Object {
  std::shared_ptr<Connection> connection;
  std::shared_ptr<State> state;
};

}  // namespace devgate::library

// NOLINTBEGIN(readability-identifier-naming)
struct devgate_platform {
  std::shared_ptr<devgate::library::Connection> connection;
};
// NOLINTEND(readability-identifier-naming)
