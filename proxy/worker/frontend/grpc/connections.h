// The live connections of the gRPC frontend, by the name that gRPC gives their peer.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "proxy/worker/frontend/handles/connection.h"

namespace devgate::frontend {

class Connections {
 public:
  // A name is reused only once gRPC has closed its socket, so the newest holder is the right one.
  void add(const std::string& peer, const std::shared_ptr<Connection>& connection) {
    const std::scoped_lock lock(mutex_);
    by_peer_[peer] = connection;
  }

  std::shared_ptr<Connection> find(const std::string& peer) const {
    const std::scoped_lock lock(mutex_);
    const auto entry = by_peer_.find(peer);
    return entry == by_peer_.end() ? nullptr : entry->second.lock();
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Connection>> by_peer_;
};

}  // namespace devgate::frontend
