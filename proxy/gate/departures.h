// On a real node, a process's files are closed by the time that it is gone. Here its socket hangs
// up first, and a door closes them a moment later. An open waits out that moment.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>

namespace devgate {

class Departures {
 public:
  // Drop the ticket once the client's files are closed. It keeps the socket open.
  std::shared_ptr<void> watch(int socket);

  // Bounded, since a driver may never finish a close.
  void await();

 private:
  std::mutex mutex_;
  std::condition_variable done_;
  std::set<int> sockets_;
};

}  // namespace devgate
